"""Cameras. A thread reads each as fast as it sends and keeps the newest frame alone, so lag never builds."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import av

from crowdzoo.errors import ImageError
from crowdzoo.result import Outage
from crowdzoo.video.addresses import Camera, Feed
from crowdzoo.video.frames import READ_SECONDS, Decoder, Frame, cause, is_still, open_video
from crowdzoo.video.health import PictureHealth

_RETRY_SECONDS = 1.0
_REPEAT_OUTAGE_SECONDS = 5.0
_SEGMENT_SECONDS = 20.0
_WAITED_SECONDS, _CATCH_UP_SECONDS = 0.01, 1.0
_SILENT_SECONDS = 12.0  # longer than a connection may take; a stream of undecodable packets never times out


def watch(
    cameras: Sequence[Camera], *, every: int, frozen_after: float, wait_for_cameras: bool
) -> Generator[Frame | Outage | ImageError]:
    """Each camera's newest frame in turn, without end. One must answer, unless `wait_for_cameras`."""
    changed = threading.Condition()
    readers = [_Reader(camera, changed, every, frozen_after) for camera in _named_apart(cameras)]
    try:
        if not wait_for_cameras and (errors := _errors_if_none_answers(readers, changed)):
            yield from errors
            return
        while True:
            with changed:
                while not (reader := next((reader for reader in readers if reader.has_news()), None)):
                    changed.wait(0.2)
                item = reader.take()
            readers.append(readers.pop(readers.index(reader)))
            yield item
    finally:
        for reader in readers:
            reader.stopping.set()
        for reader in readers:
            reader.thread.join(0.5)  # one that is waiting on the network ends at its timeout


def _named_apart(cameras: Sequence[Camera]) -> Iterator[Camera]:
    """Two addresses may differ in their secrets alone, and then have one name."""
    seen = Counter[str]()
    for camera in cameras:
        seen[camera.name] += 1
        yield (
            camera if seen[camera.name] == 1 else replace(camera, name=f"{camera.name} ({seen[camera.name]})")
        )


def _errors_if_none_answers(readers: Sequence["_Reader"], changed: threading.Condition) -> list[ImageError]:
    """Waits until one has answered, or all have failed."""
    with changed:
        while not any(reader.has_answered for reader in readers):
            outages = [reader.newest for reader in readers if isinstance(reader.newest, Outage)]
            if len(outages) == len(readers):
                return [ImageError(outage.source, outage.reason) for outage in outages]
            changed.wait(0.2)
    return []


def _packets(container: Any, stream: Any) -> Iterator[tuple[Any, bool]]:
    """Each packet, and whether it is fresh. Those that piled up while FFmpeg studied the stream are not."""
    fresh = container.format.name == "hls" or is_still(container)
    opened = asked = time.monotonic()
    try:
        for packet in container.demux(stream):
            now = time.monotonic()
            fresh = fresh or now - asked > _WAITED_SECONDS or now - opened > _CATCH_UP_SECONDS
            yield packet, fresh
            asked = time.monotonic()
    except av.error.OSError:
        if not is_still(container):  # a snapshot of no stated length always ends this way
            raise


class _Reader:
    def __init__(self, camera: Camera, changed: threading.Condition, every: int, frozen_after: float) -> None:
        self.newest: Frame | Outage | None = None
        self.has_answered = self._segmented = False
        self.stopping = threading.Event()
        self._camera, self._changed, self._every = camera, changed, every
        self._feed, self._health = Feed(camera.name, live=True), PictureHealth(frozen_after)
        self._started, self._numbers = time.monotonic(), itertools.count()
        self._taken: Frame | Outage | None = None
        self.thread = threading.Thread(target=self._keep_reading, name="crowdzoo-camera", daemon=True)
        self.thread.start()

    def has_news(self) -> bool:
        newest, taken = self.newest, self._taken
        if not isinstance(newest, Outage) and self._now() - (newest.time if newest else 0) > _SILENT_SECONDS:
            self.newest = newest = self._outage("disconnected", "no picture is arriving")
        if isinstance(newest, Outage) and isinstance(taken, Outage) and newest.status == taken.status:
            return self._now() - taken.time >= _REPEAT_OUTAGE_SECONDS
        if isinstance(newest, Frame) and isinstance(taken, Frame):
            return newest.frame - taken.frame >= self._every
        return newest is not None

    def take(self) -> Frame | Outage:
        assert self.newest is not None
        if isinstance(self.newest, Outage):  # each report of it has its own time
            self._taken = self._outage(self.newest.status, self.newest.reason)
        else:
            self._taken = self.newest
        return self._taken

    def _keep_reading(self) -> None:
        while not self.stopping.is_set():
            try:
                reason = self._read_connection()
            except ImageError as error:
                reason = error.reason
            except Exception as error:  # whatever it is, the camera must read as out, and be tried again
                reason = cause(error)
            if reason:
                self._publish(self._outage("disconnected", reason))
            self.stopping.wait(_RETRY_SECONDS)

    def _read_connection(self) -> str:
        """Why it ended, or nothing if that was to be expected."""
        patience = _SEGMENT_SECONDS if self._segmented else READ_SECONDS
        with open_video(self._camera.address, self._camera.name, read_seconds=patience) as container:
            if container.format.name == "hls" and not self._segmented:
                self._segmented = True
                return ""  # to be opened again, with time to wait for a segment
            stream, decoder, shown = container.streams.best("video"), Decoder(), False
            stream.codec_context.thread_type = "SLICE"  # frame threads hold frames back
            for packet, fresh in _packets(container, stream):
                # A segment comes all at once, and is played out a little faster than it was filmed.
                pause = 0.9 * float((packet.duration or 0) * packet.time_base) if self._segmented else 0
                if self.stopping.wait(pause):
                    break
                for decoded in decoder.decode(packet):
                    if fresh:
                        self.has_answered = shown = True
                        self._publish(self._frame_or_outage(decoded))
            is_snapshot = shown and is_still(container)
            return "" if is_snapshot else "the stream ended"

    def _frame_or_outage(self, decoded: av.VideoFrame | None) -> Frame | Outage:
        now, number = self._now(), next(self._numbers)
        if decoded is None:
            return self._outage("damaged", "the picture is damaged")
        if fault := self._health.fault(decoded, now):
            return self._outage(fault, f"the picture is {fault}")
        return Frame(decoded, self._feed, number, now, datetime.now(UTC))

    def _publish(self, item: Frame | Outage) -> None:
        with self._changed:
            self.newest = item
            self._changed.notify_all()

    def _outage(self, status: str, reason: str) -> Outage:
        return Outage(self._feed, status, reason, self._now(), datetime.now(UTC))

    def _now(self) -> float:
        return time.monotonic() - self._started
