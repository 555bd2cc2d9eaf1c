import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_files import (
    HEADS,
    coco,
    cvat,
    folder_with,
    heads_in,
    labelme,
    studio,
    via,
    via_3,
    via_3_csv,
    via_point,
    voc,
)

from crowdzoo import CrowdzooError
from crowdzoo.training.labels import formats as labels
from crowdzoo.training.labels.dataset import find_dataset

CAR_AND_HEADS = "1 .0525 .2 .05 .1\n0 .5 .5 .2 .2\n1 .75 .4025 .05 .1\n"
MAKESENSE = "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
BOXES = [{"bbox": [x - 2, y - 2, 4, 4]} for x, y in HEADS]
POSE = " .0525 .2 2" + " 0 0 0" * 15 + " .1 .9 2"


def roboflow(parent, name):
    categories = [
        {"id": 0, "name": parent, "supercategory": "none"},
        {"id": 1, "name": name, "supercategory": parent},
    ]
    return coco({}, *BOXES) | {"categories": categories}


@pytest.mark.parametrize(
    "files",
    [
        {"x.json": roboflow("people", "0")},
        {"x.json": roboflow("people", 0)},
        {"x.json": roboflow("heads", "heads")},
        {"x.json": roboflow("cars", "head")},
        {"x.json": coco({"name": "head"}, *BOXES, {"bbox": [0, 0, 0, 0], "segmentation": []})},
        {"x.json": coco({"name": "head"}, BOXES[0], {"bbox": [], "segmentation": [[149, 39, 151, 41.5]]})},
        {"x.json": coco({"name": "head"}, *BOXES), "captions.json": coco({}, {"caption": "Two people"})},
        {  # CVAT's masks
            "x.json": coco(
                {"name": "head"},
                *(box | {"iscrowd": 1, "segmentation": {"counts": []}, "attributes": {}} for box in BOXES),
            )
        },
        {"x.csv": MAKESENSE + "head,17,36,8,8,a.jpg,400,200\nhead,296,76.5,8,8,a.jpg,400,200\n"},
        {"x.csv": "image,x,y,image_width,image_height\na.jpg,21,40,400,200\na.jpg,300,80.5,400,200\n"},
        {"a.csv": 'x,y,note\n10.5,20,"a ""tall""\n1,2,hat"\n150,40.25,6" hat\n'},
        {"a.csv": 'x,y,note\n10.5,20,6" hat\n150,40.25,7"\n'},
        {"a.csv": "x,y,class\n10.5,20,head\n150,40.25,\uff48\uff45\uff41\uff44\n"},
        {"x.csv": MAKESENSE + "t\u00eate,8.5,18,4,4,a.jpg,200,100\nTe\u0302te,148,38.25,4,4,a.jpg,200,100\n"},
        {
            "x.csv": via_3_csv(*(([1, *head], 0) for head in HEADS)).replace('"[""a.jpg""]"', " a.jpg ")
            + "\n \n"
        },
        {"a.csv": "x,y,class_name\n10.5,20,head\n1,1,car\n150,40.25,head\n"},
        {"a.csv": "x,y,class_id\n10.5,20,1\n1,1,0\n150,40.25,1\n", "classes.txt": "cone\nhead\n"},
        {"labels/a.txt": CAR_AND_HEADS, "data.yaml": "nc: 2\nnames: ['no', 'head']\n"},
        {"labels/1/a.txt": CAR_AND_HEADS, "mine.yml": "names:\n  1: head\n  0: no\n", "ci.yml": "a: [!"},
        {"labels/a.txt": CAR_AND_HEADS, "classes.txt": "\ufeffcone \r\n\r\nhead\r\n"},
        {"obj_train_data/a.txt": CAR_AND_HEADS, "obj.names": "cone\nhead\n"},
        {"a.txt": "0.0 5.25e-02 2E-1 5e-05 5e-05\n0.000000e+00 .75 .4025 .05 .1\n"},
        {"a.txt": "0 0,0525 0,2 0,05 0,1\n0 0,75 0,4025 0,05 0,1\n"},
        {"a.txt": "0 .0525 .2 .05 .1 .93\n0 .75 .4025 .05 .1 1\n"},
        {"a.txt": "0 .05 .1 .055 .2 .05 .3\n0 .75 .3025 .8 .4025 .75 .5025 .7 .4025\n", "obj.names": "head"},
        {"a.txt": f"0 .1 .5 .2 .9{POSE}\n0 .75 .6025 .2 .6{' 0 0 0' * 17}\n"},
        {
            "a.txt": "0 .1 .5 .2 .9 .0525 .2\n0 .7 .5 .2 .9 .75 .4025\n",
            "data.yaml": "kpt_shape: [1, 2]\nnames: [person]",
        },
        {"x.json": via_3(([1, 10.5, 20], 0), ([1, 5, 5], 1), ([6, 1, 1, 9, 9], 0), ([3, 150, 40.25, 4], 0))},
        {"x.json": via_3(([2, 8.5, 18, 4, 4], 0), ([], 0), ([9, 145, 40.25, 150, 45.25, 155, 40.25], 0))},
        {"x.csv": via_3_csv(([4, 10.5, 20, 3, 4], 0), ([1, 5, 5], 1), ([1, 150, 40.25], 0))},
        {"a.xml": voc(*(("head", x - 2, y - 2, x + 2, y + 2) for x, y in HEADS), ("dog", 1, 1, 9, 9))},
    ],
)
def test_files_as_tools_write_them(tmp_path, files):
    assert heads_in(folder_with(tmp_path, files)) == {"a.jpg": HEADS}


