"""From marks to one head per person."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from crowdzoo.training.labels.marks import LabelError, Mark, Points, bounding_box
from crowdzoo.training.labels.names import PARTS, plain, role_of

_BODY_ASPECT = 1.5  # height over width: heads are near 1.2, standing people near 2.5
_HEAD_OVER_FACE = 1.25  # a face's box leaves out the hair and the ears
_SAME_BOX = 0.8  # intersection over union
_AROUND_IGNORED_POINT = 8
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class People:
    """What the marks of one image come to."""

    points: Points
    sizes: NDArray[np.float32]
    """Each head's diameter, where its marks give one. Otherwise 0."""
    ignored: NDArray[np.float32]
    left_out: list[Mark]


@dataclass(frozen=True)
class Reading:
    """Which marks are people. Chosen over a whole dataset, so that an image of one car reads as nobody."""

    labels: frozenset[str]
    boxes_are_bodies: bool
    description: str = ""

    @classmethod
    def choose(cls, marks: Sequence[Mark], classes: Iterable[str] = ()) -> "Reading":
        usable = [mark for mark in marks if mark.kind != "other"]
        if marks and not usable:
            raise LabelError("the labels are all lines or brush strokes. Mark heads with points or boxes.")
        labels = _people_labels(usable, classes) | {""}
        people = [mark for mark in usable if mark.label in labels and not mark.ignored]
        unsure = [mark.sides for mark in people if mark.kind == "box" and not _names_a_head(mark)]
        tall = (
            bool(unsure) and np.median([down / max(across, 1e-6) for across, down in unsure]) > _BODY_ASPECT
        )
        reading = cls(frozenset(labels), bool(tall))
        shapes = {
            "points" if mark.kind == "point" else "whole people" if reading._is_body(mark) else "head boxes"
            for mark in people
        }
        names = listing(sorted({mark.label for mark in people} - {""}))
        described = " and ".join(sorted(shapes)) or "nobody"
        return replace(reading, description=f"{described} named {names}" if names else described)

    def read(self, marks: Sequence[Mark]) -> People:
        shapes = {number: mark for number, mark in enumerate(marks) if mark.kind != "other"}
        regions = {number: mark for number, mark in shapes.items() if self._is_region(mark)}
        sizes = self._each_once({n: m for n, m in shapes.items() if m.label in self.labels and not m.ignored})
        counted = sorted(sizes)
        return People(
            np.array([self._head(marks[number]) for number in counted], np.float32).reshape(-1, 2),
            np.array([sizes[number] for number in counted], np.float32),
            np.array([_region(mark) for mark in regions.values()], np.float32).reshape(-1, 4),
            [mark for number, mark in enumerate(marks) if number not in sizes and number not in regions],
        )

    def __str__(self) -> str:
        return self.description

    def _each_once(self, marks: dict[int, Mark]) -> dict[int, float]:
        """The best mark of each person, by its number, with the head's size."""
        roles = {mark.label: role_of(mark.label) for mark in marks.values()}
        best = min((PARTS.index(role) for role in roles.values() if role in PARTS), default=0)
        ranks = {label: PARTS.index(role) if role in PARTS else best for label, role in roles.items()}
        has_points = any(mark.kind == "point" for mark in marks.values())
        groups: dict[tuple[int, bool, str], list[int]] = defaultdict(list)
        for number, mark in marks.items():
            # Nothing tells whose a further point is, and a box of no name among points is seldom a person.
            if mark.kind == "point" and ranks[mark.label] == best:
                groups[best, False, ""].append(number)
            elif mark.kind != "point" and (roles[mark.label] in PARTS or not has_points):
                groups[ranks[mark.label], True, mark.label].append(number)
        sizes: dict[int, float] = {}
        for (rank, _, _), numbers in sorted(groups.items()):
            known = list(sizes)
            alike = np.array([marks[n].kind != "point" and ranks[marks[n].label] == rank for n in known])
            pairs = (
                self._pairs([marks[n] for n in numbers], [marks[n] for n in known], alike) if known else {}
            )
            for position, number in enumerate(numbers):
                person = known[pairs[position]] if position in pairs else number
                sizes[person] = sizes.get(person) or self._size(marks[number])
        return sizes

    def _pairs(self, new: list[Mark], known: list[Mark], alike: NDArray[np.bool_]) -> dict[int, int]:
        """Which known mark is of the same person as each new one, for those that have one.

        Boxes of the same part must nearly coincide. Otherwise one mark's centre must lie in the other.
        """
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        ours, theirs = _boxes(new)[:, None], _boxes(known)[None]
        same = np.where(
            alike, _overlap(ours, theirs) > _SAME_BOX, _holds(ours, theirs) | _holds(theirs, ours)
        )
        distances = cdist([self._head(mark) for mark in new], [self._head(mark) for mark in known])
        rows, columns = linear_sum_assignment(np.where(same, distances, distances.sum() + 1))
        return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if same[row, column]}

    def _is_region(self, mark: Mark) -> bool:
        return mark.ignored if mark.label in self.labels else role_of(mark.label) in ("ignored", "group")

    def _is_body(self, mark: Mark) -> bool:
        return mark.kind == "body" or (
            mark.kind == "box" and self.boxes_are_bodies and not _names_a_head(mark)
        )

    def _size(self, mark: Mark) -> float:
        if self._is_body(mark) or (mark.kind == "point" and not mark.outline):
            return 0.0
        width, height = mark.sides
        if (
            mark.kind == "point"
            and role_of(mark.label) in ("person", "body")
            and height > _BODY_ASPECT * width
        ):
            return 0.0
        return math.sqrt(width * height) * (_HEAD_OVER_FACE if role_of(mark.label) == "face" else 1)

    def _head(self, mark: Mark) -> Sequence[float]:
        if mark.kind == "point":
            return mark.coordinates
        if len(mark.face):
            return np.mean(mark.face, axis=0).tolist()
        top, bottom = np.reshape(mark.corners, (2, 2, 2)).mean(axis=1)
        width, height = mark.sides
        # By width as well, because a box cut off at the waist is short but no narrower.
        down = min(0.25 * width / max(height, 1e-6), 0.3) if self._is_body(mark) else 0.5
        return top + down * (bottom - top)


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(" ".join(name.split())[:60] for name in names[:_NAMES_SHOWN]) + more


