"""The exports of labelling tools: which tool it was, and those of labelme, CVAT, VOC and Label Studio."""

import cmath
import math
import re
from dataclasses import replace
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element

import numpy as np

from crowdzoo.training.labels.coco import read_coco
from crowdzoo.training.labels.marks import (
    ImageLabels,
    LabelError,
    Mark,
    bounding_box,
    box,
    sized_point,
    stated_size,
    turned_box,
)
from crowdzoo.training.labels.names import FACE_KEYPOINT, with_attributes
from crowdzoo.training.labels.via import read_via, read_via_3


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
        has_captions = any("caption" in annotation for annotation in document["annotations"][:1])
        return None if has_captions else ("COCO", read_coco(document))
    if {"file", "view", "metadata"} <= document.keys():
        return "VIA", read_via_3(document)
    entries = list(document.get("_via_img_metadata", document).values())
    if entries and all(isinstance(entry, dict) and "regions" in entry for entry in entries):
        return "VIA", read_via(entries, document.get("_via_attributes", {}).get("region", {}))
    return None


def read_xml(root: Element, named_after_image: bool) -> tuple[str, list[ImageLabels]] | None:
    if root.tag == "annotations":
        return "CVAT", _cvat(root)
    return ("Pascal VOC", [_voc(root)]) if root.tag == "annotation" and named_after_image else None


def _labelme(document: dict[str, Any]) -> ImageLabels:
    marks = [
        with_attributes(mark, shape.get("flags") or {})
        for shape in document["shapes"]
        for mark in _labelme_marks(shape)
    ]
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    return ImageLabels(document.get("imagePath"), marks, size)


def _labelme_marks(shape: dict[str, Any]) -> list[Mark]:
    kind, points, label = shape.get("shape_type") or "polygon", shape["points"], str(shape.get("label") or "")
    if kind in ("point", "points"):
        return [Mark("point", point, label) for point in points]
    if kind == "circle":
        (x, y), radius = points[0], math.dist(points[0], points[1])
        return [box(x - radius, y - radius, 2 * radius, 2 * radius, label)]
    if kind in ("rotation", "oriented_rectangle"):
        return [turned_box(points, label)]
    return [bounding_box(points, label, "other" if kind in ("line", "linestrip") else "box")]


def _voc(root: Element) -> ImageLabels:
    marks = []
    for shape in root.findall("object"):
        edges = [float(shape.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")]
        mark = bounding_box([edges[:2], edges[2:]], shape.findtext("name", "").strip())
        marks.append(with_attributes(mark, {"ignore": shape.findtext("ignore")}))
    return ImageLabels(None, marks, stated_size(root.findtext("size/width"), root.findtext("size/height")))


def _cvat(root: Element) -> list[ImageLabels]:
    if root.find("track") is not None:
        raise LabelError("this is a CVAT video export. Export it as 'CVAT for images'.")
    images = []
    for image in root.findall("image"):
        marks = [
            with_attributes(mark, {entry.get("name", ""): entry.text for entry in shape.findall("attribute")})
            for shape in image
            for mark in _cvat_marks(shape)
        ]
        images.append(
            ImageLabels(image.attrib["name"], marks, stated_size(image.get("width"), image.get("height")))
        )
    return images


def _cvat_points(shape: Element) -> list[list[float]]:
    return [[float(value) for value in point.split(",")] for point in shape.attrib["points"].split(";")]


def _cvat_marks(shape: Element) -> list[Mark]:
    label, degrees = shape.get("label", ""), float(shape.get("rotation", 0))
    if shape.tag == "points":
        return [Mark("point", point, label) for point in _cvat_points(shape)]
    if shape.tag == "box":
        left, top, right, bottom = (float(shape.attrib[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
        return [box(left, top, right - left, bottom - top, label, degrees)]
    if shape.tag == "ellipse":
        x, y, across, down = (float(shape.attrib[key]) for key in ("cx", "cy", "rx", "ry"))
        return [box(x - across, y - down, 2 * across, 2 * down, label, degrees)]
    if shape.tag in ("polygon", "polyline"):
        return [bounding_box(_cvat_points(shape), label, "box" if shape.tag == "polygon" else "other")]
    if shape.tag == "mask":
        left, top, width, height = (float(shape.attrib[key]) for key in ("left", "top", "width", "height"))
        return [box(left, top, width, height, label)]
    if shape.tag == "cuboid":
        return [bounding_box([(shape.attrib["xtl1"], shape.attrib["ytl1"])], label, "other")]
    joints = [
        (j.get("label", ""), _cvat_points(j)[0]) for j in shape.iter("points") if j.get("outside") != "1"
    ]
    if shape.tag == "skeleton" and joints:
        face = [point for name, point in joints if FACE_KEYPOINT.search(name)]
        return [replace(bounding_box([point for _, point in joints], label, "body"), face=face)]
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
        marks = [
            with_attributes(_label_studio_mark(r), {"class": r["value"].get("choices")}) for r in regions
        ]
        size = stated_size(regions[0]["original_width"], regions[0]["original_height"]) if regions else None
        data = task["data"]
        url = data.get("image") or data.get("img") or next(v for v in data.values() if isinstance(v, str))
        path = unquote(url).split("?d=")[-1].split("?")[0]
        # An upload's folder is the project's number, and no folder of the user's.
        images.append(ImageLabels(re.sub(r".*/upload/\d+/", "", path), marks, size))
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
    (x, y), degrees = (value["x"], value["y"]) * per_cent, value.get("rotation", 0)
    if "radiusX" in value:
        across, down = (value["radiusX"], value["radiusY"]) * per_cent
        return sized_point(x, y, 2 * across, 2 * down, label, degrees)
    if "height" in value:
        width, height = (value["width"], value["height"]) * per_cent
        # Its boxes turn about their top left corner.
        centre = complex(x, y) + cmath.rect(1, math.radians(degrees)) * complex(width, height) / 2
        return box(centre.real - width / 2, centre.imag - height / 2, width, height, label, degrees)
    return Mark("point", (x, y), label)
