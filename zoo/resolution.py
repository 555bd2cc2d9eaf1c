"""The size at which the network sees a picture."""

import math
from collections.abc import Callable

from crowdzoo.config import Resolution
from crowdzoo.images import Picture
from crowdzoo.result import Result

_FIRST_LOOK_PIXELS = 1_400_000


def first_scale(picture: Picture, resolution: Resolution) -> float:
    if resolution == "native":
        return 1.0
    if resolution == "auto":
        halvings = math.ceil(math.log(picture.width * picture.height / _FIRST_LOOK_PIXELS, 4))
        return 0.5 ** max(0, halvings)
    return min(1.0, resolution / max(picture.width, picture.height))


def look_closer(first: Result, count_at: Callable[[float], Result]) -> Result:
    return first
