"""What builds up over a source's frames: smoothed counts, and alerts that do not flap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from crowdzoo.result import Alert, Outage, Result, ZoneCount
from crowdzoo.zones import Zone, zones_for

_SMOOTHING_SECONDS = 1.0
_RAISE_SECONDS = 1.0
_CLEAR_SECONDS = 3.0
_CLEAR_SHARE = 0.9  # of the limit


@dataclass
class _Level:
    """One count over time."""

    smoothed: float = 0.0
    time: float | None = None
    raised: bool = False
    crossed_at: float | None = None

    def follow(self, count: int, time: float) -> float:
        kept = 0 if self.time is None else math.exp(-max(0, time - self.time) / _SMOOTHING_SECONDS)
        self.smoothed, self.time = kept * self.smoothed + (1 - kept) * count, time
        return round(self.smoothed, 2)

    def flips(self, limit: int, time: float) -> bool:
        """Raise or clear the alert if that is due, and say whether it was."""
        people = round(self.smoothed)
        if not (people <= _CLEAR_SHARE * limit if self.raised else people > limit):
            self.crossed_at = None
            return False
        self.crossed_at = time if self.crossed_at is None else self.crossed_at
        if time - self.crossed_at < (_CLEAR_SECONDS if self.raised else _RAISE_SECONDS):
            return False
        self.raised, self.crossed_at = not self.raised, None
        return True


@dataclass
class _Scene:
    zones: list[Zone]
    levels: dict[str | None, _Level] = field(default_factory=dict)
    """By zone name; None is the whole picture."""

    def interrupt(self) -> None:
        self.levels = {name: _Level(raised=level.raised) for name, level in self.levels.items()}


class Tracker:
    """Adds zones, smoothed counts and alerts to results. A photo stands alone: over its limit is an alert."""

    def __init__(self, zones: Sequence[Zone] = ()) -> None:
        self._zones = zones
        self._scenes: WeakKeyDictionary[Any, _Scene] = WeakKeyDictionary()

    def track(self, result: Result) -> Result:
        if not result.feed and not self._zones:
            return result
        scene, time = self._scene(result), result.time
        shares = result.points.astype(np.float64) / (result.width, result.height)
        counts, alerts = [], []
        for zone in scene.zones:
            count, level = int(zone.contains(shares).sum()), scene.levels.setdefault(zone.name, _Level())
            smoothed = None if time is None else level.follow(count, time)
            if zone.limit is not None:
                if time is None:  # a photo
                    changed = level.raised = count > zone.limit
                else:
                    changed = level.flips(zone.limit, time)
                if changed:
                    people = count if smoothed is None else round(smoothed)
                    alerts.append(
                        Alert(zone.name, "raised" if level.raised else "cleared", people, zone.limit)
                    )
            counts.append(ZoneCount(zone, count, smoothed, level.raised))
        overall = None if time is None else scene.levels.setdefault(None, _Level()).follow(result.count, time)
        return replace(
            result, smoothed_count=overall, zones=tuple(counts) if self._zones else None, alerts=tuple(alerts)
        )

    def interrupt(self, outage: Outage) -> Outage:
        """Smoothing starts afresh after it, and no time in it counts towards raising or clearing an alert."""
        scene = self._scene(outage)
        scene.interrupt()
        counts = (
            ZoneCount(zone, None, None, scene.levels.get(zone.name, _Level()).raised) for zone in scene.zones
        )
        return replace(outage, zones=tuple(counts) if self._zones else None)

    def interrupt_all(self) -> None:
        for scene in self._scenes.values():
            scene.interrupt()

    def _scene(self, item: Result | Outage) -> _Scene:
        if item.feed and item.feed in self._scenes:
            return self._scenes[item.feed]
        scene = _Scene(zones_for(self._zones, item.source))
        if item.feed:
            self._scenes[item.feed] = scene
        return scene
