"""A few busy frames that differ from each other, chosen while a video goes by."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdzoo.results.result import Result

_SPARES = 3  # candidates held for each frame wanted, since a later frame may make one redundant
_CELLS = 24
_FEW = 3  # people: one more in an empty scene is not a whole new layout
_OTHER_LIGHT = 128  # grey levels
_SAME_MOMENT = 3.0  # seconds
_SAME = 0.02


@dataclass(frozen=True)
class _Look:
    count: int
    time: float
    layout: NDArray[np.float64]
    shades: NDArray[np.float32]

    @classmethod
    def of(cls, result: Result) -> "_Look":
        x, y = result.points.T
        layout = np.histogram2d(y, x, _CELLS, [(0, result.height), (0, result.width)])[0]
        seen = Image.fromarray(result.picture.pixels(result.scale))
        shades = seen.resize((_CELLS, _CELLS), Image.Resampling.BOX).convert("L")
        return cls(result.count, result.time or 0, layout, np.asarray(shades, np.float32))

    def difference(self, other: "_Look") -> float:
        """About 1 if everybody stands elsewhere, seconds later."""
        moved = np.abs(self.layout - other.layout).sum() / (self.count + other.count + _FEW)
        light = np.abs(self.shades - other.shades).mean() / _OTHER_LIGHT
        return float(moved + light) * min(1, abs(self.time - other.time) / _SAME_MOMENT) ** 0.5


class FrameChoice[Kept]:
    """A frame is worth its count, times how much it differs from the most alike of the busier ones.

    `keep` makes what is held of a candidate. At most three times `wanted` are held, however long the video.
    """

    def __init__(self, wanted: int, keep: Callable[[Result], Kept]) -> None:
        self._wanted, self._keep = wanted, keep
        self._held: list[tuple[_Look, Kept]] = []  # the busiest first
        self._differences = np.empty((0, 0))

    def offer(self, result: Result) -> None:
        look = _Look.of(result)
        place = sum(other.count >= look.count for other, _ in self._held)
        row = [look.difference(other) for other, _ in self._held]
        if min(row[:place], default=1) < _SAME:
            return
        differences = np.insert(self._differences, place, row, axis=0)
        differences = np.insert(differences, place, np.insert(row, place, 0), axis=1)
        counts = [other.count for other, _ in self._held]
        counts.insert(place, look.count)
        kept = _best(counts, differences, _SPARES * self._wanted)
        if place in kept:
            self._held.insert(place, (look, self._keep(result)))
            self._held, self._differences = [self._held[n] for n in kept], differences[np.ix_(kept, kept)]

    def chosen(self) -> list[Kept]:
        """In the video's order. There are fewer than wanted if too few frames differ."""
        best = _best([look.count for look, _ in self._held], self._differences, self._wanted)
        return [kept for _, kept in sorted((self._held[n] for n in best), key=lambda held: held[0].time)]


def _best(counts: list[int], differences: NDArray[np.float64], wanted: int) -> list[int]:
    """The places of those left when the least worthy go, one by one. `counts` must not rise."""
    places = list(range(len(counts)))
    while places:
        to_busier = np.where(
            np.tri(len(places), k=-1, dtype=bool), differences[np.ix_(places, places)], np.inf
        )
        novelty = to_busier.min(axis=1)
        if novelty.min() < _SAME:
            del places[novelty.argmin()]
        elif len(places) > wanted:
            del places[(novelty * (np.take(counts, places) + 1)).argmin()]
        else:
            break
    return places
