"""The size at which the network sees a picture.

A count should not depend on the camera's megapixels. `auto` starts from a size like that of the training
images, and doubles it only while that can show more people.
"""

import math
from collections.abc import Callable

import numpy as np

from crowdzoo.config import Resolution
from crowdzoo.images import Picture
from crowdzoo.result import Result

_FIRST_LOOK_PIXELS = 2_200_000  # Full HD is seen as it is
_CROWDED_GAP = 11  # pixels, as the network saw them; nearer heads start to merge
_CREDIBLE_SCORE = 0.7  # the mean falls below this where heads are too large and texture passes for people


def first_scale(picture: Picture, resolution: Resolution) -> float:
    if resolution == "native":
        return 1.0
    if resolution == "auto":
        halvings = math.ceil(math.log(picture.width * picture.height / _FIRST_LOOK_PIXELS, 4))
        return 0.5 ** max(0, halvings)
    return min(1.0, resolution / max(picture.width, picture.height))


def look_closer(first: Result, count_at: Callable[[float], Result]) -> Result:
    result, scale = first, first.scale
    while scale < 1 and (_sees_nobody(result) or _is_crowded(result)):
        scale *= 2
        closer = count_at(scale)
        if (
            closer.count
            and closer.scores.mean() >= _CREDIBLE_SCORE
            and closer.scores.sum() > result.scores.sum()
        ):
            result = closer
        elif not _sees_nobody(result):
            break
    return result


def _sees_nobody(result: Result) -> bool:
    return not result.count or result.scores.mean() < 0.5


def _is_crowded(result: Result) -> bool:
    """Whether a quarter of the heads, or more, are packed."""
    return bool(np.percentile(result.gaps().clip(max=1e6), 25) * result.scale < _CROWDED_GAP)
