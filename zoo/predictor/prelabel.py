"""From videos, cameras and photos to a folder of pictures whose heads are ready to be corrected."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from functools import partial
from pathlib import Path

from crowdzoo._util.progress import progress_bar
from crowdzoo._util.text import advice
from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.inputs.addresses import is_web_address
from crowdzoo.inputs.sources import Source, Sources, expand, is_stream, may_be_camera
from crowdzoo.predictor.model import Model
from crowdzoo.results.result import Outage, Result
from crowdzoo.sinks import CvatSink, LabelmeSink, LabelStudioSink
from crowdzoo.sinks.prelabels import FRAMES, PrelabelSink

FORMATS: dict[str, Callable[[Path, int], PrelabelSink]] = {
    "labelme": partial(LabelmeSink, copy_photos=True),
    "cvat": CvatSink,
    "label-studio": LabelStudioSink,
}
MINUTES = 5.0

_LOOKS_PER_FRAME = 40  # frames of a file that are counted, for each that is wanted


def prelabel(
    model: Model,
    sources: Sources,
    out: str | os.PathLike[str],
    *,
    format: str = "labelme",
    frames: int = FRAMES,
    minutes: float = MINUTES,
    scale: float | None = None,
    on_error: Callable[[ImageError], object] | None = None,
    progress: bool = False,
    while_writing: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> PrelabelSink:
    """Label every photo, and `frames` frames of each video or camera. Returns the closed sink.

    Cameras are watched together for `minutes`. If it is interrupted, the best frames so far are written.
    An unreadable source raises `ImageError`, or is passed to `on_error` and skipped.
    """
    if format not in FORMATS:
        raise CrowdzooError(f"Unknown format {format!r}. {advice(format, FORMATS)}")
    if not 0 < minutes < math.inf:
        raise CrowdzooError(f"The minutes to watch must be a positive number, not {minutes}")
    inputs = list(expand(sources))  # before anything is saved, so that no output is taken for an input
    sink = FORMATS[format](Path(out), frames)
    stream = partial(model.stream, scale=scale, on_error=on_error)

    def items() -> Iterator[Result | Outage]:
        for source in (source for source in inputs if not may_be_camera(source)):
            yield from stream([source], every=_stride(source, frames))
        deadline = time.monotonic() + 60 * minutes
        with closing(stream([source for source in inputs if may_be_camera(source)])) as watched:
            for item in watched:
                yield item
                if time.monotonic() > deadline:
                    return

    def close() -> None:
        with while_writing():
            sink.close()

    with ExitStack() as stack:
        stack.callback(close)
        for item in stack.enter_context(progress_bar(iterable=items(), unit="frame", shown=progress)):
            with while_writing():
                if isinstance(item, Result):
                    sink.write(item)
    return sink


def _stride(source: Source, frames: int) -> int:
    if isinstance(source, str) and is_stream(source) and not is_web_address(source):
        from crowdzoo.inputs.video.recordings import count_frames

        with suppress(ImageError):  # reading it will tell
            return 1 + count_frames(source) // (_LOOKS_PER_FRAME * frames)
    return 1