def test_a_yolo_box_may_slip_over_the_edge(tmp_path):
    folder_with(tmp_path, {"a.txt": "0 -0.002 0.3 0.04 0.04\n0 1.003 0.3 0.04 0.04\n"})
    assert heads_in(tmp_path) == {"a.jpg": [[-0.4, 30], [200.6, 30]]}


def test_one_split_takes_the_names_of_its_dataset(tmp_path):
    files = {"valid/labels/a.txt": CAR_AND_HEADS, "data.yaml": "names: [cone, head]"}
    assert heads_in(folder_with(tmp_path, files, ["valid/images/a.jpg"]) / "valid") == {"images/a.jpg": HEADS}


@pytest.mark.parametrize(
    ("image", "uploaded"),
    [
        ("my photo (1).jpg", "my_photo_1.jpg"),
        ("my photo 1.JPG", "my_photo_1.JPG"),
        ("gate #2, 10.30.jpg", "gate_2_10.30.jpg"),
        ("cafe\u0301.jpg", "cafe.jpg"),
        ("広場 1.jpg", "%E5%BA%83%E5%A0%B4_1.jpg"),
    ],
)
def test_label_studio_uploads_find_their_originals(tmp_path, image, uploaded):
    task = studio({"x": 5, "y": 5}, image=f"/data/upload/1/0a1b2c3d-{uploaded}")
    folder_with(tmp_path, {"x.json": task}, [f"2/{image}", "1/other.jpg"])
    assert heads_in(tmp_path) == {f"2/{image}": [[10, 5]], "1/other.jpg": None}


def test_a_yolo_export_of_uploads_finds_its_originals(tmp_path):
    folder_with(tmp_path, {"labels/0a1b2c3d-my_photo.txt": "0 .5 .5 .1 .1"}, ["my photo.jpg"])
    assert heads_in(tmp_path) == {"my photo.jpg": [[100, 50]]}


