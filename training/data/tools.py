"""The exports of labelling tools: labelme, CVAT, Label Studio, VIA and COCO."""

import re
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element

import numpy as np

from crowdzoo.training.data.marks import ImageLabels, LabelError, Mark, bounding_box, is_about_people

_FACE_KEYPOINT = re.compile(r"nose|eye|(^|[^a-z])ear|head", re.IGNORECASE)


def read_json(document: Any) -> tuple[str, list[ImageLabels]] | None:
    """The tool's name and its labels, or None for JSON that holds no labels."""
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, dict):
        return None
    if "data" in first and "annotations" in first:
        return "Label Studio", _label_studio(document if isinstance(document, list) else [document])
    if "annotation_id" in first and isinstance(document, list):
        return "Label Studio", _label_studio([_unabridged(row) for row in document])
    if first is not document:
        return None
    if "shapes" in document:
        return "labelme", [_labelme(document)]
    if "images" in document and "annotations" in document:
        return "COCO", _coco(document)
    entries = list(document.get("_via_img_metadata", document).values())
    if entries and all(isinstance(entry, dict) and "regions" in entry for entry in entries):
        return "VIA", [_via(entry) for entry in entries]
    return None


def read_cvat(root: Element) -> list[ImageLabels]:
    if root.find("track") is not None:
        raise LabelError("this is a CVAT video export. Export it as 'CVAT for images'.")
    return [
        ImageLabels(
            image.attrib["name"],
            [mark for shape in image for mark in _cvat_marks(shape)],
            _size(image.get("width"), image.get("height")),
        )
        for image in root.findall("image")
    ]


def via_mark(shape: dict[str, Any], attributes: dict[str, Any]) -> Mark:
    names = [value for value in attributes.values() if isinstance(value, str)]
    label = next(filter(is_about_people, names), names[0] if names else "")
    if shape["name"] in ("point", "circle", "ellipse"):
        return Mark("point", (shape["cx"], shape["cy"]), label)
    if shape["name"] == "rect":
        return _box(shape["x"], shape["y"], shape["width"], shape["height"], label)
    return bounding_box(list(zip(shape["all_points_x"], shape["all_points_y"], strict=True)), label)


def _size(width: Any, height: Any) -> tuple[float, float] | None:
    return (float(width), float(height)) if width and height else None


def _box(left: float, top: float, width: float, height: float, label: str) -> Mark:
    return Mark("box", (left, top, left + width, top + height), label)


def _labelme(document: dict[str, Any]) -> ImageLabels:
    marks = []
    for shape in document["shapes"]:
        kind, points, label = (
            shape.get("shape_type") or "polygon",
            shape["points"],
            str(shape.get("label") or ""),
        )
        if kind in ("point", "points"):
            marks += [Mark("point", point, label) for point in points]
        elif kind == "circle":
            radius = np.hypot(*np.subtract(points[1], points[0]))
            marks.append(_box(points[0][0] - radius, points[0][1] - radius, 2 * radius, 2 * radius, label))
        else:
            marks.append(bounding_box(points, label, "other" if kind in ("line", "linestrip") else "box"))
    size = _size(document.get("imageWidth"), document.get("imageHeight"))
    return ImageLabels(document.get("imagePath"), marks, size)


def _cvat_points(shape: Element) -> list[list[float]]:
    return [[float(value) for value in point.split(",")] for point in shape.attrib["points"].split(";")]


def _cvat_marks(shape: Element) -> list[Mark]:
    label = shape.get("label", "")
    if shape.tag == "points":
        return [Mark("point", point, label) for point in _cvat_points(shape)]
    if shape.tag == "box":
        return [Mark("box", [float(shape.attrib[key]) for key in ("xtl", "ytl", "xbr", "ybr")], label)]
    if shape.tag == "ellipse":
        x, y, across, down = (float(shape.attrib[key]) for key in ("cx", "cy", "rx", "ry"))
        return [_box(x - across, y - down, 2 * across, 2 * down, label)]
    if shape.tag in ("polygon", "polyline"):
        return [bounding_box(_cvat_points(shape), label, "box" if shape.tag == "polygon" else "other")]
    if shape.tag == "mask":
        left, top, width, height = (float(shape.attrib[key]) for key in ("left", "top", "width", "height"))
        return [_box(left, top, width, height, label)]
    joints = [
        (j.get("label", ""), _cvat_points(j)[0]) for j in shape.iter("points") if j.get("outside") != "1"
    ]
    if shape.tag == "skeleton" and joints:
        face = [point for name, point in joints if _FACE_KEYPOINT.search(name)]
        return [Mark("body", bounding_box([point for _, point in joints], label).coordinates, label, face)]
    return []


