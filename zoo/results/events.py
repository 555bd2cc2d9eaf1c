"""What people are told: a limit passed, a camera lost. Each event is a sentence and the figures behind it."""

import uuid
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

# The kind of incident that an event begins or ends. A place has one of each kind at a time.
BEGINS = {"raised": "limit", "warning": "warning", "offline": "offline", "moved": "view", "degraded": "view"}
ENDS = {"cleared": "limit", "eased": "warning", "online": "offline", "restored": "view"}
EVENTS = (*BEGINS, *ENDS, "acknowledged", "reminder", "heartbeat", "test")


@dataclass(frozen=True)
class Event:
    event: str
    text: str
    source: str | None = None
    """A camera, a file or a site's total."""
    zone: str | None = None
    clock: datetime | None = field(default_factory=lambda: datetime.now(UTC))
    """None for a file."""
    details: dict[str, Any] = field(default_factory=dict)
    """Such as `count`, `limit` and `seconds`."""
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    incident: str | None = None
    """The id of the event that began it."""

    @classmethod
    def of_alert(cls, alert: dict[str, Any], source: str, clock: datetime | None, **where: Any) -> "Event":
        """`alert` is one of a row's `alerts`."""
        details = where | {key: value for key, value in alert.items() if key not in ("event", "zone")}
        text = alert_text(alert["event"], source, alert["zone"], details)
        return cls(alert["event"], text, source, alert["zone"], clock, details)

    @classmethod
    def from_dict(cls, row: dict[str, Any]) -> "Event":
        details = dict(row)
        own = {key: details.pop(key) for key in ("event", "text", "source", "zone", "id", "incident")}
        clock = details.pop("clock", None)
        return cls(**own, clock=clock and datetime.fromisoformat(clock), details=details)

    def to_dict(self) -> dict[str, Any]:
        row = {"id": self.id, "event": self.event, "text": self.text, "incident": self.incident}
        row |= {"source": self.source, "zone": self.zone, "count": None, "limit": None}
        clock = {"clock": self.clock.isoformat(timespec="milliseconds")} if self.clock else {}
        return row | clock | self.details


@dataclass
class Incident:
    """From an event that begins it to the one that ends it."""

    id: str
    event: str
    source: str
    zone: str | None
    text: str
    began: datetime
    ended: datetime | None = None
    peak: float | None = None
    acknowledged: datetime | None = None
    acknowledged_by: str | None = None

    @property
    def key(self) -> tuple[str, str | None, str]:
        return self.source, self.zone, BEGINS[self.event]


class Incidents:
    """Those that stand, and the reminders and heartbeats that are due. 0 minutes is never."""

    def __init__(self, remind_minutes: float = 0, heartbeat_minutes: float = 0) -> None:
        self.standing: dict[tuple[str, str | None, str], Incident] = {}
        self._remind, self._beat = timedelta(minutes=remind_minutes), timedelta(minutes=heartbeat_minutes)
        self._reminded: dict[str, datetime] = {}
        self._beaten: datetime | None = None

    def note(self, event: Event) -> tuple[Event, Incident | None]:
        """The event with its incident's id, and the incident that it began or ended."""
        assert event.clock and event.source
        if event.event in BEGINS:
            began = event.clock - timedelta(seconds=event.details.get("seconds") or 0)
            incident = Incident(event.id, event.event, event.source, event.zone, event.text, began)
            incident.peak, self.standing[incident.key] = event.details.get("count"), incident
            return replace(event, incident=event.id), incident
        if not (ended := self.standing.pop((event.source, event.zone, ENDS[event.event]), None)):
            return event, None
        ended.ended = event.clock
        self._reminded.pop(ended.id, None)
        seconds = max(0, round((event.clock - ended.began).total_seconds(), 1))
        text = f"{event.text} It lasted {duration(seconds)}."
        details = event.details | {"seconds": seconds}
        return replace(event, text=text, details=details, incident=ended.id), ended

    def due(self, now: datetime, counting: int, cameras: int) -> list[Event]:
        events = [self._reminder(one, now) for one in self.standing.values() if self._is_forgotten(one, now)]
        if self._beat and now - (beaten := self._beaten or now) >= self._beat:
            text = f"crowdzoo is running. Cameras counted: {counting} of {cameras}."
            figures = {"cameras": cameras, "counting": counting, "incidents": len(self.standing)}
            events.append(Event("heartbeat", text, clock=now, details=figures))
            self._beaten = now
        elif self._beat:
            self._beaten = beaten
        return events

    def _is_forgotten(self, incident: Incident, now: datetime) -> bool:
        if not self._remind or incident.acknowledged or incident.event == "warning":
            return False
        return now - self._reminded.setdefault(incident.id, now) >= self._remind

    def _reminder(self, incident: Incident, now: datetime) -> Event:
        self._reminded[incident.id], seconds = now, round((now - incident.began).total_seconds())
        text = f"Not over after {duration(seconds)}. It began with: {incident.text}"
        details = {"of": incident.event, "seconds": seconds}
        return Event("reminder", text, incident.source, incident.zone, now, details, incident=incident.id)


def place_name(source: str, zone: str | None) -> str:
    return f"{source}, {zone}" if zone else source


def alert_text(event: str, source: str, zone: str | None, figures: dict[str, Any]) -> str:
    opening = {
        "raised": "Over the limit",
        "cleared": "Back under the limit",
        "warning": "Warning",
        "eased": "Warning over",
    }[event]
    return f"{opening}: {place_name(source, zone)} has {levels_text(figures)}."


def levels_text(figures: dict[str, Any]) -> str:
    people = f"at least {figures['at_least']}" if "at_least" in figures else figures["count"]
    levels = [f", {name} {figures[name]}" for name in ("warning", "limit") if figures.get(name) is not None]
    if figures.get("density_limit") is not None:
        levels.append(", and {peak_per_square_metre:.1f} per m², limit {density_limit:g}".format(**figures))
    return f"{people}{''.join(levels)}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    parts = {"min": minutes, "s": rest} if minutes < 60 else {"h": minutes // 60, "min": minutes % 60}
    return " ".join(f"{number} {unit}" for unit, number in parts.items() if number) or "0 s"
