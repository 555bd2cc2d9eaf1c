"""What is known of a venue: each item of its stream becomes readings, events and history."""

import io
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from PIL import Image

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.video.view import View
from crowdzoo.results.events import BEGINS, Event, Incident, place_name
from crowdzoo.results.lens import Lens
from crowdzoo.results.monitor import CameraState, Monitor, clock_of
from crowdzoo.results.result import Outage, Result, ZoneCount
from crowdzoo.results.venue.limits import Limits, Reading
from crowdzoo.results.venue.site import Key, Site
from crowdzoo.results.venue.turnstiles import Turnstiles
from crowdzoo.sinks.venue.store import Store

_SILENT_SECONDS = 13.0  # a camera's reader would have reported an outage by then
_WARM_UP_SECONDS = 20.0  # a model's first count is slow
_TREND_STEP, _TREND_STEPS = 5, 120
_PICTURE_SIDE = 960


@dataclass
class Watched:
    """One camera."""

    rate: float
    lines: Turnstiles
    saved_view: View | None
    item: Result | Outage | None = None
    pictured: Result | None = None
    """The last result, even a degraded one, so that someone can look at it."""
    heard: float = field(default_factory=lambda: time.monotonic() + _WARM_UP_SECONDS)
    counted: deque[float] = field(default_factory=lambda: deque(maxlen=30))

    @property
    def longest_wait(self) -> float:
        return _SILENT_SECONDS + 1 / self.rate


