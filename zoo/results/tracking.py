"""What builds up over a source's frames: smoothed counts, alerts, and the totals of lines."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from crowdzoo.inputs.video.blank import shows_nothing
from crowdzoo.inputs.video.gaps import Gap
from crowdzoo.results.counts import Alert, LineCount, ZoneCount
from crowdzoo.results.crowding import peak_density
from crowdzoo.results.gates import Gates
from crowdzoo.results.levels import Level, Watch
from crowdzoo.results.result import Outage, Result
from crowdzoo.results.shapes import Line, Zone
from crowdzoo.results.zones import refuse_unmatched, zones_for


@dataclass
class _Scene:
    watches: list[Watch]
    masks: list[Zone]
    gates: Gates
    overall: Level = field(default_factory=Level)
    interrupted: bool = False

    def interrupt(self) -> None:
        self.interrupted = True
        self.gates.drop_tracks()

    def count(self, watch: Watch, result: Result) -> tuple[ZoneCount, Alert | None]:
        zone, time = watch.zone, result.time
        inside = zone.contains(result.shares)
        count, smoothed = int(inside.sum()), None
        peak = None if zone.density_limit is None else peak_density(zone, result)
        if time is None:
            alert = watch.judge_photo(count, peak or 0)
        else:
            alive = getattr(result.picture, "alive", time)
            alert = watch.follow(count, peak or 0, time, alive, self.interrupted)
            smoothed = round(watch.people.smoothed, 2)
        return ZoneCount(zone, count, smoothed, watch.raised, result.range_of(inside), peak), alert


class Tracker:
    """Applies masks, and adds zones, lines, smoothed counts and alerts. A photo stands alone."""

    def __init__(self, zones: Sequence[Zone] = (), standing: Container[tuple[str, str]] = ()) -> None:
        """`standing` has the (camera, zone) of each alert that an earlier run left raised."""
        self._zones, self._standing, self._unused = zones, standing, list(zones)
        self._scenes: WeakKeyDictionary[Any, _Scene] = WeakKeyDictionary()

    def follow(self, item: Result | Gap) -> Result | Outage:
        """A blank frame becomes an outage here. A camera's reader has caught the plainer kinds itself."""
        if isinstance(item, Gap):
            return self.interrupt(item)
        feed, picture = item.feed, item.picture
        if feed and not (feed.live and item.count) and shows_nothing(picture.pixels(item.scale), item.count):
            frame = None if feed.live else item.frame
            return self.interrupt(
                Gap(feed, "blank", "the picture is blank", item.time or 0, picture.clock, frame)
            )
        return self.track(item)

    def expect(self, cameras: Sequence[str]) -> None:
        """These are the last sources, so a zone that has had no use must be for one of them."""
        refuse_unmatched(self._unused, cameras)

    def track(self, result: Result) -> Result:
        if not result.feed and not self._zones:
            return result
        scene, time = self._scene(result), result.time
        result = result.masked(scene.masks)
        counted = [scene.count(watch, result) for watch in scene.watches]
        overall = None if time is None else scene.overall.follow(result.count, time, scene.interrupted)
        scene.interrupted = False
        return replace(
            result,
            smoothed_count=overall,
            zones=tuple(count for count, _ in counted) if self._zones else None,
            alerts=tuple(alert for _, alert in counted if alert),
            lines=self._if_any_lines(scene.gates.follow(result)),
        )

    def interrupt(self, gap: Gap) -> Outage:
        """It raises and clears nothing, and smoothing goes on after it. Nobody is followed across it."""
        scene = self._scene(gap)
        scene.interrupt()
        counts = (ZoneCount(watch.zone, None, None, watch.raised) for watch in scene.watches)
        return replace(
            Outage(**vars(gap)),
            zones=tuple(counts) if self._zones else None,
            lines=self._if_any_lines(scene.gates.totals()),
        )

    def interrupt_all(self) -> None:
        for scene in self._scenes.values():
            scene.interrupt()

    def _if_any_lines(self, counts: tuple[LineCount, ...]) -> tuple[LineCount, ...] | None:
        return counts if any(isinstance(zone, Line) for zone in self._zones) else None

    def _scene(self, item: Result | Gap) -> _Scene:
        if item.feed and item.feed in self._scenes:
            return self._scenes[item.feed]
        zones, is_camera = zones_for(self._zones, item.source), bool(item.feed and item.feed.live)
        self._unused = [zone for zone in self._unused if zone not in zones]
        scene = _Scene(
            [
                Watch(zone, is_camera and zone.has_limit and (item.source, zone.name) in self._standing)
                for zone in zones
                if zone.counts_people
            ],
            [zone for zone in zones if zone.exclude],
            Gates([zone for zone in zones if isinstance(zone, Line)]),
        )
        if item.feed:
            self._scenes[item.feed] = scene
        return scene
