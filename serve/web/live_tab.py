"""The visitor's webcam, or a camera that the operator listed."""

import threading
import time
from collections import deque
from datetime import UTC, datetime
from typing import Annotated

import av
from pydantic import Base64Bytes, Field

from crowdzoo import CrowdzooError, Outage, Result, Session, Zone
from crowdzoo.inputs.picture import Picture
from crowdzoo.inputs.video.frames import LOGIN_REFUSED
from crowdzoo.inputs.video.health import PictureHealth
from crowdzoo.results.counts import ZoneCount
from crowdzoo.results.result import DrawStyle
from crowdzoo.results.tracking import Tracker
from crowdzoo.serve.web import figures
from crowdzoo.serve.web.calls import Answer, ModelNames, Turns, offered
from crowdzoo.serve.web.corrections import save_still
from crowdzoo.serve.web.kept import Kept
from crowdzoo.serve.web.service import Service, open_upload
from crowdzoo.serve.web.uploads import KEPT_SECONDS, Files, file_name, link
from crowdzoo.serve.web.zone_files import Drawn
from crowdzoo.sinks import csv_line

_WEBCAM = "webcam"
_WAITING = "waiting for the camera"
_TRIAL = "since the last change. This page may count too seldom to see everyone cross"
_KEPT_ROWS = 50_000
_MOST_PIXELS = 8_000_000
_COLUMNS = ("time", "smoothed_count", "model", "source", "zone", "count", "low", "high", "clock", "status")
_Visitor = Annotated[str, Field(min_length=16, max_length=64)]


class _Watch:
    """What one visitor has seen. The log goes on from source to source."""

    def __init__(self, frozen_after: float) -> None:
        self.lock, self.health = threading.Lock(), PictureHealth(frozen_after)
        self.log: deque[bytes] = deque(maxlen=_KEPT_ROWS)
        self.picture: Picture | None = None
        self.shown: object = None
        """What the last answer was made from."""
        self.sessions: dict[str, Session] = {}
        self.trackers: dict[str, Tracker] = {}
        self._setting: object = None
        self._started = time.monotonic()

    def now(self) -> float:
        return round(time.monotonic() - self._started, 2)

    def set_to(self, *setting: object) -> None:
        """Smoothing and alerts start again with another source or other zones."""
        if setting != self._setting:
            self._setting, self.sessions, self.trackers, self.shown = setting, {}, {}, None

    def record(
        self, source: str, model: str, part: Result | ZoneCount | None, status: str | None = None
    ) -> None:
        """A row for the whole picture or for a zone. An outage has no `part`."""
        zone = part.zone.name if isinstance(part, ZoneCount) else None
        smoothed, count, ends = (part.smoothed_count, part.count, part.range) if part else (None, None, None)
        clock = datetime.now(UTC).isoformat(timespec="milliseconds")
        cells = (self.now(), smoothed, model, source, zone, count, *(ends or (None, None)), clock, status)
        self.log.append(csv_line(cells))


