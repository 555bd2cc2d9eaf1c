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
_PERSON = re.compile(
    r"person|people|pedestrian|human|body|visitor|spectator|^(adult|child|kid)|^((wo)?m[ae]n|(fe)?male)$",
    re.IGNORECASE,
)
_BODY_ASPECT = 1.5  # height over width: heads are near 1.2, standing people near 2.5


class LabelError(ValueError):
    """The cause of an unreadable label file. The caller adds the file's name."""


@dataclass(frozen=True)
class Mark:
    """A point (x, y), or a box (left, top, right, bottom).

    A `body` is a box known to hold a whole person. `other` is the box of a line or a brush stroke.
    """

    kind: Literal["point", "box", "body", "other"]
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


def bounding_box(
    corners: Sequence[Sequence[float]], label: str, kind: Literal["box", "other"] = "box"
) -> Mark:
    xy = np.asarray(corners, float)
    return Mark(kind, (*xy.min(axis=0), *xy.max(axis=0)), label)


@dataclass(frozen=True)
class Reading:
    """Which marks are people. Chosen over a whole dataset, so that an image of one car reads as nobody."""

    labels: frozenset[str]
    boxes_are_bodies: bool
    description: str

    @classmethod
    def choose(cls, marks: Sequence[Mark]) -> "Reading":
        usable = [mark for mark in marks if mark.kind != "other"]
        if marks and not usable:
            raise LabelError("the labels are all lines or brush strokes. Mark heads with points or boxes.")
        labels = set(filter(is_about_people, {mark.label for mark in usable}))
        labels = labels or {mark.label for mark in usable if mark.kind == "point"}
        if not labels and len(labels := {mark.label for mark in usable}) > 1:
            raise LabelError(
                f"cannot tell which of the box labels {sorted(labels)} are people. Name them 'head' or "
                "'person' (for YOLO, in a classes.txt beside the labels)."
            )
        labels.add("")
        unsure = [m for m in usable if m.label in labels and m.kind == "box" and not _HEAD.search(m.label)]
        boxes = np.array([mark.coordinates for mark in unsure], float).reshape(-1, 4)
        sides = np.abs(boxes[:, 2:] - boxes[:, :2]).clip(1e-6)
        bodies = bool(unsure and np.median(sides[:, 1] / sides[:, 0]) > _BODY_ASPECT)
        reading = cls(frozenset(labels), bodies, "")
        people = reading._people(usable)
        shapes = {
            "points" if mark.kind == "point" else "whole people" if reading._is_body(mark) else "head boxes"
            for mark in people
        }
        names = ", ".join(sorted({mark.label for mark in people} - {""})[:5])
        described = " and ".join(sorted(shapes)) or "nobody"
        return replace(reading, description=f"{described} named {names}" if names else described)

    def heads(self, marks: Sequence[Mark]) -> Points:
        return np.array([self._head(mark) for mark in self._people(marks)], np.float32).reshape(-1, 2)

    def sizes(self, marks: Sequence[Mark]) -> NDArray[np.float32]:
        """Each head's diameter, where it has a box of its own. Otherwise 0."""
        return np.array([self._size(mark) for mark in self._people(marks)], np.float32)

    def __str__(self) -> str:
        return self.description

    def _people(self, marks: Sequence[Mark]) -> list[Mark]:
        """Where a person may be marked twice, heads beat bodies and points beat boxes."""
        people = [mark for mark in marks if mark.label in self.labels and mark.kind != "other"]
        if heads := set(filter(_HEAD.search, {mark.label for mark in people})):
            people = [mark for mark in people if mark.label in heads or not mark.label]
        return [mark for mark in people if mark.kind == "point"] or people

    def _is_body(self, mark: Mark) -> bool:
        return mark.kind == "body" or (self.boxes_are_bodies and not _HEAD.search(mark.label))

    def _size(self, mark: Mark) -> float:
        if mark.kind == "point" or self._is_body(mark):
            return 0.0
        left, top, right, bottom = mark.coordinates
        return abs((right - left) * (bottom - top)) ** 0.5

    def _head(self, mark: Mark) -> Sequence[float]:
        if mark.kind == "point":
            return mark.coordinates
        if len(mark.face):
            return np.mean(mark.face, axis=0)
        left, top, right, bottom = mark.coordinates
        if self._is_body(mark):
            # By width as well, because a box cut off at the waist is short but no narrower.
            return (left + right) / 2, top + min(0.25 * (right - left), 0.3 * (bottom - top))
        return (left + right) / 2, (top + bottom) / 2