def test_an_upload_that_fits_two_images_is_refused(tmp_path):
    task = studio({"x": 5, "y": 5}, image="/data/upload/1/0a1b2c3d-a_1.jpg")
    with pytest.raises(CrowdzooError, match="could belong to"):
        find_dataset(folder_with(tmp_path, {"x.json": task}, ["a 1.jpg", "a (1).jpg"]))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.json": "[" * 300_000 + "]" * 300_000}, "nested too deeply"),
        ({"a.json": '{"points": [[%s, 1]]}' % ("9" * 400)}, "too large"),
        ({"a.json": labelme(("head", "point", [[10**400, 1]]))}, "too large"),
        ({"a.json": labelme(("head", "rectangle", [[1, 1], [1e308, 1e308]]))}, "too large"),
        ({"a.json": labelme(("head", "point", [[1, 1]]), size=(1e-300, 1e-300))}, "not the size"),
        ({"x.csv": via_3_csv()}, "no table of regions"),
        ({"a.json": ""}, "failed export"),
        ({"a.csv": 'x,y,note\n1,2,"two\nlines"\n3,oops,\n'}, "line 4: y is 'oops'"),
        ({"x.json": via_3(([12, 5, 5], 0))}, "12 is not the number of a shape"),
        ({"a.json": labelme(image=7)}, "name is not text"),
        ({"a.txt": "1 2\n1e999 2\n"}, "too large"),
        ({"a.txt": "1 2\n" + "9" * 100_000 + "x 2\n"}, "line 2"),
        ({"a.xml": "<a>" * 20_000 + "</a>" * 20_000}, "not a label format"),
        ({"a.npy": b"\x93NUMPY\x01\x00\x08\x00{'a': (\n"}, "damaged"),
        ({"a.txt": "0 .5 .5 .1 .1\n0 .5 oops .1 .1\n"}, "line 2: column 3 is 'oops'"),
        ({"a.txt": "0 .5 .5 .1 .1\n0 .5 .5\n"}, "line 2 is not"),
        ({"a.txt": "0 50 50 9 9\n0 .5 .5 .1 .1\n"}, "line 1 is not"),
        ({"a.txt": CAR_AND_HEADS}, "cannot tell which of the box labels '0', '1'"),
        ({"a.txt": CAR_AND_HEADS, "classes.txt": "head"}, "line 1: class 1 is not among the 1 in"),
        ({"a.txt": CAR_AND_HEADS, "data.yaml": "names: [a, "}, r"class names in .*data\.yaml"),
        ({"a.txt": "0 .5 .5 .1 .1", "data.yaml": "names: [cone, head]"}, "mark nobody.*'cone'"),
        ({"a.json": labelme(("car", "point", [[3, 4]]))}, "mark nobody.*'car'"),
        ({"x.json": coco({"name": "head"})}, "CVAT leaves points out"),
        ({"x.json": coco({"name": "kopf"})}, "CVAT leaves points out"),
        ({"x.json": coco({"name": "head"}, BOXES[0] | {"category_id": 2})}, "nobody as 'head'"),
        ({"x.json": coco({"name": "head"}, BOXES[0] | {"category_id": 9})}, "category 9"),
        ({"x.csv": via_3_csv(([1, 5, 5], 0)).replace('"[]"', '"[1.5]"')}, "labels a video"),
    ],
)
def test_a_refusal_is_one_line_that_names_the_file(tmp_path, files, cause):
    with pytest.raises(CrowdzooError, match=cause) as raised:
        find_dataset(folder_with(tmp_path, files))
    message = str(raised.value)
    assert message.startswith(str(tmp_path / next(iter(files))))
    assert "\n" not in message and len(message) < 700


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "MAX_FILE_BYTES", 2)
    with pytest.raises(CrowdzooError, match=r"a\.txt: over the limit"):
        find_dataset(folder_with(tmp_path, {"a.txt": "3 4"}))


