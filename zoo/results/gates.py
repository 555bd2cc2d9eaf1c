"""Count the people who cross one source's lines."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from functools import cache, partial
from statistics import median

import numpy as np
from numpy.typing import NDArray

from crowdzoo.results.counts import LineCount
from crowdzoo.results.flow import Flow
from crowdzoo.results.matching import Places
from crowdzoo.results.result import Result
from crowdzoo.results.shapes import Line
from crowdzoo.results.tracks import Heads, Tracks

WANTED_RATE, LEAST_RATE = 10.0, 4.0
"""Counts a second, for a source with lines."""

_DEAD_BAND = 0.5  # head diameters, on each side
_LONGEST_STEP = 2.0  # seconds
_RATE_FRAMES = 5

# One track and one line. Its place is in the line's own terms: 0 and 1 are the ends, and +i is its right.
_PASSAGE = np.dtype([("place", complex), ("side", np.int8), ("is_through", bool), ("owed", np.int8)])


class Gates:
    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = lines
        self._totals = np.zeros((len(lines), 2))
        self._steps: deque[float] = deque(maxlen=_RATE_FRAMES)
        self._has_warned = False
        self.drop_tracks()

    def drop_tracks(self) -> None:
        self._tracks, self._passages = Tracks(), np.zeros((0, len(self._lines)), _PASSAGE)
        self._flows: list[Flow] = []
        self._time: float | None = None
        self._size, self._scale = (0, 0), 0.0

    def totals(self) -> tuple[LineCount, ...]:
        whole = self._totals.round().astype(int).tolist()
        return tuple(LineCount(line, *both) for line, both in zip(self._lines, whole, strict=True))

    def follow(self, result: Result) -> tuple[LineCount, ...]:
        if result.time is None or not self._lines:
            return tuple(LineCount(line, None, None) for line in self._lines)
        seconds = math.inf if self._time is None else result.time - self._time
        if seconds == 0:
            return self.totals()
        if 0 < seconds < math.inf:
            self._check_rate(seconds, result.source)
        if not 0 < seconds <= _LONGEST_STEP or self._size != (result.width, result.height):
            self.drop_tracks()
            seconds = 0
        self._time, self._size = result.time, (result.width, result.height)
        ends = np.array([line.polygon for line in self._lines]) * self._size @ np.array([1, 1j])
        heads = Heads.of(result)
        self._count_packed(result, heads, ends, result.time)
        self._count_tracked(self._tracks.follow(heads, seconds), ends)
        return self.totals()

    def _count_packed(self, result: Result, heads: Heads, ends: Places, time: float) -> None:
        scale = min(result.scale, 1)
        if scale != self._scale:
            self._scale, self._flows = scale, [Flow(*pair) for pair in ends * scale]
        pixels = cache(partial(result.picture.pixels, scale))
        self._totals += [
            flow.follow(heads.places * scale, heads.gaps * scale, pixels, time) for flow in self._flows
        ]

    def _count_tracked(self, kept: NDArray[np.bool_], ends: Places) -> None:
        """A track changes sides once it is clear of the dead band. That counts if it went between the ends."""
        tracks, (start, end) = self._tracks.table[:, None], ends.T
        places = (tracks["place"] - start) / (end - start)
        new = np.zeros(places[kept.sum() :].shape, _PASSAGE)
        new["place"] = places[kept.sum() :]
        new["side"] = np.where(new["place"].imag > 0, 1, -1)
        self._passages = passages = np.concatenate([self._passages[kept], new])
        places = np.where(tracks["misses"] == 0, places, passages["place"])  # a guess crosses no line
        for own, now, flow in zip(passages.T, places.T, self._flows, strict=True):
            crossed = (own["place"].imag > 0) != (now.imag > 0)
            before, after = own["place"][crossed], now[crossed]
            along = before.real + (after - before).real * before.imag / (before - after).imag
            own["is_through"][crossed] = (along >= 0) & (along < 1) & ~flow.covers(along)
        passages["place"] = places
        arrived = -passages["side"] * places.imag * np.abs(end - start) > _DEAD_BAND * tracks["size"]
        passages["side"][arrived] *= -1
        passages["owed"] += passages["side"] * (arrived & passages["is_through"])
        due = passages["owed"] * self._tracks.are_people[:, None]
        passages["owed"] -= due
        self._totals += np.column_stack([due.clip(min=0).sum(axis=0), -due.clip(max=0).sum(axis=0)])

    def _check_rate(self, seconds: float, source: str) -> None:
        self._steps.append(seconds)
        rate = 1 / median(self._steps)
        if len(self._steps) == _RATE_FRAMES and round(rate, 1) < LEAST_RATE and not self._has_warned:
            self._has_warned = True
            logging.getLogger(__name__).warning(
                "%s is counted %.2g times a second, so its lines will miss people. They need %g, and are best "
                "at %g. Count more of its frames, or use a faster model or device.",
                source,
                rate,
                LEAST_RATE,
                WANTED_RATE,
            )