def _people_labels(marks: Sequence[Mark], classes: Iterable[str]) -> set[str]:
    if named := {label for label in {*classes, *(mark.label for mark in marks)} if role_of(label) in PARTS}:
        return named
    possible = [mark for mark in marks if role_of(mark.label) in ("unknown", "group")]
    if points := {mark.label for mark in possible if mark.kind == "point"}:
        return points
    boxes = {mark.label for mark in possible}
    if len(set(map(plain, boxes))) > 1:
        raise LabelError(
            f"cannot tell which of the box labels {listing(sorted(map(repr, boxes)))} are people. Name them "
            "'head' or 'person' (for YOLO, in data.yaml or classes.txt)."
        )
    return boxes


def _names_a_head(mark: Mark) -> bool:
    return role_of(mark.label) in ("head", "face")


def _region(mark: Mark) -> Sequence[float]:
    margin = _AROUND_IGNORED_POINT if mark.kind == "point" and not mark.outline else 0
    left, top, right, bottom = bounding_box(mark.corners, "").coordinates
    return left - margin, top - margin, right + margin, bottom + margin


def _boxes(marks: Sequence[Mark]) -> NDArray[np.float32]:
    return np.array([(*mark.coordinates[:2], *mark.coordinates[-2:]) for mark in marks], np.float32)


def _holds(outer: NDArray[np.float32], inner: NDArray[np.float32]) -> NDArray[np.bool_]:
    centre = (inner[..., :2] + inner[..., 2:]) / 2
    return ((outer[..., :2] <= centre) & (centre <= outer[..., 2:])).all(axis=-1)


def _overlap(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared = sides.clip(0).prod(axis=-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) for boxes in (first, second))
    return shared / np.maximum(areas - shared, 1e-6)
