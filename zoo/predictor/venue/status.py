"""A venue at this moment, as JSON: what the dashboard shows."""

from datetime import UTC, datetime
from typing import Any

from crowdzoo.predictor.venue.state import VenueState, Watched
from crowdzoo.results.events import Incident
from crowdzoo.results.monitor import clock_of
from crowdzoo.results.result import Outage
from crowdzoo.results.venue.limits import Reading
from crowdzoo.results.venue.site import Key

_WORST_FIRST = ("over", "unknown", "warning", "ok")
_SLOW_SHARE = 0.7  # of the rate that was asked for


def status_of(state: VenueState) -> dict[str, Any]:
    now, readings = datetime.now(UTC), state.limits.readings
    cameras = [_camera(state, name, camera, now) for name, camera in state.cameras.items()]
    totals = [_place(state, reading) for reading in readings.values() if reading.place.parts]
    incidents = sorted(state.standing.values(), key=lambda one: (one.event != "raised", one.began))
    return {
        "name": state.site.name,
        "time_zone": state.site.time_zone.key,
        "clock": now.isoformat(timespec="seconds"),
        "cameras": sorted(cameras, key=lambda camera: _WORST_FIRST.index(camera["level"])),
        "totals": sorted(totals, key=lambda total: _WORST_FIRST.index(total["level"])),
        "incidents": list(map(_incident, incidents)),
        "events": [event.to_dict() for event in state.recent],
        "problems": [state.store.failure] if state.store.failure else [],
    }


def _camera(state: VenueState, name: str, camera: Watched, now: datetime) -> dict[str, Any]:
    places = [_place(state, one) for key, one in state.limits.readings.items() if key.source == name]
    item, pictured = camera.item, camera.pictured and clock_of(camera.pictured)
    times = list(camera.counted)
    rate = (len(times) - 1) / (times[-1] - times[0]) if len(times) >= 10 else None
    today = camera.lines.today(state.site.day_start(now))
    return places[0] | {
        "level": min((place["level"] for place in places), key=_WORST_FIRST.index),
        "own_level": places[0]["level"],
        "status": item.status if isinstance(item, Outage) else "counted" if item else "waiting",
        "reason": item.reason if isinstance(item, Outage) else None if item else "waiting for the camera",
        "picture_age": pictured and round((now - pictured).total_seconds(), 1),
        "rate": rate and round(rate, 2),
        "wanted_rate": camera.rate,
        "is_slow": bool(rate and rate < _SLOW_SHARE * camera.rate),
        "zones": places[1:],
        "lines": {line: {"in": entered, "out": exited} for line, (entered, exited) in today.items()},
    }


def _place(state: VenueState, reading: Reading) -> dict[str, Any]:
    place = reading.place
    if (*place.key, "limit") in state.standing:
        level = "over"
    elif reading.count is None:
        level = "unknown"
    else:
        level = "warning" if (*place.key, "warning") in state.standing else "ok"
    row: dict[str, Any] = {
        "name": place.key.zone or place.key.source,
        "level": level,
        "count": _whole(reading.count),
        "limit": place.limit,
        "warning": place.warning,
        "trend": list(map(_whole, state.trends[place.key])),
    }
    if place.density_limit is not None:
        item = state.cameras[place.key.source].item
        peaks = {own.zone.name: own.peak_per_square_metre for own in (item and item.zones) or ()}
        row |= {
            "density_limit": place.density_limit,
            "peak_per_square_metre": peaks.get(place.key.zone or ""),
        }
    if not place.parts:
        return row
    missing = [key for key in place.parts if state.limits.readings[key].count is None]
    return row | {"at_least": _whole(reading.at_least), "missing": _cameras_of(missing)}


def _cameras_of(keys: list[Key]) -> list[str]:
    return list(dict.fromkeys(key.source for key in keys))


def _incident(incident: Incident) -> dict[str, Any]:
    return {
        key: v.isoformat(timespec="seconds") if isinstance(v, datetime) else v
        for key, v in vars(incident).items()
    }


def _whole(count: float | None) -> int | None:
    return None if count is None else round(count)
