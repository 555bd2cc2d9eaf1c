"""A range that holds the true count nine times in ten, from what one pass already shows.

Each end is a weighted sum of a few clues, on the scale of log(count + FEW). `training.calibration` fits it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crowdzoo.inputs.rgb import Pixels
from crowdzoo.models.calibration import Calibration

_SAMPLED_ROWS = 48
_WIDE, _FEWEST_EXPLAINED = 0.5, 10  # of the count; people
_DARK, _BLURRED, _MANY_TINY = 45, 0.295, 0.1  # a mean level, a sharpness, and the clue `tiny`


class Quality(NamedTuple):
    """Of the pixels that the network saw."""

    sharpness: float
    """Fine contrast over coarser contrast: about 0.4 in a crisp photo."""
    brightness: float

    @classmethod
    def of(cls, pixels: Pixels) -> "Quality":
        rows = pixels[:: math.ceil(len(pixels) / _SAMPLED_ROWS), :, 1].astype(np.int16)
        fine, coarse = (np.abs(rows[:, lag:] - rows[:, :-lag]).sum() for lag in (1, 4))
        return cls(float((fine + 1) / (coarse + 1)), float(rows.mean()))


def clues(
    scores: NDArray[np.float32], sizes: NDArray[np.float32] | None, quality: Quality, rules: Calibration
) -> dict[str, float]:
    """`sizes` are in pixels of detail: an enlarged picture has no more than its original."""
    weight = len(scores) + rules.few
    crowd = len(scores) / weight
    tiny = 0 if sizes is None else (1 - sizes / rules.small_head).clip(0).sum(dtype=float)
    return {
        "always": 1.0,
        "few": weight**-0.5,
        "crowd": crowd,
        "unsure": float((1 - scores).sum(dtype=float)) / weight,
        "tiny": float(tiny) / weight,
        "blur": crowd * max(0.0, 1 - quality.sharpness / rules.sharp),
        "dark": crowd * max(0.0, 1 - quality.brightness / rules.lit),
    }


def count_range(count: int, found: dict[str, float], rules: Calibration) -> tuple[int, int]:
    """It always holds the count, and never rules out that somebody was missed in a picture of nobody."""
    low, high = (
        (count + rules.few) * math.exp(sum(weights[name] * found[name] for name in weights)) - rules.few
        for weights in (rules.low, rules.high)
    )
    return min(count, max(0, round(low))), max(count, round(high), 1)


def why_wide(count: int, found: dict[str, float], quality: Quality, rules: Calibration) -> str | None:
    """The range of a few people is always wide for its count, so only darkness is worth telling there."""
    low, high = count_range(count, found, rules)
    if high - low <= _WIDE * count:
        return None
    if quality.brightness < _DARK:
        return "the picture is dark"
    if count < _FEWEST_EXPLAINED:
        return None
    if quality.sharpness < _BLURRED:
        return "the picture is blurred"
    if found["tiny"] >= _MANY_TINY:
        return f"heads under {rules.small_head:g} pixels: use the original, or a closer view"
    return "many heads are hidden or hard to tell apart"
