"""What a labelling tool recorded."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float32]
Corners = Sequence[Sequence[float]]


class LabelError(ValueError):
    """The cause of an unreadable label file. The caller adds the file's name."""


@dataclass(frozen=True)
class Mark:
    """A point (x, y), or a box (left, top, right, bottom).

    A `body` is a box known to hold a whole person. `other` is the box of a line or a brush stroke.
    """

    kind: Literal["point", "box", "body", "other"]
    coordinates: Sequence[float]
    label: str = ""
    face: Corners = ()
    """A body's visible nose, eye and ear keypoints."""
    outline: Corners = ()
    """The corners of a turned box, or of a point that has a size, starting with the two at its top."""
    ignored: bool = False
    """Flagged as a crowd, or as not to be counted."""

    @property
    def corners(self) -> Corners:
        left, top, right, bottom = (*self.coordinates[:2], *self.coordinates[-2:])
        return self.outline or [(left, top), (right, top), (right, bottom), (left, bottom)]

    @property
    def sides(self) -> tuple[float, float]:
        """Its own width and height, however it is turned."""
        first, second, third, _ = self.corners
        return math.dist(first, second), math.dist(second, third)


@dataclass(frozen=True)
class ImageLabels:
    """The marks of one image. `image` is None in a file that is named after its image."""

    image: str | None
    marks: list[Mark]
    size: tuple[float, float] | None = None
    """The width and height that the coordinates refer to, if the file says. (1, 1) means fractions."""
    untouched: bool = False
    """A model made the marks, and nobody has changed or confirmed them."""


@dataclass(frozen=True)
class LabelFile:
    path: Path
    format: str
    images: list[ImageLabels] = field(default_factory=list)
    classes: Sequence[str] = ()
    """The names on offer, used or not."""


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    size = float(width or 0), float(height or 0)
    return size if all(size) else None


def bounding_box(corners: Any, label: str, kind: Literal["box", "body", "other"] = "box") -> Mark:
    xy = np.asarray(corners, float)
    return Mark(kind, (*xy.min(axis=0).tolist(), *xy.max(axis=0).tolist()), label)


def box(left: float, top: float, width: float, height: float, label: str, degrees: float = 0) -> Mark:
    """Turned clockwise about its centre."""
    left, top, width, height = map(float, (left, top, width, height))
    (left, right), (top, bottom) = sorted((left, left + width)), sorted((top, top + height))
    upright = Mark("box", (left, top, right, bottom), label)
    if not degrees:
        return upright
    centre, turn = complex(left + right, top + bottom) / 2, cmath.rect(1, math.radians(degrees))
    turned = [centre + turn * (complex(x, y) - centre) for x, y in upright.corners]
    corners = [(corner.real, corner.imag) for corner in turned]
    if width > height:  # drawn lying, so the top as drawn is not where a head is
        return turned_box(corners, label)
    return replace(bounding_box(corners, label), outline=corners)


def turned_box(corners: Corners, label: str) -> Mark:
    """From four corners in turn. Its highest side is taken for its top."""
    if len(corners) != 4:
        raise LabelError(f"a turned box has {len(corners)} corners")
    first = min(range(4), key=lambda side: corners[side][1] + corners[(side + 1) % 4][1])
    return replace(bounding_box(corners, label), outline=[*corners[first:], *corners[:first]])


def sized_point(x: float, y: float, width: float, height: float, label: str, degrees: float = 0) -> Mark:
    outline = box(x - width / 2, y - height / 2, width, height, label, degrees).corners
    return Mark("point", (x, y), label, outline=outline)
