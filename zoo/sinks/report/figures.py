"""From several views to one figure, without counting anybody twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from crowdzoo.errors import CrowdzooError
from crowdzoo.results.zones import Zone
from crowdzoo.sinks.report.views import View, originals_of
from crowdzoo.sinks.report.wording import sentence

_SAMPLES = 100  # a side, to find overlaps
_SLIVER = 0.02  # of the smaller zone: outlines that are drawn to touch overlap a little


@dataclass(frozen=True)
class Part:
    """A zone, in the view that shows the most people in it."""

    zone: Zone
    view: View
    count: int
    range: tuple[int, int] | None
    is_added: bool


@dataclass(frozen=True)
class Figures:
    views: list[View]
    """The fullest first, and duplicates last."""
    duplicates: dict[View, View]
    """Each copy, with the view that it repeats. A copy decides no figure that its original gives."""
    parts: list[Part]

    @classmethod
    def of(cls, views: list[View], separate: Sequence[str] = ()) -> "Figures":
        duplicates = originals_of(views)
        views = sorted(views, key=lambda view: (view in duplicates, -view.count))
        largest: dict[str, Part] = {}
        for view in views:
            given = {own.zone.name for own in duplicates[view].zones} if view in duplicates else set()
            for own in (own for own in view.zones if own.zone.name not in given):
                name, count = own.zone.name, own.count or 0
                if name not in largest or count > largest[name].count:
                    largest[name] = Part(own.zone, view, count, own.range, name in separate)
        if missing := [name for name in separate if name not in largest]:
            raise CrowdzooError(f"No photo of the zone {missing[0]!r} could be counted, so there is no total")
        figures = cls(views, duplicates, list(largest.values()))
        for first, second in combinations(figures.added, 2):
            figures._refuse_overlap(first, second)
        return figures

    @property
    def largest(self) -> View:
        return self.views[0]

    @property
    def added(self) -> list[Part]:
        return [part for part in self.parts if part.is_added]

    @property
    def count(self) -> int:
        return sum(part.count for part in self.added) if self.added else self.largest.count

    @property
    def range(self) -> tuple[int, int] | None:
        """The ends are added as they are, since a model errs the same way on every view of one crowd."""
        ranges = [part.range for part in self.added] or [self.largest.range]
        known = [likely for likely in ranges if likely]
        if len(known) < len(ranges):
            return None
        return sum(low for low, _ in known), sum(high for _, high in known)

    @property
    def sentence(self) -> str:
        where = ""
        if len(self.added) > 1:
            where = f" in {len(self.added)} separate zones"
        elif self.added:
            where = f" in {self.added[0].zone.name}"
        elif len(self.views) - len(self.duplicates) > 1 and self.count:
            where = " in the largest single view"
        return sentence(self.count, self.range, where)

    def _refuse_overlap(self, first: Part, second: Part) -> None:
        """Only within one picture can the declaration be checked."""
        pictures: dict[View, list[Zone]] = {}
        for view in self.views:
            pictures.setdefault(self.duplicates.get(view, view), []).extend(own.zone for own in view.zones)
        for view, zones in pictures.items():
            ours, theirs = ([z for z in zones if z.name == part.zone.name] for part in (first, second))
            if any(_overlap(one, other) for one in set(ours) for other in set(theirs)):
                copies = " and its duplicate" * (view in self.duplicates.values())
                raise CrowdzooError(
                    f"The zones {first.zone.name!r} and {second.zone.name!r} overlap in {view.name}{copies}, "
                    "so adding them would count people twice"
                )


def _overlap(first: Zone, second: Zone) -> bool:
    """Sampled over the smaller one, which may be a speck inside the other."""
    corners = min((np.array(zone.polygon) for zone in (first, second)), key=lambda xy: np.ptp(xy, 0).prod())
    low, high = corners.min(axis=0), corners.max(axis=0)
    grid = low + (np.indices((_SAMPLES, _SAMPLES)).reshape(2, -1).T + 0.5) / _SAMPLES * (high - low)
    ours, theirs = first.contains(grid), second.contains(grid)
    return bool((ours & theirs).sum() > _SLIVER * min(ours.sum(), theirs.sum()))