class VenueState:
    """For one thread at a time. `tell` gets each event once it is stored."""

    def __init__(self, site: Site, store: Store, tell: Callable[[Event], object]) -> None:
        self.site, self.store, self._tell = site, store, tell
        settings = site.settings
        self.monitor = Monitor(
            remind_minutes=settings.remind_minutes, heartbeat_minutes=settings.heartbeat_minutes
        )
        self.standing = self.monitor.incidents.standing
        self.limits = Limits(site.places.values(), self.standing)
        self.trends: dict[Key, deque[float | None]] = {key: deque(maxlen=_TREND_STEPS) for key in site.places}
        self.recent: deque[Event] = deque(maxlen=30)
        self.cameras: dict[str, Watched] = {}
        self._trend_time = 0.0
        self._longest = max(_SILENT_SECONDS + 1 / site.rate(name) for name in site.zones)
        self._resume_incidents()
        day = site.day_start(datetime.now(UTC))
        for camera in settings.cameras:
            name, view = camera.name, store.view(camera.name)
            today = {line: store.crossed(Key(name, line), day.timestamp()) for line in site.lines(name)}
            self.cameras[name] = Watched(site.rate(name), Turnstiles(day, today), view)
            fault = one.event if (one := self.standing.get((name, None, "view"))) else None
            self.monitor.cameras[name] = CameraState(
                Lens(view, fault) if camera.check_view else None,
                keeps_view=True,
                is_offline=(name, None, "offline") in self.standing,
                fault=fault,
            )

    def follow(self, counted: Result | Outage) -> None:
        clock, camera = clock_of(counted), self.cameras[counted.source]
        assert clock
        item, events = self.monitor.examine(counted)
        camera.item, camera.heard = item, time.monotonic()
        if isinstance(counted, Result):
            camera.pictured = counted
            camera.counted.append(camera.heard)
            self._count_lines(camera, counted, clock, is_trusted=isinstance(item, Result))
            lens = self.monitor.cameras[item.source].lens
            if lens and lens.reference is not camera.saved_view:
                camera.saved_view = lens.reference
                self.store.keep_view(item.source, lens.reference)
        else:
            camera.counted.clear()
        readings, passed = self.limits.follow(counted, clock, is_trusted=isinstance(item, Result))
        # A warning comes before its alert, and ends after it.
        events = sorted(events + passed, key=lambda one: {"raised": 1, "eased": 1}.get(one.event, 0))
        self.announce(*map(self._noted, events))
        for reading in readings:
            self._record(reading, item, clock)

    def tick(self) -> None:
        """What is due though no camera has news."""
        now = datetime.now(UTC)
        for name, camera in self.cameras.items():
            if (waited := time.monotonic() - camera.heard) > camera.longest_wait:
                self.follow(self._uncounted(name, now, waited))
        if time.monotonic() - self._trend_time >= _TREND_STEP:
            self._trend_time = time.monotonic()
            for key, reading in self.limits.readings.items():
                self.trends[key].append(reading.count)
        for event in self.monitor.due(now):
            self._tell(event)
        self.store.flush()

    def announce(self, *events: Event) -> None:
        for event in events:
            self.store.add_event(event)
            self.recent.appendleft(event)
        if events:
            self.store.flush()
        for event in events:
            self._tell(event)

    def acknowledge(self, incident_id: str, by: str) -> None:
        incident = next((one for one in self.standing.values() if one.id == incident_id), None)
        if not incident:
            raise CrowdzooError("That incident is over, or never was")
        if not incident.acknowledged:
            by = " ".join("".join(filter(str.isprintable, by)).split())[:100]
            incident.acknowledged, incident.acknowledged_by = datetime.now(UTC), by or None
            self.store.keep_incident(incident)
            text = f"Acknowledged{by and f' by {by}'}: {incident.text}"
            where, details = (incident.source, incident.zone), {"of": incident.event, "by": by or None}
            self.announce(Event("acknowledged", text, *where, details=details, incident=incident.id))

    def _noted(self, event: Event) -> Event:
        event, incident = self.monitor.incidents.note(event)
        if incident:
            self.store.keep_incident(incident)
            camera = self.cameras.get(incident.source)
            if self.site.settings.history.pictures and event.event == "raised" and camera and camera.pictured:
                self.store.keep_picture(incident, jpeg_of(camera.pictured))
        return event

    def _record(self, reading: Reading, item: Result | Outage, clock: datetime) -> None:
        place = reading.place
        lenses = (self.monitor.cameras[key.source].lens for key in place.parts or [place.key])
        count = None if any(lens and lens.is_in_doubt for lens in lenses) else reading.count
        is_over = count is not None and place.limit is not None and round(count) > place.limit
        if place.density_limit is not None:
            peaks = (
                getattr(own, "peak_per_square_metre", 0)
                for own in item.zones or ()
                if own.zone.name == place.key.zone
            )
            is_over |= (next(peaks, 0) or 0) > place.density_limit
        self.store.add_count(place.key, clock.timestamp(), count, is_over, self._longest)
        people = round(count or reading.at_least or 0)
        for level in ("limit", "warning"):
            if (incident := self.standing.get((*place.key, level))) and people > (incident.peak or 0):
                incident.peak = people
                self.store.keep_incident(incident)

    def _count_lines(self, camera: Watched, result: Result, clock: datetime, *, is_trusted: bool) -> None:
        if self.site.lines(result.source):
            lines, day = result.to_dict().get("lines", {}), self.site.day_start(clock)
            for name, step in camera.lines.follow(result.feed, lines, day, is_trusted=is_trusted).items():
                self.store.add_crossings(Key(result.source, name), clock.timestamp(), *step)

    def _uncounted(self, name: str, now: datetime, waited: float) -> Outage:
        zones = tuple(
            ZoneCount(zone, None, None, (name, zone.name, "limit") in self.standing)
            for zone in self.site.zones[name]
            if Key(name, zone.name) in self.site.places
        )
        reason = "crowdzoo is too busy to count it, or counting fails"
        return Outage(Feed(name, live=True), "stalled", reason, 0, now, lasted=waited, zones=zones)

    def _resume_incidents(self) -> None:
        for incident in self.store.standing():
            if self._is_still_watched(incident):
                self.standing[incident.key] = incident
                continue
            incident.ended = datetime.fromtimestamp(self.store.last_seen, UTC)
            incident.text += f" The site file then stopped watching {place_name(*incident.key[:2])} for this."
            self.store.keep_incident(incident)

    def _is_still_watched(self, incident: Incident) -> bool:
        place, kind = self.site.places.get(Key(incident.source, incident.zone)), BEGINS[incident.event]
        if not place or kind not in ("limit", "warning"):
            return bool(place and place.kind == "camera")
        return getattr(place, kind) is not None or (kind == "limit" and place.density_limit is not None)


def jpeg_of(result: Result, *, marked: bool = True) -> bytes:
    picture = result.draw() if marked else Image.fromarray(result.picture.pixels())
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.save(content := io.BytesIO(), "JPEG", quality=75)
    return content.getvalue()
