"""Recognise and read one label file, whatever saved it."""

import csv
import json
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile

import numpy as np

from crowdzoo.errors import CrowdzooError
from crowdzoo.training.data import tables, tools
from crowdzoo.training.data.marks import ImageLabels, LabelError, LabelFile, Mark

SUFFIXES = (".json", ".xml", ".csv", ".tsv", ".txt", ".mat", ".npy", ".npz")
MAX_FILE_BYTES = 2**30

_POINT_ARRAYS = ("annPoints", "loc", "points", "location")


def read_label_file(path: Path, *, named_after_image: bool = True) -> LabelFile | None:
    """None for a file that is not named after an image and turns out to hold something else."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LabelError(f"over the limit of {MAX_FILE_BYTES // 2**30} GiB")
        found = _read(path, named_after_image)
        if found is None and named_after_image:
            raise LabelError("not a label format that crowdzoo knows")
        for image in found[1] if found else []:
            _check(image.marks)
    except UnicodeDecodeError as error:
        raise CrowdzooError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    except KeyError as error:
        raise CrowdzooError(f"{path}: the field {error} is missing") from error
    except OSError as error:
        raise CrowdzooError(f"{path}: {error.strerror or error}") from error
    except LabelError as error:
        raise CrowdzooError(f"{path}: {error}") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        SyntaxError,
        EOFError,
        csv.Error,
        BadZipFile,
    ) as error:
        raise CrowdzooError(f"{path}: damaged, or not in the expected form ({error})") from error
    return LabelFile(path, *found) if found else None


def _read(path: Path, named_after_image: bool) -> tuple[str, list[ImageLabels]] | None:
    suffix = path.suffix.lower()
    if path.stat().st_size == 0:
        return ("empty file", [ImageLabels(None, [])]) if named_after_image else None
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
        root = ElementTree.parse(path).getroot()
        return ("CVAT", tools.read_cvat(root)) if root.tag == "annotations" else None
    if suffix in (".csv", ".tsv", ".txt"):
        if suffix == ".txt" and not named_after_image:
            return None
        text = path.read_text(encoding="utf-8-sig")
        if named_after_image or tables.names_images(text):
            return "text" if suffix == ".txt" else "CSV", _with_class_names(path, tables.read_table(text))
        return None
    if not named_after_image:
        return None
    if suffix == ".mat":
        return "MAT", [_from_array(_mat_points(path))]
    arrays = np.load(path, allow_pickle=False)
    return "NumPy", [_from_array(arrays if isinstance(arrays, np.ndarray) else _the_points(dict(arrays)))]


def _with_class_names(path: Path, images: list[ImageLabels]) -> list[ImageLabels]:
    """YOLO numbers its classes, and names them in classes.txt."""
    file = path.with_name("classes.txt")
    if not file.is_file():
        return images
    names = {str(number): name for number, name in enumerate(file.read_text("utf-8-sig").splitlines())}
    return [
        replace(image, marks=[replace(mark, label=names.get(mark.label, mark.label)) for mark in image.marks])
        for image in images
    ]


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


def _check(marks: list[Mark]) -> None:
    if any(len(mark.coordinates) != (2 if mark.kind == "point" else 4) for mark in marks):
        raise LabelError("a point does not have exactly an x and a y")
    values = np.array([value for mark in marks for value in mark.coordinates])
    if values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise LabelError("a coordinate is not a number")
