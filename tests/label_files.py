"""Folders of labelled images, and label files as the tools write them."""

import json

from PIL import Image

from crowdzoo.training.labels.dataset import find_dataset

HEADS = [[10.5, 20.0], [150.0, 40.25]]


def folder_with(root, files, images=("a.jpg",), size=(200, 100)):
    for name in images:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(root / name)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def heads_in(root):
    samples = find_dataset(root).samples
    return {
        s.image.relative_to(root).as_posix(): None
        if s.points is None
        else s.points.astype(float).round(2).tolist()
        for s in samples
    }


def labelme(*shapes, image="a.jpg", size=(200, 100)):
    listed = [{"label": label, "shape_type": kind, "points": points} for label, kind, points in shapes]
    return {"shapes": listed, "imagePath": image, "imageWidth": size[0], "imageHeight": size[1]}


def coco(category, *annotations):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 1} | category, {"id": 2, "name": "car"}],
        "annotations": [{"image_id": 1, "category_id": 1} | annotation for annotation in annotations],
    }


def studio_point(x, y):
    value = {"x": x / 2, "y": y, "width": 0.3, "keypointlabels": ["Head"]}
    return {"original_width": 200, "original_height": 100, "type": "keypointlabels", "value": value}


def cvat(*shapes):
    return (
        f'<annotations><image name="a.jpg" width="200" height="100">{"".join(shapes)}</image></annotations>'
    )


def via(*regions):
    listed = [{"shape_attributes": shape, "region_attributes": attributes} for shape, attributes in regions]
    return {"a.jpg1": {"filename": "a.jpg", "regions": listed}}


def via_point(x, y):
    return {"name": "point", "cx": x, "cy": y}


def via_3(*regions):
    """Each region is a shape, and the number of `head` (0) or `car` (1)."""
    return {
        "project": {"pid": "__VIA_PROJECT_ID__", "vid_list": ["7"]},
        "attribute": {"1": {"aname": "what", "type": 3, "options": {"0": "head", "1": "car"}}},
        "file": {"3": {"fid": "3", "fname": "a.jpg", "type": 2, "loc": 1, "src": ""}},
        "view": {"7": {"fid_list": [3]}},
        "metadata": {
            f"7_{number}": {"vid": "7", "flg": 0, "z": [], "xy": shape, "av": {"1": str(option)}}
            for number, (shape, option) in enumerate(regions)
        },
    }


def via_3_csv(*regions):
    lines = [
        "# Exported using VGG Image Annotator",
        f"# ATTRIBUTE = {json.dumps(via_3()['attribute'])}",
        "# CSV_HEADER = metadata_id,file_list,flags,temporal_coordinates,spatial_coordinates,metadata",
    ]
    row = '"7_a","[""a.jpg""]",0,"[]","{}","{{""1"":""{}""}}"'
    return "\n".join(lines + [row.format(*region) for region in regions])


def voc(*boxes):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    row = "<object><name>{}</name><bndbox>" + edges + "</bndbox></object>"
    return f"<annotation>{''.join(row.format(*box) for box in boxes)}</annotation>"


def studio(*values, image="/data/upload/1/0a1b2c3d-a.jpg"):
    result = [{"original_width": 200, "original_height": 100, "value": value} for value in values]
    return [{"data": {"image": image}, "annotations": [{"result": result}]}]
