"""Turn what cameras give into events: their alerts, and the loss and return of their pictures."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from crowdzoo.results.events import Event, Incidents
from crowdzoo.results.lens import Lens
from crowdzoo.results.result import Outage, Result, ZoneCount

OFFLINE = ""
"""Among the (camera, zone) pairs of standing alerts, the zone that says that the camera is offline."""

_OFFLINE_SECONDS = 7.5  # an outage is reported every 5 seconds, so this one is known within 12.5
_FITFUL_SHARE, _FITFUL_SECONDS = 0.7, 20.0  # of about this long, spent in short outages
_STEADY_SECONDS = 10.0
_FAULTS = {"degraded": "the picture is blurred", "moved": "the camera has been moved"}


@dataclass
class CameraState:
    lens: Lens | None = field(default_factory=Lens)
    """None where the view is not checked."""
    keeps_view: bool = False
    """Whether a new view must be accepted by someone, even where no zone depends on it."""
    is_offline: bool = False
    is_counted: bool = False
    fault: str | None = None
    """The lens's, as last reported."""
    returned: float | None = None
    is_fitful: bool = False
    """Offline for its many short outages."""
    lost_share: float = 0.0
    last: tuple[float, bool] = (math.inf, False)
    """The last item's time, and whether it was an outage."""

    def note(self, item: Result | Outage) -> None:
        (since, was_lost), self.last = self.last, (item.time or 0, isinstance(item, Outage))
        kept = math.exp(-max(0, self.last[0] - since) / _FITFUL_SECONDS)
        self.lost_share = kept * self.lost_share + (1 - kept) * was_lost


class Monitor:
    """Give it each item of `Model.stream`, before taking the next. A file's items pass untouched.

    While a camera is degraded or moved, its results become outages, and its alerts are not cleared.
    """

    def __init__(
        self,
        *,
        check_view: bool = True,
        remind_minutes: float = 0,
        heartbeat_minutes: float = 0,
        standing: Container[tuple[str, str]] = (),
    ) -> None:
        self.cameras: dict[str, CameraState] = {}
        self.incidents = Incidents(remind_minutes, heartbeat_minutes)
        self._check_view, self._standing = check_view, standing

    def follow(self, item: Result | Outage) -> tuple[Result | Outage, list[Event]]:
        if not (clock := clock_of(item)):
            return item, []
        item, events = self.examine(item)
        return item, [self.incidents.note(event)[0] for event in events] + self.due(clock)

    def due(self, now: datetime) -> list[Event]:
        counting = sum(camera.is_counted for camera in self.cameras.values())
        return self.incidents.due(now, counting, len(self.cameras))

    def examine(self, item: Result | Outage) -> tuple[Result | Outage, list[Event]]:
        """As `follow`, for a camera's item, but the events are not yet among the incidents."""
        if item.source not in self.cameras:
            lens, was_offline = Lens() if self._check_view else None, (item.source, OFFLINE) in self._standing
            self.cameras[item.source] = CameraState(lens, is_offline=was_offline)
        camera = self.cameras[item.source]
        camera.note(item)
        if isinstance(item, Outage):
            return item, _lost(camera, item)
        events = _returned(camera, item) + _view_changes(camera, item)
        clock, camera.is_counted = clock_of(item), not camera.fault
        for alert in item.to_dict()["alerts"] if item.alerts else ():
            events.append(Event.of_alert(alert, item.source, clock, **_when(item)))
        if not camera.fault or item.alerts:  # a crowd that is over its limit even so must be heard of
            return item, events
        assert item.feed and item.time is not None
        zones = item.zones and tuple(ZoneCount(own.zone, None, None, own.alert) for own in item.zones)
        return Outage(item.feed, camera.fault, _FAULTS[camera.fault], item.time, clock, zones=zones), events


def clock_of(item: Result | Outage) -> datetime | None:
    return item.clock if isinstance(item, Outage) else item.picture.clock


def row_of(item: Result | Outage, events: list[Event]) -> dict[str, Any]:
    """One line of `crowdzoo predict --json`."""
    return item.to_dict() | ({"events": [event.to_dict() for event in events]} if events else {})


def _lost(camera: CameraState, outage: Outage) -> list[Event]:
    camera.is_counted = False
    is_long, is_fitful = outage.lasted >= _OFFLINE_SECONDS, camera.lost_share > _FITFUL_SHARE
    if is_long or camera.is_fitful or outage.status == "frozen":
        camera.returned = None
    if camera.is_offline or not (is_long or is_fitful):
        return []
    camera.is_offline, camera.is_fitful, camera.returned = True, not is_long, None
    text = f"{outage.source} {'is offline' if is_long else 'keeps going offline'}: {outage.reason}."
    details = {"status": outage.status, "reason": outage.reason, "seconds": round(outage.lasted, 1)}
    return [_event("offline", text, outage, **details)]


def _returned(camera: CameraState, result: Result) -> list[Event]:
    """Only once the picture has changed: a "no signal" card is no return."""
    if not camera.is_offline:
        return []
    now = result.time or 0
    camera.returned = now if camera.returned is None else min(camera.returned, now)
    if getattr(result.picture, "unfrozen", now) <= camera.returned + _STEADY_SECONDS * camera.is_fitful:
        return []
    camera.is_offline, camera.is_fitful, camera.lost_share = False, False, 0
    return [_event("online", f"{result.source} is online again.", result, seconds=None)]


def _view_changes(camera: CameraState, result: Result) -> list[Event]:
    if camera.lens:
        if camera.fault == "moved" and not (camera.keeps_view or result.zones):
            camera.lens.accept()
        camera.lens.follow(result)
    before, camera.fault = camera.fault, camera.lens.fault if camera.lens else None
    if before == camera.fault:
        return []
    events = []
    if before:
        outcome = "is no longer just blurred" if camera.fault else "is counted again"
        events.append(_event("restored", f"{result.source} {outcome}.", result, of=before, seconds=None))
    if camera.fault:
        reason = _FAULTS[camera.fault]
        events.append(_event(camera.fault, f"{result.source} has no count: {reason}.", result, reason=reason))
    return events


def _event(event: str, text: str, item: Result | Outage, **details: Any) -> Event:
    return Event(event, text, item.source, None, clock_of(item), _when(item) | details)


def _when(item: Result | Outage) -> dict[str, Any]:
    return {"frame": item.frame, "time": round(item.time or 0, 4)}
