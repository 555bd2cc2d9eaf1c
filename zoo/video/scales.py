"""A video's scale is chosen on one frame and then kept a while, which is quicker and steadier."""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from crowdzoo.config import Resolution
from crowdzoo.errors import ImageError
from crowdzoo.images import Picture
from crowdzoo.resolution import first_scale
from crowdzoo.result import Result
from crowdzoo.video.addresses import Feed

_SCENE_SECONDS = 5.0
_CLOSE_UP_SECONDS = 0.5  # its scale hides distant people, and someone passing the lens is soon gone


class _Scene(NamedTuple):
    size: tuple[int, int]
    latest: float
    end: float
    scale: float | None


class SceneScales:
    def __init__(
        self, resolution: Resolution, count: Callable[[Picture], Result], asked: float | None
    ) -> None:
        self._is_chosen, self._count, self._asked = resolution == "auto" and not asked, count, asked
        self._scenes: WeakKeyDictionary[Feed, _Scene] = WeakKeyDictionary()

    def of(self, image: object) -> float | None:
        """None leaves the choice to the picture."""
        if not self._is_chosen or not isinstance(image, Picture) or not image.feed:
            return self._asked
        size, time, last = (image.width, image.height), image.time or 0, self._scenes.get(image.feed)
        if last and last.size == size and last.latest <= time < last.end:
            scene = last._replace(latest=time)
        elif last and time - last.latest > _SCENE_SECONDS / 2:
            scene = _Scene(size, time, time, None)  # choosing first would only count each frame twice
        else:
            try:
                scale = self._count(image).scale
            except ImageError:
                return None  # it fails again in its turn, and is reported then
            seconds = _CLOSE_UP_SECONDS if scale < first_scale(image, "auto") else _SCENE_SECONDS
            scene = _Scene(size, time, time + seconds, scale)
        self._scenes[image.feed] = scene
        return scene.scale
