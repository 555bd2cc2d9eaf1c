"""The size at which the network sees a picture.

A count should not depend on the camera's megapixels. `auto` starts from a size like that of the training
images. Low scores then tell that the heads are too large or too small, and packed points that they merge.
"""

import math
from collections.abc import Callable

import numpy as np

from crowdzoo.config import Resolution
from crowdzoo.images import Picture
from crowdzoo.result import Result

CountAt = Callable[[float], Result]

_FIRST_LOOK_PIXELS = 2_200_000  # Full HD is seen as it is
_ENLARGED_PIXELS = 500_000
_SHORTEST_SIDE = 40
# The rest were set on validation images, shrunk and enlarged.
_BLOCK = 32  # pixels, as the network saw them
_ROOMY, _PACKED = 2, 7  # heads in a block
_SURE_SCORE, _SETTLED_SCORE, _CREDIBLE_SCORE = 0.8, 0.7, 0.6  # means over a picture's heads
_BREAK_EVEN_SCORE = 0.4
_WORTHWHILE_GAIN = 1.12


def first_scale(picture: Picture, resolution: Resolution) -> float:
    if resolution == "native":
        return 1.0
    if resolution == "auto":
        halvings = math.ceil(math.log(picture.width * picture.height / _FIRST_LOOK_PIXELS, 4))
        return 0.5 ** max(0, halvings)
    return min(1.0, resolution / max(picture.width, picture.height))


def best_look(first: Result, count_at: CountAt, *, has_chances: bool) -> Result:
    """From `auto`'s first look. A density model's scores are no chances: shrinking raises them."""
    further = _step_back(first, count_at) if has_chances else first
    return further if further is not first else _enlarge(_step_closer(first, count_at), count_at)


def _step_back(result: Result, count_at: CountAt) -> Result:
    """A large head makes a few unsure points, or none. An unsure answer gives way only to a credible one."""
    for scale in (result.scale / 2, result.scale / 4, result.scale / 8):
        if _confidence(result) >= _SETTLED_SCORE or min(result.picture.size_at(scale)) < _SHORTEST_SIDE:
            break
        further = count_at(scale)
        if _confidence(further) >= _CREDIBLE_SCORE and _evidence(further) > _evidence(result):
            result = further
    return result


def _step_closer(result: Result, count_at: CountAt) -> Result:
    """Towards the picture's own size, while that can show more people."""
    scale = result.scale
    while scale < 1 and not (_confidence(result) >= _SURE_SCORE and _crowding(result, 0.75) <= _ROOMY):
        scale *= 2
        closer = count_at(scale)
        gains = closer.scores.sum() > _WORTHWHILE_GAIN * result.scores.sum()
        if gains and _confidence(closer) >= _CREDIBLE_SCORE:
            result = closer
        elif _confidence(result) >= _CREDIBLE_SCORE or (scale >= 0.5 and not closer.count):
            break
    return result


def _enlarge(result: Result, count_at: CountAt) -> Result:
    """A small picture of a packed crowd gains no detail by it, but its heads get cells of their own."""
    for scale in (1.5, 2.0):
        if result.width * result.height * scale**2 <= _ENLARGED_PIXELS and _crowding(result, 0.5) >= _PACKED:
            larger = count_at(scale)
            if larger.count < _WORTHWHILE_GAIN * result.count:
                break
            result = larger
    return result


def _confidence(result: Result) -> float:
    return float(result.scores.mean()) if result.count else 0.0


def _evidence(result: Result) -> float:
    return float((result.scores - _BREAK_EVEN_SCORE).sum())


def _crowding(result: Result, quantile: float) -> int:
    """How many heads are in a head's block, at this quantile of the heads."""
    x, y = (result.points * (result.scale / _BLOCK)).astype(np.int64).T
    blocks = y * (x.max(initial=0) + 1) + x
    return int(np.sort(np.bincount(blocks)[blocks])[int(quantile * result.count)]) if result.count else 0
