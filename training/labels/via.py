"""The VGG Image Annotator. Versions 1 and 2 share a format, and version 3 has its own."""

import json
import math
import re
from collections import defaultdict
from typing import Any

import numpy as np

from crowdzoo.training.labels.marks import ImageLabels, LabelError, Mark, bounding_box, box, sized_point
from crowdzoo.training.labels.names import with_attributes
from crowdzoo.training.labels.rows import split_rows

_CSV_3_HEADER = re.compile(r"^.*csv.header ?=.*$", re.IGNORECASE | re.MULTILINE)

_POINT, _RECTANGLE, _CIRCLE, _ELLIPSE, _LINE, _POLYLINE, _POLYGON, _EXTREME_BOX, _EXTREME_CIRCLE = range(
    1, 10
)


def read_via(entries: list[dict[str, Any]], definitions: dict[str, Any]) -> list[ImageLabels]:
    """`definitions` are a project file's region attributes."""
    images = []
    for entry in entries:
        regions = entry["regions"].values() if isinstance(entry["regions"], dict) else entry["regions"]
        marks = [
            via_mark(r["shape_attributes"], r.get("region_attributes", {}), definitions) for r in regions
        ]
        images.append(ImageLabels(entry["filename"], marks))
    return images


def via_mark(shape: dict[str, Any], attributes: dict[str, Any], definitions: dict[str, Any]) -> Mark:
    chosen = {key: _chosen(value, definitions.get(key, {})) for key, value in attributes.items()}
    return with_attributes(_shape(shape), chosen)


def read_via_3(project: dict[str, Any]) -> list[ImageLabels]:
    marks: dict[str, list[Mark]] = {str(view): [] for view in project["view"]}
    for region in project["metadata"].values():
        marks[str(region["vid"])] += _marks_3(
            region["xy"], region.get("z"), region["av"], project["attribute"]
        )
    files = {
        key: [project["file"][str(f)] for f in view["fid_list"]] for key, view in project["view"].items()
    }
    return [ImageLabels(_only([file["fname"] for file in files[key]]), own) for key, own in marks.items()]


def is_via_3_csv(text: str) -> bool:
    return bool(_CSV_3_HEADER.search(text))


def read_via_3_csv(text: str) -> list[ImageLabels]:
    listed = re.search(r"# ATTRIBUTES? = (.*)", text)
    definitions = json.JSONDecoder().raw_decode(listed[1])[0] if listed else {}
    definitions = {key: d if isinstance(d, dict) else {"aname": d} for key, d in definitions.items()}
    marks: dict[str, list[Mark]] = defaultdict(list)
    rows = split_rows(text, _is_header_3)
    start = next((index for index, (_, cells) in enumerate(rows) if _is_header_3(cells)), None)
    if start is None or start == len(rows) - 1:
        raise LabelError("has VIA's header, but no table of regions under it")
    header = rows[start][1]
    columns = [re.sub(r"\W+", "_", cell.rpartition("=")[2].strip().lower()) for cell in header]
    for line, cells in rows[start + 1 :]:
        if len(cells) != len(columns):
            raise LabelError(f"line {line} has {len(cells)} columns, where {len(columns)} are expected")
        row = dict(zip(columns, cells, strict=True))
        try:
            image = _only(json.loads(row["file_list"])) if '"' in row["file_list"] else row["file_list"]
            shape, times, values = (
                json.loads(row[key]) for key in ("spatial_coordinates", "temporal_coordinates", "metadata")
            )
        except json.JSONDecodeError as error:
            raise LabelError(f"line {line}: {error.doc[:40]!r} is not as VIA writes it") from error
        marks[image] += _marks_3(shape, times, values, definitions)
    return [ImageLabels(image, own) for image, own in marks.items()]


def _is_header_3(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(_CSV_3_HEADER.match, cells))


def _chosen(value: Any, definition: dict[str, Any]) -> Any:
    """An option that is stored as a number, by the text that the user saw."""
    options = {key: text for key, text in definition.get("options", {}).items() if text and key.isdigit()}
    if isinstance(value, dict):
        return {options.get(key, key): ticked for key, ticked in value.items()}
    if options and "," in str(value):
        return [options.get(key, key) for key in value.split(",")]
    return options.get(str(value), value)


def _shape(shape: dict[str, Any]) -> Mark:
    name = shape["name"]
    if name == "point":
        return Mark("point", (shape["cx"], shape["cy"]))
    if name in ("circle", "ellipse"):
        across, down = (shape["r"], shape["r"]) if name == "circle" else (shape["rx"], shape["ry"])
        return sized_point(
            shape["cx"], shape["cy"], 2 * across, 2 * down, "", math.degrees(shape.get("theta", 0))
        )
    if name == "rect":
        return box(shape["x"], shape["y"], shape["width"], shape["height"], "")
    corners = list(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
    return bounding_box(corners, "", "box" if name == "polygon" else "other")


def _only(files: list[str]) -> str:
    if len(files) != 1:
        raise LabelError(f"a view shows {len(files)} files at once. Label each image alone.")
    return files[0]


def _marks_3(shape: list[Any], times: Any, values: dict[str, Any], definitions: dict[str, Any]) -> list[Mark]:
    if times:
        raise LabelError("this labels a video. Label its frames as images.")
    if not shape:
        return []  # an attribute of the whole image
    attributes = {}
    for key, value in values.items():
        definition = definitions.get(key, {})
        attributes[definition.get("aname", key)] = _chosen(value, definition)
    kind, *numbers = map(float, shape)
    return [with_attributes(_shape_3(kind, numbers), attributes)]


def _shape_3(kind: float, numbers: list[float]) -> Mark:
    if kind not in range(_POINT, _EXTREME_CIRCLE + 1):
        raise LabelError(f"{kind:g} is not the number of a shape")
    if kind == _POINT:
        return Mark("point", numbers)
    if kind == _RECTANGLE:
        left, top, width, height = numbers
        return box(left, top, width, height, "")
    if kind in (_CIRCLE, _ELLIPSE):
        x, y, *radii = numbers
        return sized_point(x, y, 2 * radii[0], 2 * radii[-1], "")
    corners = np.array(numbers, float).reshape(-1, 2)
    if kind == _EXTREME_CIRCLE:  # three points on its rim
        chords = corners[1:] - corners[0]
        radius = np.linalg.solve(2 * chords, (chords**2).sum(axis=1))
        (x, y), diameter = (corners[0] + radius).tolist(), 2 * math.hypot(*radius)
        return sized_point(x, y, diameter, diameter, "")
    return bounding_box(corners, "", "box" if kind in (_POLYGON, _EXTREME_BOX) else "other")
