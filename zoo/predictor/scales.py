"""A video's scale is chosen on one frame and then kept a while, which is quicker and steadier."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.results.result import Result

_SCENE_SECONDS = 5.0
_CLOSE_UP_SECONDS = 0.5  # its scale hides distant people, and someone passing the lens is soon gone


class _Scene(NamedTuple):
    size: tuple[int, int]
    start: float
    end: float
    scale: float


class SceneScales:
    def __init__(self) -> None:
        self._scenes: WeakKeyDictionary[Feed, _Scene] = WeakKeyDictionary()

    def kept_for(self, image: object) -> float | None:
        """None for a photo, and for a frame that begins a scene."""
        if not isinstance(image, Picture) or not image.feed or not (scene := self._scenes.get(image.feed)):
            return None
        belongs = scene.size == (image.width, image.height) and scene.start <= (image.time or 0) < scene.end
        return scene.scale if belongs else None

    def keep(self, chosen: Result, first_scale: float) -> None:
        picture, start = chosen.picture, chosen.picture.time or 0
        if picture.feed:
            seconds = _CLOSE_UP_SECONDS if chosen.scale < first_scale else _SCENE_SECONDS
            size = (picture.width, picture.height)
            self._scenes[picture.feed] = _Scene(size, start, start + seconds, chosen.scale)


def may_lead_others(image: object, previous: object) -> bool:
    """False for a photo, and where frames are so far apart that each must choose its own scale."""
    if not isinstance(image, Picture) or not image.feed:
        return False
    if not isinstance(previous, Picture) or previous.feed is not image.feed:
        return True
    return (image.time or 0) - (previous.time or 0) < _SCENE_SECONDS
