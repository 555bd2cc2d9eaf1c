"""What a user draws on a picture: zones to count in, masks to leave out, and lines to count across."""

import fnmatch
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crowdzoo.inputs.logins import split_login
from crowdzoo.inputs.names import redacted

_OVERHANG = 0.1  # labelling tools let a corner stray outside the picture
_WHOLE = ((0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0))
_SHORTEST_LINE = 1e-4


@dataclass(frozen=True)
class Zone:
    name: str
    polygon: tuple[tuple[float, float], ...] = _WHOLE
    """Corners as shares of the picture's width and height."""
    source: str = field(default="*", repr=False)  # it may be an address with its password
    area: float | None = None
    """Square metres."""
    limit: int | None = None
    """An alert is raised above this many people."""
    density_limit: float | None = None
    """An alert is raised above this many people per square metre, in the whole zone or its densest part."""
    exclude: bool = False
    """It is a mask: nobody in it is counted."""

    def __post_init__(self) -> None:
        corners = np.array(self.polygon, float).reshape(-1, 2)
        if not self.name.strip():
            raise ValueError("it needs a name")
        if not (np.abs(corners - 0.5) <= 0.5 + _OVERHANG).all():
            raise ValueError('corners must be shares from 0 to 1, or pixels within "size": [width, height]')
        self._check(corners)

    @property
    def has_limit(self) -> bool:
        """Whether it can raise an alert."""
        return self.limit is not None or self.density_limit is not None

    @property
    def counts_people(self) -> bool:
        """False for a mask and for a line."""
        return not self.exclude

    def applies_to(self, source: str) -> bool:
        """By the source's whole name or its file name, either of which may be a pattern with * and ?."""
        scheme, _, rest = split_login(self.source)
        pattern = scheme + rest if "://" in scheme else self.source
        names = (source, os.path.normpath(source), Path(source).name)
        return redacted(self.source) in names or any(fnmatch.fnmatchcase(name, pattern) for name in names)

    def contains(self, shares: NDArray[np.floating]) -> NDArray[np.bool_]:
        """A point on an edge between two zones is in exactly one of them."""
        x, y = shares.T
        inside = np.zeros(len(shares), bool)
        for edge in zip(self.polygon, (*self.polygon[1:], self.polygon[0]), strict=True):
            (x0, y0), (x1, y1) = sorted(edge)
            if y0 != y1:
                inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        return inside

    def _check(self, corners: NDArray[np.float64]) -> None:
        if len(corners) < 3 or np.linalg.matrix_rank(corners - corners[0], 1e-9) < 2:
            raise ValueError("a polygon needs three or more corners that are not on one line")
        if self.exclude and (self.area is not None or self.has_limit):
            raise ValueError("nobody is counted in a mask (exclude), so it takes no area or limit")
        if self.exclude and np.array_equal(corners, _WHOLE):
            raise ValueError("a mask (exclude) needs a polygon, and one smaller than the whole picture")
        if self.area is not None and not 1e-6 <= self.area < math.inf:
            raise ValueError("area must be a positive number of square metres")
        if self.limit is not None and self.limit < 0:
            raise ValueError("limit must be 0 or more")
        if self.density_limit is not None and not 0 < self.density_limit < math.inf:
            raise ValueError("density_limit must be a positive number of people per square metre")
        if self.density_limit is not None and self.area is None:
            raise ValueError("density_limit needs the zone's area, in square metres")


@dataclass(frozen=True)
class Line(Zone):
    """A zone of two corners, which nobody is in: `Line("gate", ((0.2, 0.5), (0.8, 0.5)))`.

    Looking from the first corner to the second, `in` is from left to right. Here, that is down the picture.
    """

    @property
    def counts_people(self) -> bool:
        return False

    def _check(self, corners: NDArray[np.float64]) -> None:
        if len(corners) != 2 or math.dist(*corners) < _SHORTEST_LINE:
            raise ValueError("a line needs two different ends")
        if self.area is not None or self.has_limit or self.exclude:
            raise ValueError("a line takes no area, limit or exclude")


def is_masked(shares: NDArray[np.floating], masks: Iterable[Zone]) -> NDArray[np.bool_]:
    inside = np.zeros(len(shares), bool)
    for mask in masks:
        inside |= mask.contains(shares)
    return inside


def painted(masks: Iterable[Zone], columns: int, rows: int, cell: tuple[float, float]) -> NDArray[np.bool_]:
    """(rows, columns): the cells of a grid that masks reach. `cell` is their size, in shares."""
    from PIL import Image, ImageDraw

    sheet = Image.new("1", (columns, rows))
    for mask in masks:
        ImageDraw.Draw(sheet).polygon([(x / cell[0], y / cell[1]) for x, y in mask.polygon], 1)
    return np.array(sheet)
