"""Write a site's history. What a full disk refuses waits in memory, and never stops the watch."""

import json
import logging
import sqlite3
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import astuple
from datetime import UTC, datetime
from typing import Any

import numpy as np

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.video.view import SIDE, View
from crowdzoo.results.events import Event, Incident
from crowdzoo.results.venue.site import Key, Site
from crowdzoo.sinks.venue.database import open_database
from crowdzoo.sinks.venue.intervals import Intervals

_MOST_WAITING = 200_000
_PRUNE_SECONDS, _DAY = 3600, 86_400
_ADD_COUNTS = """INSERT INTO counts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    mean = (mean * seconds + excluded.mean * excluded.seconds) / (seconds + excluded.seconds),
    seconds = seconds + excluded.seconds, maximum = max(maximum, excluded.maximum),
    seconds_over = seconds_over + excluded.seconds_over"""
_ADD_CROSSINGS = """INSERT INTO crossings VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    entered = entered + excluded.entered, exited = exited + excluded.exited"""
_KEEP_INCIDENT = """INSERT INTO incidents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    text = excluded.text, ended = excluded.ended, peak = excluded.peak,
    acknowledged = excluded.acknowledged, acknowledged_by = excluded.acknowledged_by"""
_log = logging.getLogger(__name__)


class Store:
    """For one thread at a time. Nothing is on disk until `flush`."""

    def __init__(self, site: Site) -> None:
        self.failure: str | None = None
        self._site, self._settings = site, site.settings.history
        self._intervals = Intervals(self._settings.interval)
        self._waiting: deque[tuple[str, tuple[Any, ...]]] = deque(maxlen=_MOST_WAITING)
        self._pruned = 0.0
        with ExitStack() as opened:
            if self._settings.enabled:
                _claim(site, opened)
            self._database = open_database(
                site.history_file if self._settings.enabled else None, writing=True
            )
            opened.callback(self._database.close)
            try:
                self.begin_run()
            except sqlite3.Error as error:
                raise CrowdzooError(f"Cannot write the history {site.history_file}: {error}") from error
            self.close = opened.pop_all().close

    def add_count(self, key: Key, clock: float, count: float | None, is_over: bool, longest: float) -> None:
        self._intervals.add(self._places[key], clock, count, is_over, longest)

    def add_crossings(self, line: Key, clock: float, entered: int, exited: int) -> None:
        self._later(_ADD_CROSSINGS, self._lines[line], self._intervals.start_of(clock), entered, exited)

    def add_event(self, event: Event) -> None:
        assert event.clock
        row = event.id, event.clock.timestamp(), json.dumps(event.to_dict())
        self._later("INSERT INTO events (id, time, json) VALUES (?, ?, ?)", *row)

    def keep_incident(self, incident: Incident) -> None:
        self._later(
            _KEEP_INCIDENT, *(v.timestamp() if isinstance(v, datetime) else v for v in astuple(incident))
        )

    def keep_picture(self, incident: Incident, jpeg: bytes) -> None:
        if not self.failure:
            self._later("INSERT INTO pictures VALUES (?, ?)", incident.id, jpeg)

    def keep_view(self, camera: str, view: View | None) -> None:
        self._later("DELETE FROM views WHERE camera = ?", camera)
        if view:
            row = camera, view.sketch.tobytes(), view.sharpness, view.aspect, view.people
            self._later("INSERT INTO views VALUES (?, ?, ?, ?, ?)", *row)

    def note_delivery(self, receiver: str, event: Event) -> None:
        self._later("REPLACE INTO deliveries SELECT ?, number FROM events WHERE id = ?", receiver, event.id)

    def flush(self) -> None:
        gathered, now, earlier = self._intervals.gathered, time.time(), self.failure
        counts = [
            (*key, one.seconds, one.person_seconds / one.seconds, one.maximum, one.seconds_over)
            for key, one in gathered.items()
        ]
        try:
            with self._database as database:
                if now - self._pruned > _PRUNE_SECONDS:
                    self._prune(now - _DAY * (self._settings.keep_days if self._settings.enabled else 1))
                database.execute("UPDATE runs SET ended = max(ended, ?) WHERE id = ?", (now, self._run))
                database.executemany(_ADD_COUNTS, counts)
                for statement, values in self._waiting:
                    database.execute(statement, values)
        except sqlite3.Error as error:
            self.failure = f"The history cannot be written: {error}"
            for key in list(gathered)[:-_MOST_WAITING]:
                del gathered[key]
        else:
            self.failure, self._pruned = None, now if now - self._pruned > _PRUNE_SECONDS else self._pruned
            gathered.clear()
            self._waiting.clear()
        if self.failure != earlier:
            _log.warning(
                f"{self.failure}. Counting goes on." if self.failure else "Writing the history again."
            )

    def standing(self) -> list[Incident]:
        return list(map(read_incident, self._database.execute("SELECT * FROM incidents WHERE ended IS NULL")))

    def view(self, camera: str) -> View | None:
        row = self._database.execute("SELECT * FROM views WHERE camera = ?", (camera,)).fetchone()
        return row and View(np.frombuffer(row[1], np.int8).reshape(SIDE, SIDE), *row[2:])

    def undelivered(self, receiver: str) -> list[Event]:
        """What an earlier run did not get through. A new receiver is told nothing of the past."""
        self._later(
            "INSERT OR IGNORE INTO deliveries SELECT ?, coalesce(max(number), 0) FROM events", receiver
        )
        query = "SELECT json FROM events, deliveries WHERE receiver = ? AND number > last_event AND time > ?"
        rows = self._database.execute(f"{query} ORDER BY number", (receiver, time.time() - _DAY))
        return [Event.from_dict(json.loads(text)) for (text,) in rows]

    def crossed(self, line: Key, since: float) -> list[int]:
        query = "SELECT total(entered), total(exited) FROM crossings WHERE place = ? AND start >= ?"
        return list(map(int, self._database.execute(query, (self._lines[line], since)).fetchone()))

    def _later(self, statement: str, *values: Any) -> None:
        self._waiting.append((statement, values))

    def begin_run(self) -> None:
        site, now = self._site, time.time()
        with self._database as database:
            (self.last_seen,) = database.execute("SELECT max(ended) FROM runs").fetchone()
            run = (now, now, self._settings.interval)
            self._run = database.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", run).lastrowid
            self._places = {key: self._number(place.kind, key) for key, place in site.places.items()}
            lines = (Key(camera, line) for camera in site.zones for line in site.lines(camera))
            self._lines = {key: self._number("line", key) for key in lines}
            rows: list[Any] = [
                (self._run, self._places[key], place.limit, place.warning, place.density_limit)
                for key, place in site.places.items()
            ]
            rows += [(self._run, number, None, None, None) for number in self._lines.values()]
            database.executemany("INSERT INTO limits VALUES (?, ?, ?, ?, ?)", rows)

    def _number(self, kind: str, key: Key) -> int:
        query = "INSERT INTO places VALUES (NULL, ?, ?, ?) ON CONFLICT DO UPDATE SET kind = kind RETURNING id"
        return self._database.execute(query, (kind, key.source, key.zone or "")).fetchall()[0][0]

    def _prune(self, oldest: float) -> None:
        for statement in (
            "DELETE FROM counts WHERE place IN (SELECT id FROM places) AND start < ?",
            "DELETE FROM crossings WHERE place IN (SELECT id FROM places) AND start < ?",
            "DELETE FROM events WHERE time < ?",
            "DELETE FROM pictures WHERE incident IN (SELECT id FROM incidents WHERE began < ?)",
            "DELETE FROM incidents WHERE ended < ?",
            "UPDATE runs SET began = ?1 WHERE began < ?1",
        ):
            self._database.execute(statement, (oldest,))
        self._database.execute("DELETE FROM runs WHERE ended < ? AND id != ?", (oldest, self._run))


def read_incident(row: tuple[Any, ...]) -> Incident:
    values = list(row)
    for column in (5, 6, 8):  # began, ended and acknowledged
        values[column] = values[column] and datetime.fromtimestamp(values[column], UTC)
    return Incident(*values)


def _claim(site: Site, opened: ExitStack) -> None:
    """Two writers would count everyone twice. The system lets go of the lock however its holder ends."""
    from filelock import FileLock, Timeout

    site.history_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        opened.enter_context(FileLock(f"{site.history_file}.lock", timeout=0, thread_local=False))
    except Timeout:
        raise CrowdzooError(f"Another crowdzoo is writing the history {site.history_file}") from None