class LiveTab:
    def __init__(self, service: Service, files: Files) -> None:
        self._service, self._files, self._turns = service, files, Turns(4)
        self._watches = Kept[_Watch](32, KEPT_SECONDS, safe_seconds=60)

    @offered
    def webcam(
        self, visitor: _Visitor, jpeg: Base64Bytes, models: ModelNames, style: DrawStyle, zones: Drawn
    ) -> Answer:
        watch, results = self._watch(visitor), []
        with watch.lock, self._turns.take():
            watch.set_to(None, zones)
            picture = open_upload(jpeg, _WEBCAM)
            if picture.width * picture.height > _MOST_PIXELS:
                raise CrowdzooError(f"A webcam's frame may have up to {_MOST_PIXELS // 10**6} megapixels")
            pixels, now = picture.pixels(), watch.now()
            # A session tells a blank picture, but not a frozen one.
            if watch.health.fault(av.VideoFrame.from_ndarray(pixels, "rgb24"), now) == "frozen":
                return _no_count(watch, _WEBCAM, models, "frozen", "the picture is frozen")
            for name in models:
                if name not in watch.sessions:
                    watch.sessions[name] = self._service.model(name).session(_WEBCAM, zones=zones)
                if isinstance(item := watch.sessions[name].predict(pixels, now), Outage):
                    return _no_count(watch, _WEBCAM, models, item.status, item.reason)
                results.append(item)
            return _counted(watch, results, style)

    @offered
    def camera(
        self, visitor: _Visitor, name: str, models: ModelNames, style: DrawStyle, zones: Drawn, fresh: bool
    ) -> Answer:
        """Unless `fresh`, a picture that the visitor already has is not sent again."""
        if name not in self._service.cameras:
            raise CrowdzooError("This server has no such camera. Reload the page")
        watch, item = self._watch(visitor), self._service.latest(name)
        with watch.lock, self._turns.take():
            watch.set_to(name, zones)
            if item and not fresh and watch.shown is item:
                return {"unchanged": True}
            watch.shown = item
            if isinstance(item, Result):
                answer = _counted(watch, [self._recount(watch, item, one, zones) for one in models], style)
                for own in item.zones or ():
                    watch.record(name, item.model, own)
            else:
                status, reason = (item.status, _in_plain_words(item)) if item else ("waiting", _WAITING)
                answer = _no_count(watch, name, models, status, reason)
        if item:
            cards, answer["fixed"] = _of_the_operator(item, f"by {self._service.model(None).config.name}")
            answer["cards"][1:1] = cards
        if isinstance(item, Result) and item.model in models:
            answer["charted"] = figures.charted(item, item.model) | answer["charted"]
        return answer

    @offered
    def save_still(self, visitor: _Visitor) -> Answer:
        """As an upload, for the Photo tab."""
        if not (picture := self._watch(visitor).picture):
            raise CrowdzooError("There is no picture to correct")
        name = file_name(picture.source, f"{datetime.now(UTC):%Y%m%d-%H%M%S}")
        return {"path": str(save_still(picture, self._files.new_folder() / f"{name}.jpg"))}

    @offered
    def save_log(self, visitor: _Visitor) -> Answer:
        if not (rows := self._watch(visitor).log.copy()):
            raise CrowdzooError("The server has no counts from this page")
        (file := self._files.new_folder() / "counts.csv").write_bytes(b"".join([csv_line(_COLUMNS), *rows]))
        return link(file)

    def _watch(self, visitor: str) -> _Watch:
        return self._watches.get(visitor) or self._watches.put(visitor, _Watch(self._service.frozen_after))

    def _recount(self, watch: _Watch, item: Result, model: str, zones: list[Zone]) -> Result:
        result = item if model == item.model else self._service.model(model).predict(item.picture)
        return watch.trackers.setdefault(model, Tracker(zones)).track(result.masked(item.masks))


def _counted(watch: _Watch, results: list[Result], style: DrawStyle) -> Answer:
    watch.picture = results[0].picture
    charted: dict[str, int | None] = {}
    for result in results:
        watch.record(result.source, result.model, result)
        for own in result.zones or ():
            watch.record(result.source, result.model, own)
        charted |= figures.charted(result, result.model)
    return {
        "picture": figures.shown(watch.picture, figures.FRAME_SIDE),
        "views": [figures.view_of(result, style, figures.FRAME_SIDE) for result in results],
        "cards": [card for result in results for card in figures.cards_of(result, _TRIAL)],
        "charted": charted,
    }


def _no_count(watch: _Watch, source: str, models: list[str], status: str, reason: str) -> Answer:
    watch.picture = None
    for tracker in watch.trackers.values():
        tracker.interrupt_all()
    for model in models:
        watch.record(source, model, None, status)
    return {"cards": [figures.card("No count", reason[:1].upper() + reason[1:], alert=True)], "charted": {}}


def _of_the_operator(item: Result | Outage, by: str) -> tuple[list[Answer], list[Answer]]:
    """The cards and outlines that stay, whatever the visitor draws or chooses."""
    zones, lines = item.zones or (), item.lines or ()
    cards = [figures.zone_card(own, by, "the operator's zone") for own in zones]
    cards += [figures.line_card(own, by, "the operator's line") for own in lines]
    outlines = [_outline("fixed", own.zone) | {"count": own.count, "alert": own.alert} for own in zones]
    outlines += [_outline("line", own.line) for own in lines]
    outlines += [_outline("mask", mask) for mask in (item.masks if isinstance(item, Result) else ())]
    return [{**card, "fixed": True} for card in cards], outlines


def _outline(kind: str, shape: Zone) -> Answer:
    return {"kind": kind, "name": shape.name, "corners": shape.polygon}


def _in_plain_words(outage: Outage) -> str:
    """FFmpeg's own words, such as "Invalid data found when processing input", are for the server's log."""
    if outage.status != "disconnected":
        return outage.reason
    if outage.reason == LOGIN_REFUSED:
        return "the camera refused its user name or password"
    return "the camera is not sending a picture. The server keeps trying"
