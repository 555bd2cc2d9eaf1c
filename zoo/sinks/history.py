"""Counts over time, in bounded memory, and their plot."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from crowdzoo.inputs.saved import MARK
from crowdzoo.results.result import Outage, Result

_MOST_ROWS = 4000


class Row(NamedTuple):
    """In an outage, the counts are not numbers."""

    time: float
    smoothed: float
    lowest: float
    highest: float


class CountHistory:
    """Once it is full, neighbours merge in pairs. Each row keeps its lowest and highest raw count."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._per_row = self._in_last = 1

    def add(self, item: Result | Outage) -> None:
        if isinstance(item, Outage):
            row = Row(item.time, math.nan, math.nan, math.nan)
        else:
            row = Row(item.time or 0, item.smoothed_count or 0, item.count, item.count)
        if self._in_last < self._per_row:
            self.rows[-1], self._in_last = _merged(self.rows[-1], row), self._in_last + 1
            return
        if len(self.rows) == _MOST_ROWS:
            self.rows, self._per_row = list(map(_merged, self.rows[::2], self.rows[1::2])), 2 * self._per_row
        self.rows.append(row)
        self._in_last = 1

    def plot(self, file: Path, title: str) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        times, smoothed, lowest, highest = np.array(self.rows).T
        unit, seconds = (
            ("Hours", 3600) if times[-1] > 7200 else ("Minutes", 60) if times[-1] > 180 else ("Seconds", 1)
        )
        figure = Figure(figsize=(9, 3.6), dpi=130, layout="constrained")
        axes = figure.subplots()
        axes.fill_between(times / seconds, lowest, highest, color="#ffc2ce", linewidth=1, label="Raw")
        axes.plot(times / seconds, smoothed, color="#e11d48", label="Smoothed")
        axes.set(xlabel=unit, ylabel="People", ylim=(0, None))
        axes.set_title(title.encode("ascii", "replace").decode(), loc="left", parse_math=False)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, ncols=2, loc="lower right")
        figure.savefig(file, metadata={"Comment": MARK})


def _merged(first: Row, second: Row) -> Row:
    lowest, highest = np.minimum(first.lowest, second.lowest), np.maximum(first.highest, second.highest)
    return Row(first.time, (first.smoothed + second.smoothed) / 2, float(lowest), float(highest))
