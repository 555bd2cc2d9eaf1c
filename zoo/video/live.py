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
from crowdzoo.video.frames import READ_SECONDS, Frame, SoundFrames, cause, is_still, open_video
from crowdzoo.video.health import PictureHealth

_RETRY_SECONDS = 1.0
_REPEAT_OUTAGE_SECONDS = 5.0
_SEGMENT_SECONDS = 20.0
_WAITED_SECONDS, _CATCH_UP_SECONDS = 0.01, 1.0
_SILENT_SECONDS = 12.0  # longer than a connection may take; a stream of undecodable packets never times out


def watch(
    cameras: Sequence[Camera], *, every: int, frozen_after: float, patient: bool
) -> Generator[Frame | Outage | ImageError]:
    """Each camera's newest frame in turn, without end. Only if `patient` may none answer at first."""
    changed = threading.Condition()
    readers, names = [], Counter[str]()
    for camera in cameras:  # two addresses may differ in their secrets alone
        names[camera.name] += 1
        own = (
            camera
            if names[camera.name] == 1
            else replace(camera, name=f"{camera.name} ({names[camera.name]})")
        )
        readers.append(_Reader(own, changed, every, frozen_after))
    try:
        with changed:
            while not patient and not any(reader.has_answered for reader in readers):
                if all(isinstance(reader.newest, Outage) for reader in readers):
                    break
                changed.wait(0.2)
            failed = (
                []
                if patient or any(reader.has_answered for reader in readers)
                else [r.newest for r in readers]
            )
        yield from (
            ImageError(outage.source, outage.reason) for outage in failed if isinstance(outage, Outage)
        )
        while not failed:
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
        self._taken = (
            self._outage(self.newest.status, self.newest.reason)
            if isinstance(self.newest, Outage)
            else self.newest
        )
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
                return ""
            stream, sound, shown = container.streams.best("video"), SoundFrames(), 0
            stream.thread_type = "SLICE"  # frame threads hold frames back
            for packet, fresh in _packets(container, stream):
                # A segment comes all at once, and is played out a little faster than it was filmed.
                if self.stopping.wait(
                    0.9 * float((packet.duration or 0) * packet.time_base) * self._segmented
                ):
                    break
                for decoded in sound.of(packet):
                    if not fresh:
                        continue
                    now, number, self.has_answered, shown = self._now(), next(self._numbers), True, shown + 1
                    fault = "damaged" if decoded is None else self._health.fault(decoded, now)
                    if fault or decoded is None:
                        self._publish(self._outage(str(fault), f"the picture is {fault}"))
                    else:
                        self._publish(Frame(decoded, self._feed, number, now, datetime.now(UTC)))
            return (
                "" if shown and is_still(container) else "the stream ended"
            )  # a snapshot is asked for again

    def _publish(self, item: Frame | Outage) -> None:
        with self._changed:
            self.newest = item
            self._changed.notify_all()

    def _outage(self, status: str, reason: str) -> Outage:
        return Outage(self._feed, status, reason, self._now(), datetime.now(UTC))

    def _now(self) -> float:
        return time.monotonic() - self._started
