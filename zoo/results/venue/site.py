"""A site file, read and checked: cameras, the places that are counted, and where things are kept."""

import glob
import json
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from crowdzoo._util.records import read_record
from crowdzoo._util.text import advice
from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.addresses import Camera
from crowdzoo.inputs.names import redacted
from crowdzoo.results.venue.settings import CameraSettings, SiteSettings, TotalSettings, with_secrets
from crowdzoo.results.zones import Line, Zone, read_zones, zones_for

_MOST_BYTES = 2**20
_LINE_RATE = 10.0


class Key(NamedTuple):
    source: str
    """A camera or a total."""
    zone: str | None = None


@dataclass(frozen=True)
class Place:
    """What has a count: a camera's whole picture, a zone, or a total of those."""

    key: Key
    limit: int | None = None
    warning: int | None = None
    density_limit: float | None = None
    parts: tuple[Key, ...] = ()

    @property
    def kind(self) -> str:
        return "total" if self.parts else "zone" if self.key.zone else "camera"


class Site:
    """A site file. Its secrets are looked up only when they are used, so a report needs none."""

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self.file = Path(file)
        self.settings = _read_settings(self.file)
        self.name = self.settings.name or self.file.stem
        self.time_zone = _time_zone(self.settings.time_zone, self.file)
        self.history_file = self._path(self.settings.history.file or f"{self.file.stem}.sqlite")
        self.zones: dict[str, list[Zone]] = {}
        """By camera, with its masks and lines."""
        self.places: dict[Key, Place] = {}
        for camera in self.settings.cameras:
            self._add_camera(camera, f"{self.file}: camera {camera.name!r}")
        for total in self.settings.totals:
            self._add_total(total, f"{self.file}: total {total.name!r}")

    @property
    def model(self) -> str | None:
        name = self.settings.model
        return str(self._path(name)) if name and os.path.lexists(self._path(name)) else name

    def cameras(self) -> list[Camera]:
        cameras = []
        for own in self.settings.cameras:
            where = f"{self.file}: camera {own.name!r}"
            address = with_secrets(str(own.address), where)
            try:
                cameras.append(Camera(address, own.name, own.rotation, self.rate(own.name)))
            except CrowdzooError:  # its message would show a part of the secret
                raise CrowdzooError(
                    f"{where}: the address must be a webcam's number, or begin with rtsp://, rtmp:// or http://"
                ) from None
        return cameras

    def webhook_addresses(self) -> list[str]:
        hooks = enumerate(self.settings.webhooks, 1)
        return [with_secrets(hook.url, f"{self.file}: webhook {number}") for number, hook in hooks]

    def lines(self, camera: str) -> list[str]:
        return [zone.name for zone in self.zones[camera] if isinstance(zone, Line)]

    def rate(self, camera: str) -> float:
        own = next(own for own in self.settings.cameras if own.name == camera)
        return own.rate or max(self.settings.rate, _LINE_RATE if self.lines(camera) else 0)

    def day_start(self, clock: datetime) -> datetime:
        """The last time at which the totals of lines began anew."""
        local, starts = clock.astimezone(self.time_zone), time.fromisoformat(self.settings.day_starts)
        start = datetime.combine(local.date(), starts, self.time_zone)
        return start if start.timestamp() <= clock.timestamp() else start - timedelta(days=1)

    def _add_camera(self, camera: CameraSettings, where: str) -> None:
        self._add(Place(Key(camera.name), camera.limit, camera.warning), where)
        warnings: dict[str, Any] = {}
        zones = list(self._filed_zones(camera, where))
        if camera.zones or camera.lines:
            tables = [{key: table[key] for key in table if key != "warning"} for table in camera.zones]
            inline = _as_zones({"zones": tables} | ({"lines": camera.lines} if camera.lines else {}), where)
            warnings = {
                one.name: table.get("warning") for one, table in zip(inline, camera.zones, strict=False)
            }
            if other := next((one for one in inline if not one.applies_to(camera.name)), None):
                raise CrowdzooError(f"{where}: {other.name!r} has another camera as its source. Remove that")
            zones += inline
        own = [replace(zone, source=glob.escape(camera.name)) for zone in zones]
        self.zones[camera.name] = zones_for(own, camera.name)
        for zone in own:
            if zone.counts_people:
                levels = zone.limit, warnings.get(zone.name), zone.density_limit
                self._add(Place(Key(camera.name, zone.name), *levels), f"{where}: zone {zone.name!r}")

    def _filed_zones(self, camera: CameraSettings, where: str) -> Iterator[Zone]:
        """Cameras may share a file, whose zones then name them. One that names none of them is a mistake."""
        if camera.zone_file is None:
            return
        names = [one.name for one in self.settings.cameras if one.zone_file == camera.zone_file]
        for zone in read_zones(self._path(camera.zone_file)):
            if zone.applies_to(camera.name):
                yield zone
            elif not any(map(zone.applies_to, names)):
                raise CrowdzooError(
                    f"{where}: {zone.name!r} in {camera.zone_file} is for {redacted(zone.source)}, "
                    "which is no camera that uses this file. Correct its source, or remove it."
                )

    def _add_total(self, total: TotalSettings, where: str) -> None:
        known = {"/".join(filter(None, key)): key for key, place in self.places.items() if not place.parts}
        for name in total.of:
            if name not in known:
                raise CrowdzooError(f"{where}: there is no camera or zone {name!r}. {advice(name, known)}")
        parts = tuple(known[name] for name in total.of)
        if not parts:
            raise CrowdzooError(f"{where}: 'of' must list cameras, or zones as camera/zone")
        if len(set(parts)) < len(parts) or any(part.zone and Key(part.source) in parts for part in parts):
            raise CrowdzooError(f"{where} would count some people twice")
        self._add(Place(Key(total.name), total.limit, total.warning, parts=parts), where)

    def _add(self, place: Place, where: str) -> None:
        limit, warning, share = place.limit, place.warning, self.settings.warning_share
        if place.key in self.places:
            raise CrowdzooError(f"{where}: another camera or total has that name")
        if any(level is not None and (type(level) is not int or level < 0) for level in (limit, warning)):
            raise CrowdzooError(f"{where}: limit and warning must be whole numbers of people, 0 or more")
        if limit is not None and warning is not None and warning >= limit:
            raise CrowdzooError(f"{where}: the warning ({warning}) must be below the limit ({limit})")
        if warning is None and limit and 0 < share < 1:
            warning = min(limit - 1, round(share * limit))
        self.places[place.key] = replace(place, warning=warning)

    def _path(self, name: str) -> Path:
        return self.file.parent / os.path.expanduser(name)  # noqa: PTH111 (never raises)


