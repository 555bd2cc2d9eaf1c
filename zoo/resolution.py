"""The size at which the network sees a picture.

A count should not depend on the camera's megapixels. `auto` starts from a size like that of the training
images, and doubles it only while that can show more people.
"""

import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

from crowdzoo.config import Resolution
from crowdzoo.errors import ImageError
from crowdzoo.images import Picture
from crowdzoo.result import Result
from crowdzoo.video.addresses import Feed

_FIRST_LOOK_PIXELS = 2_200_000  # Full HD is seen as it is
# These were set on validation images, shrunk and enlarged.
_ROOMY_GAP = 16  # pixels, as the network saw them; nearer heads start to merge
_SURE_SCORE = 0.8
_CREDIBLE_SCORE = 0.6  # the mean falls below this where heads are too large and texture passes for people
_WORTHWHILE_GAIN = 1.12
_SCENE_SECONDS = 10


def first_scale(picture: Picture, resolution: Resolution) -> float:
    if resolution == "native":
        return 1.0
    if resolution == "auto":
        halvings = math.ceil(math.log(picture.width * picture.height / _FIRST_LOOK_PIXELS, 4))
        return 0.5 ** max(0, halvings)
    return min(1.0, resolution / max(picture.width, picture.height))


def look_closer(first: Result, count_at: Callable[[float], Result]) -> Result:
    result, scale = first, first.scale
    while scale < 1 and not _is_clear(result):
        scale *= 2
        closer = count_at(scale)
        if _is_credible(closer) and closer.scores.sum() > _WORTHWHILE_GAIN * result.scores.sum():
            result = closer
        elif _is_credible(result):
            break
    return result


class SceneScales:
    """A video's scale is chosen on one frame and then kept a while, which is quicker and steadier."""

    def __init__(
        self, resolution: Resolution, count: Callable[[Picture], Result], asked: float | None
    ) -> None:
        self._resolution, self._count, self._asked = resolution, count, asked
        self._chosen: WeakKeyDictionary[Feed, tuple[object, float]] = WeakKeyDictionary()

    def of(self, image: object) -> float | None:
        """None leaves the choice to the picture."""
        if (
            self._asked
            or not isinstance(image, Picture)
            or not image.feed
            or first_scale(image, self._resolution) == 1
        ):
            return self._asked
        scene = image.width, image.height, (image.time or 0) // _SCENE_SECONDS
        if self._chosen.get(image.feed, (None, 0))[0] != scene:
            try:
                self._chosen[image.feed] = scene, self._count(image).scale
            except ImageError:
                return None  # it fails again in its turn, and is reported then
        return self._chosen[image.feed][1]


def _is_credible(result: Result) -> bool:
    return bool(result.count and result.scores.mean() >= _CREDIBLE_SCORE)


def _is_clear(result: Result) -> bool:
    """Whether the heads are sure, and three quarters of them have room."""
    if not result.count or result.scores.mean() < _SURE_SCORE:
        return False
    return bool((result.gaps() * result.scale >= _ROOMY_GAP).mean() >= 0.75)
