"""What a labelling tool recorded, and how that becomes one point per head."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float32]

_HEAD = re.compile(r"(^|[^a-z])(heads?|faces?)($|[^a-z])", re.IGNORECASE)
_PERSON = re.compile(r"person|people|pedestrian|human|body|^(wo)?m[ae]n$|^child", re.IGNORECASE)
_BODY_ASPECT = 1.5  # height over width: heads are near 1.2, standing people near 2.5


class LabelError(ValueError):
    """The cause of an unreadable label file. The caller adds the file's name."""


@dataclass(frozen=True)
class Mark:
    """A point (x, y), or a box (left, top, right, bottom). A `body` is a box known to hold a whole person."""

    kind: Literal["point", "box", "body"]
    coordinates: Sequence[float]
    label: str = ""
    face: Sequence[Sequence[float]] = ()
    """A body's visible nose, eye and ear keypoints."""


@dataclass(frozen=True)
class ImageLabels:
    """The marks of one image. `image` is None in a file that is named after its image."""

    image: str | None
    marks: list[Mark]
    size: tuple[float, float] | None = None
    """The width and height that the coordinates refer to, if the file says. (1, 1) means fractions."""


@dataclass(frozen=True)
class LabelFile:
    path: Path
    format: str
    images: list[ImageLabels] = field(default_factory=list)


def is_about_people(label: str) -> bool:
    return bool(_HEAD.search(label) or _PERSON.search(label))


def bounding_box(corners: Sequence[Sequence[float]], label: str) -> Mark:
    xy = np.asarray(corners, float)
    return Mark("box", (*xy.min(axis=0), *xy.max(axis=0)), label)


@dataclass(frozen=True)
class Reading:
    """Which marks are people. Chosen over a whole dataset, so that an image of one car reads as nobody."""

    labels: frozenset[str]
    kinds: frozenset[str]
    boxes_are_bodies: bool = False

    @classmethod
    def choose(cls, marks: Sequence[Mark]) -> "Reading":
        chosen = _named(marks, _HEAD) or _named(marks, _PERSON) or marks
        chosen = [mark for mark in chosen if mark.kind == "point"] or chosen
        reading = cls(frozenset(mark.label for mark in chosen), frozenset(mark.kind for mark in chosen))
        boxes = np.array([mark.coordinates for mark in chosen if mark.kind == "box"], float)
        if not len(boxes) or any(_HEAD.search(label) for label in reading.labels):
            return reading
        if len(reading.labels) > 1 and not any(map(is_about_people, reading.labels)):
            raise LabelError(
                f"cannot tell which of the box labels {sorted(reading.labels)} are people. "
                "Name them 'head' or 'person'."
            )
        sides = np.abs(boxes[:, 2:] - boxes[:, :2]).clip(1e-6)
        return replace(reading, boxes_are_bodies=bool(np.median(sides[:, 1] / sides[:, 0]) > _BODY_ASPECT))

    def heads(self, marks: Sequence[Mark]) -> Points:
        people = [mark for mark in marks if mark.label in self.labels and mark.kind in self.kinds]
        return np.array([self._head(mark) for mark in people], np.float32).reshape(-1, 2)

    def __str__(self) -> str:
        whole = "body" in self.kinds or self.boxes_are_bodies
        shape = "whole-person boxes" if whole else "head boxes" if "box" in self.kinds else "points"
        names = ", ".join(sorted(filter(None, self.labels))[:5])
        return f"{shape} named {names}" if names else shape

    def _head(self, mark: Mark) -> Sequence[float]:
        if mark.kind == "point":
            return mark.coordinates
        if len(mark.face):
            return np.mean(mark.face, axis=0)
        left, top, right, bottom = mark.coordinates
        if mark.kind == "body" or self.boxes_are_bodies:
            # By width as well, because a box cut off at the waist is short but no narrower.
            return (left + right) / 2, top + min(0.25 * (right - left), 0.3 * (bottom - top))
        return (left + right) / 2, (top + bottom) / 2


def _named(marks: Sequence[Mark], pattern: re.Pattern[str]) -> list[Mark]:
    labels = {label for label in {mark.label for mark in marks} if pattern.search(label)}
    return [mark for mark in marks if mark.label in labels]