def _read_settings(file: Path) -> SiteSettings:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise CrowdzooError(f"{file} is over the limit of 1 MiB for a site file")
        return read_record(SiteSettings, tomllib.loads(content.decode("utf-8-sig")), str(file))
    except OSError as error:
        raise CrowdzooError(f"Cannot read the site file {redacted(str(file))}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CrowdzooError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CrowdzooError(f"{file} is not valid TOML: {error}") from None
    except CrowdzooError as error:  # a value in the wrong place may be an address with its password
        message = re.sub(r" is .*(?:://|@).*, but must be", " must be", str(error))
        raise CrowdzooError(message.replace("a list of tables", "tables under [[double brackets]]")) from None


def _time_zone(name: str, file: Path) -> ZoneInfo:
    if re.fullmatch(r"[A-Z]{1,3}[DS]T", name):  # EST exists, but has no summer time
        raise CrowdzooError(f'{file}: name the time zone by a city, such as "Europe/London", not {name!r}')
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        hint = advice(name, available_timezones(), 'Name one such as "Europe/London".')
        raise CrowdzooError(f"{file}: there is no time zone {name!r}. {hint}") from None


def _as_zones(document: dict[str, Any], where: str) -> list[Zone]:
    """Through a zone file, so that both are read by the same rules."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "zones.json")).write_text(json.dumps(document, default=str))
        try:
            return read_zones(file)
        except CrowdzooError as error:
            raise CrowdzooError(str(error).replace(str(file), where)) from None
