"""The shapes of a report's charts, as SVG paths. Each step is drawn flat, and a gap is left open."""

import math
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from crowdzoo.sinks.venue.figures import Figures, Series

WIDTH, HEIGHT = 1000, 100
_MOST_TICKS = 7
_TICK_SECONDS = (5, 15, 30, 60, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)
_DAY = 86_400


class Chart(NamedTuple):
    top: int
    paths: dict[str, str]
    """By the class that styles it."""


def count_chart(figures: Figures, series: Series) -> Chart:
    edges = _across(figures, figures.edges)
    levels = [one.limit or one.warning or 0 for one in series.limits]
    top = _round_top(max(series.peak or 0, *levels, 1))
    changes = _across(figures, np.array([*(one.since for one in series.limits), figures.end]))
    paths = _gaps(figures, series) | {
        "maximum": _steps(edges, series.maximum / top, filled=True),
        "mean": _steps(edges, series.mean / top),
    }
    for level in ("warning", "limit"):
        paths[level] = _steps(changes, np.array([getattr(one, level) for one in series.limits], float) / top)
    return Chart(top, paths)


def line_chart(figures: Figures, crossings: np.ndarray, camera: Series) -> Chart:
    """Running totals."""
    edges, totals = _across(figures, figures.edges), crossings.cumsum(axis=1)
    top = _round_top(max(totals.max(), 1))
    entered, exited = np.where(camera.seconds > 0, totals / top, np.nan)
    return Chart(top, _gaps(figures, camera) | {"mean": _steps(edges, entered), "out": _steps(edges, exited)})


def time_ticks(figures: Figures, zone: ZoneInfo) -> list[tuple[float, str]]:
    """Each as a percentage of the width, at a round time of the site's clocks."""
    span = figures.end - figures.start
    apart = next((one for one in _TICK_SECONDS if span / one <= _MOST_TICKS), 0)
    apart = apart or _DAY * math.ceil(span / _DAY / _MOST_TICKS)
    first = datetime.fromtimestamp(figures.start, zone)
    midnight = first.replace(hour=0, minute=0, second=0, fold=0)
    skipped, ticks = int((first - midnight).total_seconds() // apart), []
    for number in range(skipped, skipped + _MOST_TICKS + 3):
        tick = midnight + timedelta(seconds=number * apart)
        if 0 <= (place := 100 * (tick.timestamp() - figures.start) / span) <= 100:
            form = "%d %b" if tick.time() == midnight.time() else "%H:%M" if apart >= 60 else "%H:%M:%S"
            ticks.append((round(place, 2), tick.strftime(form)))
    return ticks


def _gaps(figures: Figures, series: Series) -> dict[str, str]:
    edges, share = _across(figures, figures.edges), series.seconds / np.diff(figures.edges)
    kinds = {"gap": share == 0, "partial": (share > 0) & (share < 0.9)}
    return {name: _steps(edges, np.where(where, 1, np.nan), filled=True) for name, where in kinds.items()}


def _across(figures: Figures, times: np.ndarray) -> list[float]:
    return (WIDTH * (times - figures.start) / (figures.end - figures.start)).round(1).tolist()


def _steps(edges: list[float], shares: np.ndarray, *, filled: bool = False) -> str:
    heights = np.nan_to_num((HEIGHT * (1 - shares)).round(1), nan=-1)
    changes = np.flatnonzero(np.diff(heights, prepend=-2, append=-2)).tolist()
    path, is_open, close = [], False, f"V{HEIGHT}Z" if filled else ""
    for first, after in pairwise(changes):
        if (height := heights[first].item()) < 0:
            path.append(close * is_open)
        elif is_open:
            path.append(f"V{height:g}H{edges[after]:g}")
        else:
            path.append(f"M{edges[first]:g} {f'{HEIGHT}V' * filled}{height:g}H{edges[after]:g}")
        is_open = height >= 0
    return "".join(path) + close * is_open


def _round_top(highest: float) -> int:
    unit = max(2, 10 ** math.floor(math.log10(highest)) // 5)
    return unit * math.ceil(1.05 * highest / unit)
