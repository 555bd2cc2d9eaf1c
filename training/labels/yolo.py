"""YOLO's lines of a class and fractions of the image, and the files that name its classes."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from crowdzoo.training.labels.marks import ImageLabels, LabelError, Mark, bounding_box, box, turned_box
from crowdzoo.training.labels.rows import NUMBER, Row, as_number, first_rows, split_rows
from crowdzoo.training.labels.splits import split_named

_NAME_FILES = ("classes.txt", "data.yaml", "*.yaml", "*.yml", "*.names", "_darknet.labels", "labels.txt")
_BOX_CELLS = 5
_COCO_KEYPOINTS, _ON_THE_FACE = 17, 5


@dataclass(frozen=True)
class Classes:
    file: Path | None = None
    names: dict[str, str] = field(default_factory=dict)
    keypoints: tuple[int, ...] = ()
    """In a pose dataset: how many there are, and the numbers for each."""

    def name(self, number: str, line: int) -> str:
        if self.names and number not in self.names:
            raise LabelError(f"line {line}: class {number} is not among the {len(self.names)} in {self.file}")
        return self.names.get(number, number)


def find_classes(folder: Path, root: Path) -> Classes:
    """The nearest list of names. It may be above `root`, when that is one split of a dataset."""
    folder, root = folder.absolute(), root.absolute()
    for file in (file for pattern in _NAME_FILES for file in sorted(folder.glob(pattern)) if file.is_file()):
        try:
            if not file.name.startswith(".") and (classes := _read_classes(file)).names:
                return classes
        except Exception as error:  # the YAML reader has no one error type for a damaged file
            raise LabelError(f"cannot read the class names in {file} ({error})") from error
    if root in folder.parents or split_named(folder.name) or folder.name.lower() == "labels":
        return find_classes(folder.parent, root)
    return Classes()


def is_yolo(text: str) -> bool:
    """By any of the first rows, so that one bad line is blamed for itself."""
    starts = [cells[:_BOX_CELLS] for _, cells in first_rows(text)]
    if not starts or not all(map(NUMBER.fullmatch, starts[0])):
        return False
    numeric = [cells for cells in starts if len(cells) == _BOX_CELLS and all(map(NUMBER.fullmatch, cells))]
    return any(_fits([as_number(cell, 0, "") for cell in cells]) for cells in numeric)


def read_yolo(text: str, classes: Classes) -> ImageLabels:
    return ImageLabels(None, [_mark(row, classes) for row in split_rows(text)], (1, 1))


def _read_classes(file: Path) -> Classes:
    if file.suffix not in (".yaml", ".yml"):
        lines = filter(None, map(str.strip, file.read_text("utf-8-sig").splitlines()))
        return Classes(file, {str(number): name for number, name in enumerate(lines)})
    content = file.read_bytes()
    if b"names" not in content.replace(b"\0", b""):
        return Classes()
    import yaml

    document = yaml.load(content, yaml.BaseLoader)  # all as text, so that a class named "no" stays one
    names = document.get("names", {}) if isinstance(document, dict) else {}
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise ValueError("names must be a list, or map numbers to names")
    return Classes(file, names, tuple(map(int, document.get("kpt_shape", ())))) if names else Classes()


def _fits(numbers: list[float]) -> bool:
    """Tools let a box slip a little over the edge."""
    number, *fractions = numbers[:_BOX_CELLS]
    return number.is_integer() and number >= 0 and all(-0.5 < value < 1.5 for value in fractions)


def _mark(row: Row, classes: Classes) -> Mark:
    line, cells = row
    numbers = [as_number(cell, line, f"column {column}") for column, cell in enumerate(cells, 1)]
    if len(numbers) < _BOX_CELLS or not _fits(numbers):
        raise LabelError(f"line {line} is not a class number and at least four fractions of the image")
    label, further = classes.name(f"{numbers[0]:.0f}", line), numbers[_BOX_CELLS:]
    x, y, width, height = numbers[1:_BOX_CELLS]
    mark = box(x - width / 2, y - height / 2, width, height, label)
    if len(further) <= 1:  # a prediction has its confidence there
        return mark
    if classes.keypoints or len(further) == 3 * _COCO_KEYPOINTS:
        count, each = classes.keypoints or (_COCO_KEYPOINTS, 3)
        return _posed(mark, np.reshape(further[: count * each], (count, each)).tolist())
    if len(further) % 2:
        raise LabelError(
            f"line {line} is neither a box nor a polygon. For poses, give kpt_shape in data.yaml."
        )
    corners = np.reshape(numbers[1:], (-1, 2)).tolist()
    return turned_box(corners, label) if len(corners) == 4 else bounding_box(corners, label)


def _posed(mark: Mark, keypoints: list[list[float]]) -> Mark:
    face = [point[:2] for point in keypoints[:_ON_THE_FACE] if any(point[:2]) and all(point[2:])]
    if len(keypoints) == 1 and face:
        return Mark("point", face[0], mark.label)
    return replace(mark, kind="body", face=face) if len(keypoints) == _COCO_KEYPOINTS else mark
