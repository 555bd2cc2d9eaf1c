"""Read a period of a site's history. It may be written meanwhile."""

import math
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crowdzoo.errors import CrowdzooError
from crowdzoo.results.events import Incident
from crowdzoo.results.venue.site import Key, Site
from crowdzoo.sinks.venue.database import open_database
from crowdzoo.sinks.venue.store import read_incident

_STEPS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 900, 1800, 3600, 21_600, 86_400, 604_800)
_MOST_STEPS, _MOST_PICTURES = 1500, 60
_SHORTEST_DOWNTIME = 3  # seconds; a running server's last mark is about one old
# Beside max(), SQLite takes `start` from the row that has the maximum.
_COUNTS = """SELECT (start - ?1) / ?3, sum(seconds), sum(mean * seconds),
    max(maximum), sum(seconds_over), start
    FROM counts WHERE place = ?4 AND start >= ?1 AND start < ?2 GROUP BY 1"""
_CROSSINGS = """SELECT (start - ?1) / ?3, sum(entered), sum(exited)
    FROM crossings WHERE place = ?4 AND start >= ?1 AND start < ?2 GROUP BY 1"""


class InForce(NamedTuple):
    since: float
    limit: int | None
    warning: int | None
    density_limit: float | None


@dataclass
class Series:
    """One place, with a value for each step. Where `seconds` is 0, the counts are not numbers."""

    key: Key
    kind: str
    seconds: NDArray[np.float64]
    mean: NDArray[np.float64]
    maximum: NDArray[np.float64]
    seconds_over: NDArray[np.float64]
    peak_time: float | None
    limits: list[InForce] = field(default_factory=list)

    @property
    def peak(self) -> int | None:
        return round(np.nanmax(self.maximum)) if self.seconds.any() else None

    @property
    def average(self) -> float | None:
        return float(np.nansum(self.mean * self.seconds) / self.seconds.sum()) if self.seconds.any() else None

    @property
    def minutes_over(self) -> float | None:
        has_limit = any(one.limit is not None or one.density_limit for one in self.limits)
        return float(self.seconds_over.sum() / 60) if has_limit and self.seconds.any() else None


@dataclass
class Figures:
    start: int
    end: float
    step: int
    places: list[Series] = field(default_factory=list)
    lines: dict[Key, NDArray[np.float64]] = field(default_factory=dict)
    """(2, steps): people in and out."""
    incidents: list[Incident] = field(default_factory=list)
    pictures: dict[str, bytes] = field(default_factory=dict)
    downtime: list[tuple[float, float]] = field(default_factory=list)

    @property
    def edges(self) -> NDArray[np.float64]:
        """Each step's start, and the end."""
        return np.append(np.arange(self.start, self.end, self.step, dtype=float), self.end)

    def coverage(self, series: Series) -> float:
        return float(series.seconds.sum() / (self.end - self.start))

    def alert_minutes(self, key: Key) -> float:
        """An alert stands through outages, when nothing is known of the time over the limit."""
        own = (one for one in self.incidents if one.event == "raised" and (one.source, one.zone) == key)
        spans = ((one.began.timestamp(), one.ended.timestamp() if one.ended else self.end) for one in own)
        return sum(min(until, self.end) - max(since, self.start) for since, until in spans) / 60

    def camera(self, name: str) -> Series:
        return next(one for one in self.places if one.kind == "camera" and one.key.source == name)


def read_figures(site: Site, since: float, until: float, now: float) -> Figures:
    """The period is widened to whole intervals of the history."""
    if not site.settings.history.enabled or not site.history_file.exists():
        cause = "Run crowdzoo serve --config first" if site.settings.history.enabled else "It is turned off"
        raise CrowdzooError(f"There is no history at {site.history_file}. {cause}.")
    try:
        with closing(open_database(site.history_file, writing=False)) as database:
            database.execute("BEGIN")  # one moment's view of it
            return _read(database, site, since, until, now)
    except sqlite3.Error as error:
        raise CrowdzooError(f"Cannot read the history {site.history_file}: {error}") from error


def _read(database: sqlite3.Connection, site: Site, since: float, until: float, now: float) -> Figures:
    query = "SELECT began, ended, interval FROM runs WHERE began < ? AND ended > ? ORDER BY began"
    runs = database.execute(query, (until + 60, since - 60)).fetchall()
    interval = math.lcm(*(run[2] for run in runs)) if runs else site.settings.history.interval
    start, end = int(since // interval) * interval, min(now, math.ceil(until / interval) * interval)
    step = next(one for one in _STEPS if one % interval == 0 and (end - start) / one <= _MOST_STEPS)
    figures = Figures(start, end, step, downtime=_downtime(runs, start, end))
    limits, steps = _limits(database, start, end), len(figures.edges) - 1
    stored = {
        (kind, Key(source, zone or None)): number
        for number, kind, source, zone in database.execute("SELECT * FROM places")
    }
    listed = [(place.kind, key) for key, place in site.places.items()]
    for kind, key in dict.fromkeys([*listed, *(one for one, number in stored.items() if number in limits)]):
        number = stored.get((kind, key), -1)
        rows = database.execute(
            _CROSSINGS if kind == "line" else _COUNTS, (start, end, step, number)
        ).fetchall()
        table = np.zeros((steps, 2 if kind == "line" else 5))
        if rows:
            found = np.array(rows, float)
            table[found[:, 0].astype(int)] = found[:, 1:]
        if kind == "line":
            figures.lines[key] = table.T
        else:
            figures.places.append(_series(key, kind, table, np.diff(figures.edges), limits.get(number, [])))
    during = "began < ? AND (ended IS NULL OR ended > ?) ORDER BY began"
    incidents = database.execute(f"SELECT * FROM incidents WHERE {during}", (end, start))
    figures.incidents = list(map(read_incident, incidents))
    query = f"SELECT id, jpeg FROM pictures JOIN incidents ON id = incident WHERE {during} LIMIT ?"
    figures.pictures = dict(database.execute(query, (end, start, _MOST_PICTURES)))
    return figures


def _series(key: Key, kind: str, table: np.ndarray, lengths: np.ndarray, limits: list[InForce]) -> Series:
    seconds, person_seconds, maximum, over, times = table.T
    known = np.where(seconds > 0, seconds, np.nan)
    peak_time = float(times[np.where(seconds > 0, maximum, -1).argmax()]) if seconds.any() else None
    # A clock that was set back has counted some seconds twice.
    seconds, over = np.minimum(seconds, lengths), np.minimum(over, lengths)
    return Series(key, kind, seconds, person_seconds / known, maximum + 0 * known, over, peak_time, limits)


def _limits(database: sqlite3.Connection, start: float, end: float) -> dict[int, list[InForce]]:
    """By place, each change."""
    query = """SELECT place, max(began, ?1), "limit", warning, density_limit FROM limits JOIN runs ON run = id
        WHERE ended >= ?1 AND began < ?2 ORDER BY began"""
    changes: dict[int, list[InForce]] = {}
    for place, *row in database.execute(query, (start, end)):
        own = changes.setdefault(place, [])
        if not own or own[-1][1:] != tuple(row[1:]):
            own.append(InForce(*row))
    return changes


def _downtime(runs: list[tuple[float, float, int]], start: float, end: float) -> list[tuple[float, float]]:
    gaps, seen = [], start
    for began, ended, _ in [*runs, (end, end, 0)]:
        if min(began, end) - seen >= _SHORTEST_DOWNTIME:
            gaps.append((seen, min(began, end)))
        seen = max(seen, ended)
    return gaps
