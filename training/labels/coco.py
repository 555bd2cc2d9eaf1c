"""COCO's JSON, as COCO itself, Roboflow, CVAT and others write it."""

from dataclasses import replace
from typing import Any

import numpy as np

from crowdzoo.training.labels.marks import ImageLabels, LabelError, Mark, bounding_box, box, stated_size
from crowdzoo.training.labels.names import FACE_KEYPOINT, PARTS, role_of, with_attributes


def read_coco(document: dict[str, Any]) -> list[ImageLabels]:
    categories = {category["id"]: category for category in document.get("categories", [])}
    marks: dict[Any, list[Mark]] = {image["id"]: [] for image in document["images"]}
    if len(marks) < len(document["images"]):
        raise LabelError("two images have the same id")
    for annotation in document["annotations"]:
        image, key = annotation["image_id"], annotation.get("category_id")
        if image not in marks:
            raise LabelError(f"an annotation refers to image {image!r}, which is not listed")
        if categories and key not in categories:
            raise LabelError(f"an annotation refers to category {key!r}, which is not listed")
        category = categories.get(key, {"name": "" if key is None else key})
        if mark := _shape(annotation, category):
            attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
            marks[image].append(with_attributes(replace(mark, ignored=_is_region(annotation)), attributes))
    _check_for_people(list(categories.values()), {mark.label for own in marks.values() for mark in own})
    return [
        ImageLabels(
            image["file_name"], marks[image["id"]], stated_size(image.get("width"), image.get("height"))
        )
        for image in document["images"]
    ]


def _check_for_people(categories: list[dict[str, Any]], used: set[str]) -> None:
    # Roboflow puts a parent above the real classes, and names it after the project.
    parents = {c.get("supercategory") for c in categories if c.get("supercategory") != c["name"]}
    offered = [c["name"] for c in categories if c["name"] not in parents and role_of(str(c["name"])) in PARTS]
    if not used or (offered and not any(role_of(label) in PARTS for label in used)):
        raise LabelError(
            f"marks nobody{f' as {offered[0]!r}' if offered else ''}. CVAT leaves points out of a COCO "
            "export: export 'CVAT for images'. For images of nobody, use --no-people."
        )


def _is_region(annotation: dict[str, Any]) -> bool:
    # CVAT, which adds attributes, sets iscrowd on every mask, even of one person.
    is_cvat_mask = "attributes" in annotation and isinstance(annotation.get("segmentation"), dict)
    keys = ("ignore",) if is_cvat_mask else ("ignore", "iscrowd")
    return any(annotation.get(key) in (1, "1") for key in keys)


def _shape(annotation: dict[str, Any], category: dict[str, Any]) -> Mark | None:
    label, polygons = str(category["name"]), annotation.get("segmentation")
    keypoints = np.array(annotation.get("keypoints") or [], float).reshape(-1, 3)
    seen = keypoints[keypoints[:, 2] > 0, :2]
    if len(keypoints) == len(seen) == 1:
        return Mark("point", seen[0].tolist(), label)
    if any(annotation.get("bbox") or []):
        left, top, width, height = annotation["bbox"]
        attributes = annotation.get("attributes")
        degrees = float(attributes.get("rotation", 0)) if isinstance(attributes, dict) else 0
        mark = box(left, top, width, height, label, degrees)
    elif polygons and isinstance(polygons, list):
        mark = bounding_box(np.hstack(polygons).reshape(-1, 2), label)
    elif len(seen):
        mark = bounding_box(seen, label)
    elif annotation["bbox"] and not polygons:
        return None  # COCO Annotator's box of zeros, for an object that was never drawn
    else:
        raise LabelError(f"annotation {annotation.get('id')} has no box, polygon or keypoint")
    if not category.get("keypoints"):
        return mark
    named = zip(category["keypoints"], keypoints.tolist(), strict=False)
    face = [point[:2] for name, point in named if point[2] > 0 and FACE_KEYPOINT.search(name)]
    return replace(mark, kind="body", face=face)
