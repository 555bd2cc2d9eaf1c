"""A report's CSV: a row for each place and step. What was not counted is empty."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from crowdzoo.results.venue.site import Key
from crowdzoo.sinks.spreadsheet import csv_line
from crowdzoo.sinks.venue.figures import Figures, Series

HEADER = b"kind,source,zone,start,seconds,seconds_counted,mean,maximum,limit,warning,seconds_over,in,out\r\n"


def table_of(figures: Figures, zone: ZoneInfo) -> bytes:
    edges = figures.edges
    steps = [[datetime.fromtimestamp(one, zone).isoformat() for one in edges[:-1]], _cells(np.diff(edges))]
    nothing, lines = [""] * (len(edges) - 1), [HEADER]
    for series in figures.places:
        limit, warning, density = _in_force(series, edges[1:])
        is_judged = (series.seconds > 0) & ~(np.isnan(limit) & np.isnan(density))
        over = np.where(is_judged, series.seconds_over, np.nan)
        columns = map(_cells, (series.seconds, series.mean, series.maximum, limit, warning, over))
        lines += _rows(series.kind, series.key, [*steps, *columns, nothing, nothing])
    for key, crossings in figures.lines.items():
        seconds = figures.camera(key.source).seconds
        people = map(_cells, np.where((seconds > 0) | crossings.any(axis=0), crossings, np.nan))
        lines += _rows("line", key, [*steps, _cells(seconds), *[nothing] * 5, *people])
    return b"".join(lines)


def _in_force(series: Series, ends: np.ndarray) -> np.ndarray:
    """The limit, warning and density limit at the end of each step."""
    levels = np.array([(None, None, None), *(one[1:] for one in series.limits)], float)
    return levels[np.searchsorted([one.since for one in series.limits], ends)].T


def _rows(kind: str, key: Key, columns: list[list[str]]) -> Iterator[bytes]:
    names = csv_line([kind, *key]).removesuffix(b"\r\n")
    return (names + f",{','.join(cells)}\r\n".encode() for cells in zip(*columns, strict=True))


def _cells(values: np.ndarray) -> list[str]:
    return [f"{value:.8g}" if value == value else "" for value in values.round(1).tolist()]