def test_reading_labels_does_not_import_torch():
    code = "import sys, crowdzoo.training.labels.dataset; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def in_every_format(boxes):
    """Head boxes (left, top, width, height)."""
    edges = [(x, y, x + w, y + h) for x, y, w, h in boxes]
    box_tag = '<box label="head" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    keys = ("x", "y", "width", "height")
    yolo = (f"0 {(x + w / 2) / 200:e} {(y + h / 2) / 100} {w / 200} {h / 100}\n" for x, y, w, h in boxes)
    return [
        ("a.txt", "".join(yolo)),
        ("a.json", labelme(*(("head", "rectangle", [edge[2:], edge[:2]]) for edge in edges))),
        ("a.xml", voc(*(("head", *edge) for edge in edges))),
        ("x.xml", cvat(*(box_tag.format(*edge) for edge in edges))),
        ("x.csv", MAKESENSE + "".join("head,{},{},{},{},a.jpg,200,100\n".format(*box) for box in boxes)),
        ("x.csv", via_3_csv(*(([2, *box], 0) for box in boxes))),
        ("x.json", coco({"name": "head"}, *({"bbox": box} for box in boxes))),
        ("x.json", via_3(*(([2, *box], 0) for box in boxes))),
        ("x.json", via(*((dict(zip(keys, box, strict=True), name="rect"), {"a": "head"}) for box in boxes))),
        (
            "x.json",
            studio(
                *(
                    {"x": x / 2, "y": y, "width": w / 2, "height": h, "rectanglelabels": ["head"]}
                    for x, y, w, h in boxes
                )
            ),
        ),
    ]


head_boxes = st.lists(
    st.tuples(st.floats(0, 170), st.floats(0, 70), st.floats(2, 30), st.floats(2, 30)), min_size=1, max_size=5
)


@given(head_boxes)
def test_any_boxes_read_alike_in_every_format(tmp_path_factory, boxes):
    folder, table = tmp_path_factory.mktemp("boxes"), np.array(boxes)
    folder_with(folder, {"classes.txt": "head"})
    for name, content in in_every_format(boxes):
        [sample] = find_dataset(folder_with(folder, {name: content}, [])).samples
        np.testing.assert_allclose(sample.points, table[:, :2] + table[:, 2:] / 2, atol=0.01)
        np.testing.assert_allclose(sample.sizes, np.sqrt(table[:, 2] * table[:, 3]), atol=0.01)
        (folder / name).unlink()


SOUND_FILES = [
    *in_every_format([(10, 10, 8, 9), (50, 50, 9, 9)]),
    ("x.json", via((via_point(3, 4), {"type": {"head": True}}))),
    ("a.json", labelme(("head", "point", [[3, 4]]), ("person", "circle", [[3, 4], [5, 6]]))),
    ("x.json", coco({"name": "person", "keypoints": ["nose", "knee"]}, {"keypoints": [3, 4, 2, 5, 60, 2]})),
]
ODD_VALUES = [None, True, -1, 0, 1e308, 10**400, float("nan"), "", "x", [], [[]], [1], {}, {"a": 1}]


def spoiled(content, rng):
    if isinstance(content, str):
        start = rng.randrange(len(content))
        odd = rng.choice(["", "\n", ",", '"', "-", "e999", "nan", "\0", " ", "<"])
        return content[:start] + odd + content[start + rng.choice([0, 1, 5, len(content)]) :]
    parent = document = json.loads(json.dumps(content))
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list)) or rng.random() < 0.1:
            parent[key] = rng.choice(ODD_VALUES)
            return document
        parent = parent[key]


@pytest.mark.filterwarnings("error")
@given(st.randoms(use_true_random=True))
def test_a_spoiled_file_is_read_or_refused_by_name(tmp_path_factory, rng):
    folder = folder_with(tmp_path_factory.mktemp("spoiled"), {})
    for name, content in SOUND_FILES * 3:
        try:
            [sample] = find_dataset(folder_with(folder, {name: spoiled(content, rng)}, [])).samples
        except CrowdzooError as error:
            assert name in str(error)
        else:
            if sample.points is not None:
                assert np.isfinite(np.column_stack([sample.points, sample.sizes])).all()
        (folder / name).unlink()
