"""Tell a picture that shows nothing, as from a covered lens, from one of an empty scene."""

from functools import cache

import numpy as np

from crowdzoo.inputs.rgb import Pixels

SAMPLE = (160, 90)  # single pixels, not averages, so that a sensor's noise still shows
_CELL = 5  # samples a side
_FLAT_LEVELS = 4
_FLAT_SHARE = 0.97  # the rest may be a clock, or "NO SIGNAL"
_DARK_LEVEL = 40
_MOST_NOISE = 12
_EVEN_SHARE = 0.9


def is_blank(levels: np.ndarray, *, nobody_found: bool = False) -> bool:
    """Whether a grey sample is one shade but for noise, and in the dark, but for light that seeps in.

    Static and smooth glare are blank only once nobody was found: a packed crowd's sample looks like static.
    """
    level = np.median(levels[::4])
    if (np.abs(levels - level) <= _FLAT_LEVELS).mean() >= _FLAT_SHARE:
        return True
    if not nobody_found and np.median(np.abs(levels[::4] - level)) > _MOST_NOISE:  # most scenes end here
        return False
    cells = levels.reshape(SAMPLE[1] // _CELL, _CELL, -1, _CELL).swapaxes(1, 2).reshape(-1, _CELL**2)
    shades = np.median(cells, axis=1)
    background = _smoothed(shades) if nobody_found or level < _DARK_LEVEL else np.full_like(shades, level)
    gaps = np.abs(cells - background[:, None])
    noise = 1.5 * np.median(gaps)  # its standard deviation
    is_even = (np.abs(shades - background) <= 1 + noise / 2).mean() >= _EVEN_SHARE
    return bool(is_even and (gaps <= max(_FLAT_LEVELS, 3 * noise)).mean() >= _FLAT_SHARE)


def shows_nothing(pixels: Pixels, count: int) -> bool:
    """For a frame that has been counted: a few people on bright, plain ground are a scene."""
    rows, columns = (np.arange(n) * side // n for n, side in zip(SAMPLE[::-1], pixels.shape, strict=False))
    levels = pixels[rows[:, None], columns, 1].astype(np.int16)
    return bool(count == 0 or levels.mean() < _DARK_LEVEL) and is_blank(levels, nobody_found=count == 0)


def _smoothed(shades: np.ndarray) -> np.ndarray:
    """The nearest quadratic surface, fitted again without the cells that text has lit."""
    terms = _quadratic_terms()
    misses = np.abs(shades - terms @ np.linalg.lstsq(terms, shades)[0])
    plain = misses <= np.quantile(misses, _EVEN_SHARE)
    return terms @ np.linalg.lstsq(terms[plain], shades[plain])[0]


@cache
def _quadratic_terms() -> np.ndarray:
    y, x = np.indices((SAMPLE[1] // _CELL, SAMPLE[0] // _CELL), float).reshape(2, -1)
    return np.column_stack([x**0, x, y, x * x, x * y, y * y])
