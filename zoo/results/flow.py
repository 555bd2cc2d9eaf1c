"""Crossings where a crowd is too packed to follow head by head: its density times the picture's movement.

There, a model's points are right in number, but they cling to its grid and not to people.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from crowdzoo.inputs.rgb import Pixels
from crowdzoo.results.matching import Places

# Lengths are in the pixels that the network saw.
_STRETCH, _WINDOW = 32, 64
_PACKED_GAP, _FEWEST_PACKED = 12.0, 8
_SLACK = 3.0
_RENEWING_SHIFT, _RENEWING_SECONDS = 3.0, 0.5  # smaller steps would add up their errors
_CLEAR_PEAK = 0.25  # of a perfect match
_BLUR = 1.0  # of the peak


class Flow:
    """Across one line, which it cuts into stretches."""

    def __init__(self, start: complex, end: complex) -> None:
        self._start, self._span = start, end - start
        stretches = math.ceil(abs(self._span) / _STRETCH)
        self._centres = start + self._span * (np.arange(stretches) + 0.5) / stretches
        self._views: dict[int, tuple[NDArray[np.complex64], float]] = {}
        """Of each packed stretch: the spectrum of an earlier view, and its time."""
        self._slack = np.zeros(stretches)
        self._is_measured = np.zeros(stretches, bool)

    def covers(self, along: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether it has counted the last frame's crossings at these shares of the line."""
        return self._is_measured[self._stretch(along)]

    def follow(
        self, places: Places, gaps: NDArray[np.float64], pixels: Callable[[], Pixels], time: float
    ) -> tuple[float, float]:
        """The people who have gone in and out since it last said so."""
        relative = (places - self._start) / self._span
        is_near = (np.abs(relative.imag * self._span) < _WINDOW / 2) & (np.abs(relative.real - 0.5) < 0.5)
        stretches = self._stretch(relative.real[is_near])
        heads = np.bincount(stretches, minlength=len(self._centres))
        packed = np.flatnonzero(np.bincount(stretches, gaps[is_near] < _PACKED_GAP) >= _FEWEST_PACKED)
        picture = pixels() if len(packed) else None
        earlier, self._views = self._views, {}
        self._is_measured[:] = False
        people = np.zeros(len(self._centres))
        for stretch in packed.tolist():
            assert picture is not None
            view = _spectrum(picture, self._centres[stretch])
            self._views[stretch] = view, time
            if stretch not in earlier or (shift := _shift(earlier[stretch][0], view)) is None:
                continue
            self._is_measured[stretch] = True
            if abs(shift) < _RENEWING_SHIFT and time - earlier[stretch][1] < _RENEWING_SECONDS:
                self._views[stretch] = earlier[stretch]
                continue
            across = (shift / self._span).imag * abs(self._span)
            depth = _depth(self._centres[stretch], 1j * self._span / abs(self._span), picture)
            people[stretch] = self._beyond_slack(stretch, across) * heads[stretch] / depth
        return people[people > 0].sum(), -people[people < 0].sum()

    def _stretch(self, along: NDArray[np.float64]) -> NDArray[np.intp]:
        return (along * len(self._centres)).clip(0, len(self._centres) - 1).astype(np.intp)

    def _beyond_slack(self, stretch: int, across: float) -> float:
        """A crowd that only sways takes up slack."""
        moved = self._slack[stretch] + across
        self._slack[stretch] = min(max(moved, -_SLACK), _SLACK)
        return moved - self._slack[stretch]


def _depth(centre: complex, normal: complex, picture: Pixels) -> int:
    """How much of the window's depth lies in the picture."""
    steps = centre + normal * (np.arange(_WINDOW) - (_WINDOW - 1) / 2)
    height, width = picture.shape[:2]
    inside = (steps.real >= 0) & (steps.real < width) & (steps.imag >= 0) & (steps.imag < height)
    return max(int(inside.sum()), _WINDOW // 4)


def _spectrum(picture: Pixels, centre: complex) -> NDArray[np.complex64]:
    """Phases alone, so that a change of light is no change."""
    rows, columns = (
        (np.arange(_WINDOW) + max(0, min(round(middle) - _WINDOW // 2, side - _WINDOW))).clip(max=side - 1)
        for middle, side in zip((centre.imag, centre.real), picture.shape, strict=False)
    )
    patch = picture[rows[:, None], columns, 1].astype(np.float32)
    spectrum = np.fft.rfft2((patch - patch.mean()) * _filters()[0])
    return spectrum / (np.abs(spectrum) + 1e-3)


def _shift(before: NDArray[np.complex64], after: NDArray[np.complex64]) -> complex | None:
    """By phase correlation. None if no shift stands out."""
    match = np.fft.fftshift(np.fft.irfft2(after * before.conj() * _filters()[1]))
    row, column = np.unravel_index(match[1:-1, 1:-1].argmax(), (_WINDOW - 2, _WINDOW - 2))
    around = np.log(match[row : row + 3, column : column + 3].clip(1e-6))
    if around[1, 1] < math.log(_CLEAR_PEAK):
        return None
    # The peak is a Gaussian, so a parabola through its logarithm finds the fraction of a pixel.
    x, y = ((a - c) / min(2 * (a - 2 * b + c), -1e-6) for a, b, c in (around[1], around[:, 1]))
    return complex(column + x, row + y) - (_WINDOW // 2 - 1) * (1 + 1j)


@cache
def _filters() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """A taper for the window, and a blur under which a perfect match peaks at 1."""
    taper = np.outer(*[np.hanning(_WINDOW) ** 0.5] * 2)
    squared = np.fft.fftfreq(_WINDOW)[:, None] ** 2 + np.fft.rfftfreq(_WINDOW) ** 2
    blur = np.exp(-2 * (np.pi * _BLUR) ** 2 * squared)
    return taper.astype(np.float32), (blur / np.fft.irfft2(blur)[0, 0]).astype(np.float32)
