"""Recognise and read one label file, whatever saved it."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from crowdzoo.errors import CrowdzooError
from crowdzoo.training.labels import tables, tools, via, yolo
from crowdzoo.training.labels.marks import ImageLabels, LabelError, LabelFile, Mark

SUFFIXES = (".json", ".xml", ".csv", ".tsv", ".txt", ".mat", ".npy", ".npz")
MAX_FILE_BYTES = 2**30

_POINT_ARRAYS = ("annPoints", "loc", "points", "location")
_MAX_COORDINATE = 1e7
_MAX_CAUSE = 400  # characters: a cause may quote the file

FindClasses = Callable[[Path], yolo.Classes]


def read_label_file(
    path: Path, *, named_after_image: bool = True, classes: FindClasses = lambda folder: yolo.Classes()
) -> LabelFile | None:
    """None for a file that is not named after an image and turns out to hold something else."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LabelError(f"over the limit of {MAX_FILE_BYTES // 2**30} GiB")
        with np.errstate(all="ignore"):  # what overflows is refused below
            file = _read(path, named_after_image, classes)
        if file is None and named_after_image:
            raise LabelError("not a label format that crowdzoo knows")
        for image in file.images if file else []:
            _check(image)
    except Exception as error:  # the readers have no one error type for a damaged file
        raise CrowdzooError(f"{path}: {' '.join(_cause(error)[:_MAX_CAUSE].split())}") from error
    return file


def _cause(error: Exception) -> str:
    match error:
        case LabelError():
            return str(error)
        case UnicodeDecodeError():
            return "not UTF-8 text. Save it as UTF-8."
        case KeyError():
            return f"the field {error} is missing"
        case OSError():
            return str(error.strerror or error)
        case RecursionError():
            return "nested too deeply to be a label file"
        case OverflowError():
            return "a number is too large"
        case MemoryError():
            return "too large for this machine's memory"
    return f"damaged, or not in the expected form ({error})"


def _read(path: Path, named_after_image: bool, classes: FindClasses) -> LabelFile | None:
    suffix = path.suffix.lower()
    if suffix == ".txt" and not named_after_image:
        return None
    is_empty = path.stat().st_size == 0
    if is_empty and not named_after_image:
        return None
    if suffix in (".csv", ".tsv", ".txt"):
        if is_empty:
            return LabelFile(path, "empty file", [ImageLabels(None, [])])
        return _read_text(path, named_after_image, classes)
    if is_empty:
        raise LabelError(
            "empty, as a failed export leaves it. For an image of nobody, use an empty .txt file."
        )
    found = _read_structured(path, named_after_image)
    return LabelFile(path, *found) if found else None


def _read_text(path: Path, named_after_image: bool, classes: FindClasses) -> LabelFile | None:
    text = path.read_text(encoding="utf-8-sig")
    if via.is_via_3_csv(text):
        return LabelFile(path, "VIA", via.read_via_3_csv(text))
    if not named_after_image and not tables.names_images(text):
        return None
    if yolo.is_yolo(text):
        known = classes(path.parent)
        return LabelFile(path, "YOLO", [yolo.read_yolo(text, known)], list(known.names.values()))
    images = tables.read_table(text)
    if any(mark.label.isdigit() for image in images for mark in image.marks):
        names = classes(path.parent).names
        for image in images:
            image.marks[:] = [replace(mark, label=names.get(mark.label, mark.label)) for mark in image.marks]
    return LabelFile(path, "text" if path.suffix.lower() == ".txt" else "CSV", images)


def _read_structured(path: Path, named_after_image: bool) -> tuple[str, list[ImageLabels]] | None:
    suffix = path.suffix.lower()
    if suffix == ".json":
        content = path.read_bytes()
        if content.startswith(b'{"source": '):  # the output of predict --json
            return None
        document = json.loads(content)
        if export := tools.read_json(document):
            return export
        points = document.get("points") if isinstance(document, dict) else document
        return ("JSON", [_from_array(points)]) if named_after_image and points is not None else None
    if suffix == ".xml":
        return tools.read_xml(ElementTree.parse(path).getroot(), named_after_image)
    if not named_after_image:
        return None
    if suffix == ".mat":
        return "MAT", [_from_array(_mat_points(path))]
    arrays = np.load(path, allow_pickle=False)
    return "NumPy", [_from_array(arrays if isinstance(arrays, np.ndarray) else _the_points(dict(arrays)))]


def _mat_points(path: Path) -> Any:
    import scipy.io

    try:
        variables = scipy.io.loadmat(path)
    except NotImplementedError:
        raise LabelError("MATLAB 7.3 files are not read. Save it with -v7.") from None
    except Exception as error:  # the reader has no one error type for a damaged file
        raise LabelError(f"not a whole MAT file ({error})") from error
    if "image_info" in variables:  # ShanghaiTech: a cell that holds a struct
        return variables["image_info"][0, 0][0, 0][0]
    return _the_points({name: value for name, value in variables.items() if not name.startswith("__")})


def _the_points(arrays: dict[str, Any]) -> Any:
    names = [name for name in _POINT_ARRAYS if name in arrays][:1]
    names = names or [name for name, array in arrays.items() if len(arrays) == 1 or array.shape[1:] == (2,)]
    if len(names) != 1:
        raise LabelError(f"cannot tell which of {sorted(arrays)} holds the heads. Name it 'points'.")
    return arrays[names[0]]


def _from_array(array: Any) -> ImageLabels:
    points = np.asarray(array, float)
    if points.size and points.shape[1:] != (2,) and points.shape != (2,):
        raise LabelError(f"expected one x, y row per head, but the array's shape is {points.shape}")
    return ImageLabels(None, [Mark("point", point) for point in points.reshape(-1, 2).tolist()])


def _check(image: ImageLabels) -> None:
    if not isinstance(image.image, str | None):
        raise LabelError("an image's name is not text")
    if not all(1 <= side < _MAX_COORDINATE for side in image.size or ()):
        raise LabelError("{:g} x {:g} is not the size of an image".format(*image.size or ()))
    points: list[Any] = []
    for mark in image.marks:
        corners = [mark.coordinates] if mark.kind == "point" else [mark.coordinates[:2], mark.coordinates[2:]]
        points += [*corners, *mark.face, *mark.outline]
    if any(len(point) != 2 for point in points):
        raise LabelError("a point does not have exactly an x and a y")
    values = [value for point in points for value in point]
    if not all(isinstance(value, int | float) and not math.isnan(value) for value in values):
        raise LabelError("a coordinate is not a number")
    if any(abs(value) > _MAX_COORDINATE for value in values):
        raise LabelError("a coordinate is too large for any image")
