"""The exports of labelling tools: which tool it was, and those of labelme, CVAT and VOC."""

import math
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element

from crowdzoo.sinks.prelabels import FINGERPRINT, MODEL_LABELLED
from crowdzoo.training.labels.coco import read_coco
from crowdzoo.training.labels.label_studio import read_tasks, unabridged
from crowdzoo.training.labels.marks import (
    ImageLabels,
    LabelError,
    Mark,
    bounding_box,
    box,
    stated_size,
    turned_box,
)
from crowdzoo.training.labels.names import FACE_KEYPOINT, with_attributes
from crowdzoo.training.labels.untouched import is_untouched
from crowdzoo.training.labels.via import read_via, read_via_3


def read_json(document: Any) -> tuple[str, list[ImageLabels]] | None:
    """The tool's name and its labels, or None for JSON that holds no labels."""
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, dict):
        return None
    if "data" in first and ("annotations" in first or _is_prelabelled(first["data"])):
        return "Label Studio", read_tasks(document if isinstance(document, list) else [document])
    if "annotation_id" in first and isinstance(document, list):
        return "Label Studio", read_tasks([unabridged(row) for row in document])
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


def _is_prelabelled(data: Any) -> bool:
    return isinstance(data, dict) and FINGERPRINT in data


def _labelme(document: dict[str, Any]) -> ImageLabels:
    marks = [
        with_attributes(mark, shape.get("flags") or {})
        for shape in document["shapes"]
        for mark in _labelme_marks(shape)
    ]
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    is_marked = bool((document.get("flags") or {}).get(MODEL_LABELLED))
    untouched = is_marked and is_untouched(marks, document.get(FINGERPRINT))
    return ImageLabels(document.get("imagePath"), marks, size, untouched)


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
        tag = image.find(f"tag[@label='{MODEL_LABELLED}']")
        untouched = tag is not None and is_untouched(marks, tag.findtext(f"attribute[@name='{FINGERPRINT}']"))
        size = stated_size(image.get("width"), image.get("height"))
        images.append(ImageLabels(image.attrib["name"], marks, size, untouched))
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