def _label_studio(tasks: list[dict[str, Any]]) -> list[ImageLabels]:
    images = []
    for task in tasks:
        done = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
        if not done:
            continue
        by_id: dict[Any, dict[str, Any]] = {}
        for number, region in enumerate(done[-1]["result"]):
            if "original_width" in region:  # a region's name and attributes may be further results of its id
                whole = by_id.setdefault(region.get("id", number), region)
                whole["value"] = region["value"] | whole["value"]
        regions = list(by_id.values())
        marks = [_label_studio_mark(region) for region in regions]
        size = _size(regions[0]["original_width"], regions[0]["original_height"]) if regions else None
        data = task["data"]
        url = data.get("image") or data.get("img") or next(v for v in data.values() if isinstance(v, str))
        path = unquote(url).split("?d=")[-1].split("?")[0]
        images.append(ImageLabels(path, marks, size))
    return images


def _unabridged(row: dict[str, Any]) -> dict[str, Any]:
    """A row of Label Studio's JSON-MIN as a task."""
    values = [value for field in row.values() if isinstance(field, list) for value in field]
    result = [value | {"value": value} for value in values if isinstance(value, dict)]
    return {"data": row, "annotations": [{"result": result}] if row.get("annotation_id") else []}


def _label_studio_mark(region: dict[str, Any]) -> Mark:
    value = region["value"]
    per_cent = np.array([region["original_width"], region["original_height"]]) / 100
    label = next((str(names[0]) for key, names in value.items() if key.endswith("labels") and names), "")
    if "points" in value:
        return bounding_box(value["points"] * per_cent, label)
    if "x" not in value:
        return bounding_box([(0, 0), (100 * per_cent).tolist()], label, "other")
    x, y = (value["x"], value["y"]) * per_cent
    if "height" in value:
        width, height = (value["width"], value["height"]) * per_cent
        # A box turns about its top left corner.
        turn = np.exp(1j * np.radians(value.get("rotation", 0)))
        corners = complex(x, y) + turn * np.array([0, width, 1j * height, width + 1j * height])
        return bounding_box(list(zip(corners.real, corners.imag, strict=True)), label)
    return Mark("point", (x, y), label)


def _via(entry: dict[str, Any]) -> ImageLabels:
    regions = entry["regions"].values() if isinstance(entry["regions"], dict) else entry["regions"]
    marks = [via_mark(region["shape_attributes"], region.get("region_attributes", {})) for region in regions]
    return ImageLabels(entry["filename"], marks)


def _coco(document: dict[str, Any]) -> list[ImageLabels]:
    categories = {category["id"]: category for category in document.get("categories", [])}
    people = {key for key, category in categories.items() if is_about_people(category["name"])}
    marks: dict[Any, list[Mark]] = {image["id"]: [] for image in document["images"]}
    for annotation in document["annotations"]:
        if annotation["image_id"] not in marks:
            raise LabelError(f"an annotation refers to image {annotation['image_id']!r}, which is not listed")
        if not people or annotation["category_id"] in people:
            category = categories.get(annotation.get("category_id"), {})
            marks[annotation["image_id"]].append(_coco_mark(annotation, category))
    return [
        ImageLabels(image["file_name"], marks[image["id"]], _size(image.get("width"), image.get("height")))
        for image in document["images"]
    ]


def _coco_mark(annotation: dict[str, Any], category: dict[str, Any]) -> Mark:
    label = category.get("name", "")
    keypoints = np.reshape(annotation.get("keypoints") or [], (-1, 3))
    if len(keypoints) == 1 and keypoints[0, 2] > 0:
        return Mark("point", keypoints[0, :2].tolist(), label)
    seen = keypoints[keypoints[:, 2] > 0, :2]
    if annotation.get("bbox"):
        left, top, width, height = annotation["bbox"]
        box = _box(left, top, width, height, label)
    else:
        box = bounding_box(seen.tolist(), label)
    if not category.get("keypoints"):
        return box
    named = zip(category["keypoints"], keypoints, strict=False)
    face = [point[:2] for name, point in named if point[2] > 0 and _FACE_KEYPOINT.search(name)]
    return Mark("body", box.coordinates, label, face)
