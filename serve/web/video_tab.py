"""A video is counted in short steps that the page asks for, so a count that nobody wants takes no time."""

import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Generator
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import Field

from crowdzoo import CrowdzooError, ImageError, Model, Zone
from crowdzoo.inputs.video.frames import Frame
from crowdzoo.inputs.video.recordings import count_frames, read_file, spread_frames
from crowdzoo.results.result import DrawStyle
from crowdzoo.serve.web import figures
from crowdzoo.serve.web.calls import Answer, ModelNames, Turns, offered
from crowdzoo.serve.web.corrections import save_still
from crowdzoo.serve.web.kept import Kept
from crowdzoo.serve.web.service import Service
from crowdzoo.serve.web.uploads import Files, Upload, file_name
from crowdzoo.serve.web.video_count import VideoCount
from crowdzoo.serve.web.zone_files import Drawn

_MOST_FRAMES = 60_000
_STILLS = 20
_STEP_SECONDS = 0.4
_Still = Annotated[int, Field(ge=0, lt=_STILLS)]
_Steps = Generator[Answer]


class VideoTab:
    def __init__(self, service: Service, files: Files) -> None:
        self._service, self._files, self._turns = service, files, Turns(2)
        self._jobs = Kept[tuple[threading.Lock, _Steps]](8, 120, safe_seconds=40)

    @offered
    def open(self, upload: Upload) -> Answer:
        file = self._files.find(upload)
        with self._turns.take():
            first = _first_frame(file)
            seconds = _length(file) / first.feed.rate
            return _preview(first) | {"name": file.name, "stills": min(_STILLS, math.ceil(2 * seconds))}

    @offered
    def preview(self, upload: Upload, still: _Still) -> Answer:
        with self._turns.take():
            return _preview(_still(self._files.find(upload), still))

    @offered
    def save_still(self, upload: Upload, still: _Still) -> Answer:
        """As an upload, for the Photo tab."""
        file = self._files.find(upload)
        with self._turns.take():
            frame = _still(file, still)
            name = file_name(file.stem, f"{round(1000 * frame.time)}ms")
            return {"path": str(save_still(frame, self._files.new_folder() / f"{name}.jpg"))}

    @offered
    def start(self, upload: Upload, models: ModelNames, style: DrawStyle, zones: Drawn) -> Answer:
        file, chosen = self._files.find(upload), list(map(self._service.model, models))
        steps = _steps(file, chosen, style, zones, self._files)
        self._jobs.put(job := secrets.token_urlsafe(), (threading.Lock(), steps))
        return {"job": job}

    @offered
    def step(self, job: str) -> Answer:
        """Its `progress`, or at the end, the results."""
        ended = CrowdzooError("The count was stopped, since the page was away. Count the video again")
        if not (found := self._jobs.get(job)):
            raise ended
        lock, steps = found
        with lock, self._turns.take():
            due = time.monotonic() + _STEP_SECONDS
            for answer in steps:
                if "progress" not in answer or time.monotonic() > due:
                    return answer
        raise ended

    @offered
    def stop(self, job: str) -> Answer:
        self._jobs.drop(job)
        return {}


def _steps(file: Path, models: list[Model], style: DrawStyle, zones: list[Zone], files: Files) -> _Steps:
    frames, counts = _length(file), []
    for done, model in enumerate(models):
        counts.append(count := VideoCount(file, frames, model, zones, files.new_folder()))
        for share in count.run(style):
            yield {"progress": (done + share) / len(models), "model": model.config.name}
    yield {
        "cards": [*(card for count in counts for card in count.cards()), counts[0].frames_card()],
        "series": [series for count in counts for series in count.series()],
        "videos": [count.links() for count in counts],
        "fault": counts[0].fault,
    }


def _length(file: Path) -> int:
    if (frames := count_frames(str(file))) > _MOST_FRAMES:
        raise CrowdzooError(f"This page takes up to {_MOST_FRAMES:,} frames. For more, use crowdzoo predict")
    return max(1, frames)


def _first_frame(file: Path) -> Frame:
    if isinstance(frame := next(read_file(str(file), name=file.name)), ImageError):
        raise frame
    return frame


def _still(file: Path, number: int) -> Frame:
    """The last one, if the video has fewer."""
    last = deque(islice(spread_frames(str(file), _STILLS), number + 1), maxlen=1)
    return last[0] if last else _first_frame(file)


def _preview(frame: Frame) -> Answer:
    return figures.shown(frame, figures.FRAME_SIDE) | {"time": frame.time}
