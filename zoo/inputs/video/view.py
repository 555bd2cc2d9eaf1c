"""What a camera is pointed at, and how sharply it sees it, whatever the light."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdzoo.inputs.rgb import Pixels

SIDE = 96  # of a sketch, which is too coarse to know anyone by
_MEASURED_PIXELS = 480 * 360
_MARGIN = 0.12  # at the top and the bottom, where a camera writes its name and the time
_TILES = 6  # a side
_LIT_LEVEL, _FAINTEST_EDGE, _FEWEST_TILES = 40, 1.0, 8
_NOISE_SHARE = 0.15  # of the energy of noise in the finest band, what the next one holds
_FAINTEST_MARK = 0.012  # of the brightness around it
_FEWEST_MARKS = 0.15
# Turns in degrees and zooms at which a sketch is looked for, besides every shift.
_POSES = [(0, 1.0), *((sign * turn, 1.0) for turn in range(3, 22, 3) for sign in (1, -1))]
_POSES += [(0, 1.06 ** (sign * step)) for step in range(1, 6) for sign in (1, -1)]


class Match(NamedTuple):
    in_place: float
    """From 0 to 1: how well two views agree as they are, give or take a shaking pole."""
    elsewhere: float
    """The same at the best other place, turn or zoom."""
    shift: tuple[int, int]
    """Of that place, in cells of the sketch."""
    is_exact: bool
    """Whether they agree best with no shift at all."""


@dataclass(frozen=True, eq=False)
class View:
    sketch: NDArray[np.int8]
    """(SIDE, SIDE): 1 where a place is brighter than its surroundings, -1 where darker, else 0."""
    sharpness: float | None
    """Fine detail over coarse detail. None where it is too dark or too plain to tell."""
    aspect: float
    people: int

    @classmethod
    def of(cls, pixels: Pixels, people: int) -> "View":
        height, width = pixels.shape[:2]
        margin, shrink = round(_MARGIN * height), min(1, (_MEASURED_PIXELS / (width * height)) ** 0.5)
        scene = pixels[margin : height - margin]
        # The brightest channel, since a stage's light may have one colour only.
        grey = Image.fromarray(np.maximum(np.maximum(scene[..., 0], scene[..., 1]), scene[..., 2]))
        size = [max(8 * _TILES, round(side * shrink)) for side in grey.size]
        levels = grey.resize((size[0], size[1]), Image.Resampling.BOX).convert("F")
        return cls(_sketch(levels), _sharpness(np.asarray(levels)), grey.width / grey.height, people)

    @property
    def has_detail(self) -> bool:
        return self.sharpness is not None and bool((self.sketch != 0).mean() > _FEWEST_MARKS)

    def find_in(self, other: "View") -> Match:
        """By phase correlation, which needs only a part of the background to show."""
        from scipy import fft

        spectrum = _phases(other.sketch)
        agreement = fft.fftshift(fft.irfft2(self._posed * spectrum), axes=(1, 2))
        near = slice(SIDE // 2 - 2, SIDE // 2 + 3)
        in_place = float(agreement[0, near, near].max())
        is_exact = bool(agreement[0, SIDE // 2, SIDE // 2] == agreement.max())
        agreement[0, near, near] = 0
        _, y, x = np.unravel_index(agreement.argmax(), agreement.shape)
        return Match(in_place, float(agreement.max()), (int(x) - SIDE // 2, int(y) - SIDE // 2), is_exact)

    @cached_property
    def _posed(self) -> NDArray[np.complex64]:
        from scipy.ndimage import affine_transform

        posed, middle = [], np.full(2, (SIDE - 1) / 2)
        for degrees, zoom in _POSES:
            cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
            matrix = np.array([[cos, -sin * self.aspect], [sin / self.aspect, cos]]) / zoom
            posed.append(
                affine_transform(self.sketch.astype(np.float32), matrix, middle - matrix @ middle, order=1)
            )
        return np.conj([_phases(sketch) for sketch in posed])


def _phases(sketch: np.ndarray) -> NDArray[np.complex64]:
    from scipy import fft

    window = np.minimum(1, 3 * np.hanning(SIDE)).astype(np.float32)
    spectrum = fft.rfft2(sketch * np.outer(window, window))
    return spectrum / (np.abs(spectrum) + np.float32(1e-3))


def _sketch(levels: Image.Image) -> NDArray[np.int8]:
    from scipy.ndimage import gaussian_filter

    logs = np.log(np.asarray(levels.resize((SIDE, SIDE), Image.Resampling.BILINEAR)) + 16)
    marks = logs - gaussian_filter(logs, 1.5)
    return (np.sign(marks) * (np.abs(marks) > _FAINTEST_MARK)).astype(np.int8)


def _sharpness(levels: np.ndarray) -> float | None:
    """That of the sharper tiles, so that haze, a beam or a plain wall over the others does not matter."""
    from scipy.ndimage import gaussian_filter

    soft, softer, softest = (gaussian_filter(levels, sigma) for sigma in (0.8, 1.6, 4.0))
    grain, fine, coarse = (_tile_means(band**2) for band in (levels - soft, soft - softer, softer - softest))
    noise = min(_NOISE_SHARE * grain.min(), fine.min())  # a sensor's noise is sharp however blurred the lens
    fine, coarse = np.sqrt(fine - noise), np.sqrt(coarse)
    telling = (_tile_means(levels) > _LIT_LEVEL) & (coarse > _FAINTEST_EDGE)
    if telling.sum() < _FEWEST_TILES:
        return None
    telling &= coarse >= np.median(coarse[telling])  # the fine detail of the others may be noise
    return float(np.quantile(fine[telling] / coarse[telling], 0.7))


def _tile_means(values: np.ndarray) -> np.ndarray:
    rows, columns = (side // _TILES for side in values.shape)
    return values[: rows * _TILES, : columns * _TILES].reshape(_TILES, rows, _TILES, -1).mean(axis=(1, 3))
