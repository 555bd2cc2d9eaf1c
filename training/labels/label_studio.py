"""Label Studio's tasks, in its JSON and JSON-MIN."""

import cmath
import math
import re
from typing import Any
from urllib.parse import unquote

import numpy as np

from crowdzoo.sinks.label_studio import FILE_FIELD
from crowdzoo.sinks.prelabels import FINGERPRINT, MODEL_LABELLED
from crowdzoo.training.labels.marks import ImageLabels, Mark, bounding_box, box, sized_point, stated_size
from crowdzoo.training.labels.names import with_attributes
from crowdzoo.training.labels.untouched import is_untouched


def read_tasks(tasks: list[dict[str, Any]]) -> list[ImageLabels]:
    images = []
    for task in tasks:
        data = task["data"]
        if done := [own for own in task.get("annotations", ()) if not own.get("was_cancelled")]:
            images.append(_annotated(data, done[-1]["result"]))
        elif FINGERPRINT in data:
            images.append(ImageLabels(_image_name(data), [], untouched=True))
    return images


def unabridged(row: dict[str, Any]) -> dict[str, Any]:
    """A row of JSON-MIN as a task."""
    values = [value for field in row.values() if isinstance(field, list) for value in field]
    result = [value | {"value": value} for value in values if isinstance(value, dict)]
    if MODEL_LABELLED in row.values():
        result.append({"value": {"choices": [MODEL_LABELLED]}})
    return {"data": row, "annotations": [{"result": result}] if row.get("annotation_id") else []}


def _annotated(data: dict[str, Any], results: list[dict[str, Any]]) -> ImageLabels:
    by_id: dict[Any, dict[str, Any]] = {}
    for number, region in enumerate(results):
        if "original_width" in region:  # a region's name and attributes may be further results of its id
            whole = by_id.setdefault(region.get("id", number), region)
            whole["value"] = region["value"] | whole["value"]
    regions = list(by_id.values())
    marks = [with_attributes(_mark(r), {"class": r["value"].get("choices")}) for r in regions]
    size = stated_size(regions[0]["original_width"], regions[0]["original_height"]) if regions else None
    is_marked = any(MODEL_LABELLED in (own.get("value", {}).get("choices") or ()) for own in results)
    untouched = is_marked and is_untouched(marks, data.get(FINGERPRINT))
    return ImageLabels(_image_name(data), marks, size, untouched)


def _image_name(data: dict[str, Any]) -> str:
    url = data.get("image") or data.get("img") or next(v for v in data.values() if isinstance(v, str))
    if url.startswith("data:"):
        return data[FILE_FIELD]
    path = unquote(url).split("?d=")[-1].split("?")[0]
    # An upload's folder is the project's number, and no folder of the user's.
    return re.sub(r".*/upload/\d+/", "", path)


def _mark(region: dict[str, Any]) -> Mark:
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
