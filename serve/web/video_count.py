"""One model's count of an uploaded video: its files, its peaks and its chart."""

import json
import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from crowdzoo import CrowdzooError, ImageError, Model, Outage, Result, Zone
from crowdzoo.inputs.video.frames import Frame
from crowdzoo.inputs.video.recordings import read_file
from crowdzoo.results.counts import ZoneCount
from crowdzoo.results.gates import LEAST_RATE
from crowdzoo.results.result import DrawStyle
from crowdzoo.serve.web import figures
from crowdzoo.serve.web.figures import Card
from crowdzoo.serve.web.uploads import file_name, link
from crowdzoo.sinks import CsvSink
from crowdzoo.sinks.encoder import VideoEncoder
from crowdzoo.sinks.history import CountHistory

_MOST_COUNTED = 900  # frames; a longer video is counted at every Nth


class VideoCount:
    def __init__(self, file: Path, frames: int, model: Model, zones: list[Zone], out: Path) -> None:
        self.fault: str | None = None
        """Why only a part of the video was counted."""
        self._file, self._frames, self._model, self._zones = file, frames, model, zones
        self._every = math.ceil(frames / _MOST_COUNTED)
        self._base = out / file_name(file.stem, model.config.name)
        self._charted: list[tuple[float, dict[str, int | None]]] = []
        self._peak: Result | None = None
        self._last: Result | None = None
        self._zone_peaks: dict[str, tuple[ZoneCount, float]] = {}
        self._alerted: set[str] = set()
        self._counted = 0

    def run(self, style: DrawStyle) -> Iterator[float]:
        """The share that is done, after each frame. Unless it is run to its end, it leaves no files."""
        history, encoder = CountHistory(), None
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, self._base.parent, ignore_errors=True)
            with (
                closing(CsvSink(Path(f"{self._base}.csv"), video=True, zones=self._zones)) as table,
                Path(f"{self._base}.jsonl").open("w") as lines,
                closing(self._model.stream(self._read(), zones=self._zones)) as items,
            ):
                for item in items:
                    print(json.dumps(row := item.to_dict()), file=lines)
                    table.write(row)
                    history.add(item)
                    self._note(item)
                    if not encoder and isinstance(item, Result):
                        encoder = VideoEncoder(Path(f"{self._base}-{style}.mp4"), style, item)
                        undo.callback(_abandon, encoder)
                    if encoder:
                        encoder.write(item)
                    yield min(1, (item.frame or 0) / self._frames)
            if not encoder:
                raise CrowdzooError("This video is blank, so it has no count")
            encoder.close()
            history.plot(Path(f"{self._base}-counts.png"), f"{self._file.name}, by {self._model.config.name}")
            undo.pop_all()

    def cards(self) -> list[Card]:
        assert self._peak and self._last
        by, partial = f"by {self._peak.model}", self._partial()
        cards = [figures.total_card(self._peak, _at(self._peak.time), *partial, when=" at the peak")]
        for name, (own, time) in self._zone_peaks.items():
            alerted = "an alert was raised" if name in self._alerted else None
            notes = (alerted, _at(time), *partial)
            card = figures.zone_card(replace(own, alert=False), by, *notes, when=" at its peak")
            card["alert"] = bool(alerted)
            cards.append(card)
        rate = self._last.feed.rate / self._every if self._last.feed else math.inf
        slow = f"people are missed at {rate:.2g} counts a second" if rate < LEAST_RATE else None
        return cards + [figures.line_card(own, by, slow, *partial) for own in self._last.lines or ()]

    def frames_card(self) -> Card:
        blank = len(self._charted) - self._counted
        return figures.card(
            self._counted,
            f"frames counted, one in {self._every}" if self._every > 1 else "frames counted",
            f"{blank:,} more were blank" if blank else None,
            *self._partial(),
        )

    def series(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "points": [(time, counts.get(name)) for time, counts in self._charted]}
            for name in self._charted[0][1]
        ]

    def links(self) -> dict[str, Any]:
        files = sorted(self._base.parent.iterdir(), key=lambda file: (file.suffix != ".mp4", file))
        return {"model": self._model.config.name, "files": list(map(link, files))}

    def _partial(self) -> list[str]:
        return ["partial: only a part of the video could be read"] if self.fault else []

    def _note(self, item: Result | Outage) -> None:
        time = round(item.time or 0, 3)
        self._charted.append((time, figures.charted(item, self._model.config.name)))
        if isinstance(item, Outage):
            return
        self._counted, self._last = self._counted + 1, item
        if not self._peak or item.count > self._peak.count:
            self._peak = item
        for own in item.zones or ():
            name = own.zone.name
            if name not in self._zone_peaks or (own.count or 0) > (self._zone_peaks[name][0].count or 0):
                self._zone_peaks[name] = own, time
            if own.alert:
                self._alerted.add(name)

    def _read(self) -> Iterator[Frame]:
        """Under the visitor's name for the video, so that nothing gives away a path of the server's."""
        for number, frame in enumerate(read_file(str(self._file), self._every, name=self._file.name)):
            if isinstance(frame, ImageError):
                if number == 0:
                    raise frame
                self.fault = str(frame)
                return
            if number > 2 * _MOST_COUNTED:
                raise CrowdzooError("This video is far longer than it says. Use crowdzoo predict for it")
            yield frame


def _at(time: float | None) -> str:
    return f"at {time or 0:.1f} s"


def _abandon(encoder: VideoEncoder) -> None:
    with suppress(CrowdzooError):
        encoder.close()
