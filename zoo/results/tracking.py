"""What builds up over a source's frames: smoothed counts, and alerts that do not flap."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from crowdzoo.inputs.video.blank import shows_nothing
from crowdzoo.inputs.video.gaps import Gap
from crowdzoo.results.result import Alert, Outage, Result, ZoneCount
from crowdzoo.results.zones import Zone, refuse_unmatched, zones_for

_SMOOTHING_SECONDS = 1.0
_RAISE_SECONDS = 1.0
_CLEAR_SECONDS = 3.0
_CLEAR_SHARE = 0.9  # of the limit
_BRIDGED_SECONDS = 0.5  # the most that an outage counts for, between two frames that agree


@dataclass
class _Level:
    """One count over time."""

    raised: bool = False
    smoothed: float = 0.0
    time: float | None = None
    crossed_at: float | None = None
    unseen: float = 0.0
    """Seconds since `crossed_at` that outages took."""
    interrupted: bool = False

    def follow(self, count: int, time: float) -> float:
        gap = math.inf if self.time is None else max(0, time - self.time)
        kept = 0 if self.interrupted and gap > _SMOOTHING_SECONDS else math.exp(-gap / _SMOOTHING_SECONDS)
        self.unseen += max(0, gap - _BRIDGED_SECONDS) if self.interrupted else 0
        self.smoothed, self.time, self.interrupted = kept * self.smoothed + (1 - kept) * count, time, False
        return round(self.smoothed, 2)

    def flips(self, count: int, limit: int, time: float, alive: float) -> bool:
        """Raise or clear the alert if that is due, and say whether it was."""
        people = round(self.smoothed)
        if not (people <= _CLEAR_SHARE * limit if self.raised else people > limit):
            self.crossed_at = None
            return False
        if self.crossed_at is None:
            self.crossed_at, self.unseen = time, 0
        if time - self.crossed_at - self.unseen < (_CLEAR_SECONDS if self.raised else _RAISE_SECONDS):
            return False
        # A "no signal" card counts as nobody until it proves frozen, or until the crowd is back.
        if self.raised and (alive <= self.crossed_at or count > limit):
            return False
        self.raised, self.crossed_at = not self.raised, None
        return True


@dataclass
class _Scene:
    zones: list[Zone]
    levels: dict[str | None, _Level]
    """By zone name; None is the whole picture."""

    def interrupt(self) -> None:
        for level in self.levels.values():
            level.interrupted = True


class Tracker:
    """Adds zones, smoothed counts and alerts to results. A photo stands alone: over its limit is an alert."""

    def __init__(self, zones: Sequence[Zone] = (), standing: Container[tuple[str, str]] = ()) -> None:
        """`standing` has the (camera, zone) of each alert that an earlier run left raised."""
        self._zones, self._standing, self._unused = zones, standing, list(zones)
        self._scenes: WeakKeyDictionary[Any, _Scene] = WeakKeyDictionary()

    def follow(self, item: Result | Gap) -> Result | Outage:
        """A recording's blank frame becomes an outage here. A camera's reader has made its own."""
        if isinstance(item, Gap):
            return self.interrupt(item)
        if item.feed and not item.feed.live and shows_nothing(item.picture.pixels(item.scale), item.count):
            return self.interrupt(
                Gap(item.feed, "blank", "the picture is blank", item.time or 0, None, item.frame)
            )
        return self.track(item)

    def expect(self, cameras: Sequence[str]) -> None:
        """These are the last sources, so a zone that has had no use must be for one of them."""
        refuse_unmatched(self._unused, cameras)

    def track(self, result: Result) -> Result:
        if not result.feed and not self._zones:
            return result
        scene, time = self._scene(result), result.time
        shares = result.points.astype(np.float64) / (result.width, result.height)
        counts, alerts = [], []
        for zone in scene.zones:
            inside = zone.contains(shares)
            count, level = int(inside.sum()), scene.levels[zone.name]
            smoothed = None if time is None else level.follow(count, time)
            if zone.limit is not None:
                if time is None:  # a photo
                    changed = level.raised = count > zone.limit
                else:
                    changed = level.flips(count, zone.limit, time, getattr(result.picture, "alive", time))
                if changed:
                    people = count if smoothed is None else round(smoothed)
                    alerts.append(
                        Alert(zone.name, "raised" if level.raised else "cleared", people, zone.limit)
                    )
            counts.append(ZoneCount(zone, count, smoothed, level.raised, result.range_of(inside)))
        overall = None if time is None else scene.levels[None].follow(result.count, time)
        return replace(
            result, smoothed_count=overall, zones=tuple(counts) if self._zones else None, alerts=tuple(alerts)
        )

    def interrupt(self, gap: Gap) -> Outage:
        """It raises and clears nothing, and the frames after it go on from those before it."""
        scene = self._scene(gap)
        scene.interrupt()
        counts = (ZoneCount(zone, None, None, scene.levels[zone.name].raised) for zone in scene.zones)
        return replace(Outage(**vars(gap)), zones=tuple(counts) if self._zones else None)

    def interrupt_all(self) -> None:
        for scene in self._scenes.values():
            scene.interrupt()

    def _scene(self, item: Result | Gap) -> _Scene:
        if item.feed and item.feed in self._scenes:
            return self._scenes[item.feed]
        zones, is_camera = zones_for(self._zones, item.source), bool(item.feed and item.feed.live)
        self._unused = [zone for zone in self._unused if zone not in zones]
        scene = _Scene(zones, {None: _Level()})
        for zone in zones:
            may_stand = is_camera and zone.limit is not None
            scene.levels[zone.name] = _Level(raised=may_stand and (item.source, zone.name) in self._standing)
        if item.feed:
            self._scenes[item.feed] = scene
        return scene
