"""Each place's count now, and the events of its limit and its warning level."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from crowdzoo.results.events import Event, alert_text
from crowdzoo.results.result import Outage, Result
from crowdzoo.results.venue.site import Key, Place

_RISE_SECONDS, _FALL_SECONDS, _FALL_SHARE = 1.0, 3.0, 0.9  # as for a zone's alert
_BRIDGED_SECONDS = 0.5
_LEVELS = {"warning": ("warning", "eased"), "limit": ("raised", "cleared")}


@dataclass
class Reading:
    place: Place
    count: float | None = None
    """Smoothed. None in an outage, and for a total with a part in one."""
    raw: int = 0
    """The last count before smoothing."""
    at_least: float | None = None
    """With no count: what a blurred or moved camera still shows, or the sum of a total's other parts."""
    alive: float = -math.inf
    """The last time, in Unix seconds, at which its pictures are known to have been true."""
    crossed: dict[str, float] = field(default_factory=dict)
    """By level: since when the count has been on the other side of it."""
    waited: dict[str, float] = field(default_factory=dict)
    """By level: for how long it had been when an outage began."""


class Limits:
    """`standing` has the (source, zone, level) of each incident. Zones' own limits are the tracker's."""

    def __init__(self, places: Iterable[Place], standing: Container[object]) -> None:
        self.readings = {place.key: Reading(place) for place in places}
        self._standing = standing

    def follow(
        self, item: Result | Outage, clock: datetime, *, is_trusted: bool
    ) -> tuple[list[Reading], list[Event]]:
        """The readings that this item renews, and the levels that they have passed."""
        counts: dict[str | None, tuple[float | None, int | None]] = {}
        alive = -math.inf
        if isinstance(item, Result):
            counts = {own.zone.name: (own.smoothed_count, own.count) for own in item.zones or ()}
            counts[None] = item.smoothed_count, item.count
            alive = clock.timestamp() - (item.time or 0) + getattr(item.picture, "alive", item.time or 0)
        renewed = []
        for key, reading in self.readings.items():  # totals come last
            if key.source == item.source:
                count, raw = counts.get(key.zone, (None, None))
                reading.count, reading.at_least = (count, None) if is_trusted else (None, count)
                reading.raw, reading.alive = raw or 0, alive
                renewed.append(reading)
            elif any(part.source == item.source for part in reading.place.parts):
                self._add_up(reading)
                renewed.append(reading)
        events = [self._judge(reading, level, clock) for reading in renewed for level in _LEVELS]
        return renewed, list(filter(None, events))

    def _add_up(self, total: Reading) -> None:
        parts = [self.readings[key] for key in total.place.parts]
        known = [part.count for part in parts if part.count is not None]
        is_whole = len(known) == len(parts)
        known += [part.at_least for part in parts if part.at_least is not None]
        total.count = round(sum(known), 2) if is_whole else None
        total.at_least = round(sum(known), 2) if known and not is_whole else None
        total.raw, total.alive = sum(part.raw for part in parts), min(part.alive for part in parts)

    def _judge(self, reading: Reading, level: str, clock: datetime) -> Event | None:
        place, now = reading.place, clock.timestamp()
        threshold, stands = getattr(place, level), (*place.key, level) in self._standing
        # A part of a total can show that it is over, but never that it is under.
        known = reading.at_least if reading.count is None and not stands else reading.count
        if threshold is None or (level == "limit" and place.kind == "zone"):
            return None
        if known is None:  # an outage counts for little of the wait, but does not restart it
            if level in reading.crossed:
                reading.waited.setdefault(level, now - reading.crossed[level])
            return None
        if (waited := reading.waited.pop(level, None)) is not None:
            reading.crossed[level] = max(reading.crossed[level], now - waited - _BRIDGED_SECONDS)
        if (round(known) > threshold * (_FALL_SHARE if stands else 1)) == stands:
            reading.crossed.pop(level, None)
            return None
        since = reading.crossed.setdefault(level, now)
        if now - since < (_FALL_SECONDS if stands else _RISE_SECONDS):
            return None
        # It may yet prove frozen, blurred or moved, or the crowd may just have come back into sight.
        if stands and (reading.alive < since + _BRIDGED_SECONDS or reading.raw > threshold):
            return None
        del reading.crossed[level]
        return _event(_LEVELS[level][stands], place.key, reading, clock)


def _event(event: str, key: Key, reading: Reading, clock: datetime) -> Event:
    figures = {"count": None if reading.count is None else round(reading.count), "limit": reading.place.limit}
    if reading.at_least is not None:
        figures["at_least"] = round(reading.at_least)
    if event in _LEVELS["warning"]:
        figures["warning"] = reading.place.warning
    return Event(event, alert_text(event, *key, figures), *key, clock, figures)
