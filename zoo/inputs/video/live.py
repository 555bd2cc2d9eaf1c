"""Cameras. A thread reads each as fast as it sends and keeps the newest frame alone, so lag never builds."""

import itertools
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import av

from crowdzoo.errors import ImageError
from crowdzoo.inputs.addresses import Camera, Feed, refuse_namesakes
from crowdzoo.inputs.video.connection import Connector
from crowdzoo.inputs.video.frames import LOGIN_REFUSED, READ_SECONDS, Decoder, Frame, cause, is_still
from crowdzoo.inputs.video.gaps import Gap
from crowdzoo.inputs.video.health import PictureHealth

_RETRY_SECONDS = 1.0
_REPEAT_OUTAGE_SECONDS = 5.0
_REFUSED_SECONDS = (60, 300, 1800)  # cameras lock an account after about five wrong passwords
_PATIENT_SECONDS = 20.0  # for a segment, or a slow camera's next frame
_SLOW_FRAMES = 3  # a camera that falls silent after fewer may only be slow
_FIRST_ANSWER_SECONDS = 30.0
_WAITED_SECONDS, _CATCH_UP_SECONDS = 0.01, 1.0
_OVERTAKEN_SECONDS = 2.0
_SILENT = "no picture is arriving"
_SILENT_SECONDS = 12.0  # longer than a connection may take; a stream of undecodable packets never times out


def watch(
    cameras: Sequence[Camera], *, every: int, frozen_after: float, wait_for_cameras: bool
) -> Generator[Frame | Gap | ImageError]:
    """Each camera's newest frame in turn, without end. One must answer, unless `wait_for_cameras`."""
    refuse_namesakes(cameras)
    changed = threading.Condition()
    readers = [_Reader(camera, changed, every, frozen_after) for camera in cameras]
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


def _errors_if_none_answers(readers: Sequence["_Reader"], changed: threading.Condition) -> list[ImageError]:
    """Waits until one has answered, or all have failed."""
    with changed:
        while not any(reader.has_answered for reader in readers):
            if all(errors := [reader.first_error() for reader in readers]):
                return list(filter(None, errors))
            changed.wait(0.2)
    return []


def _packets(container: Any, stream: Any) -> Iterator[tuple[Any, bool]]:
    """Each packet, and whether it is fresh. Those that piled up while FFmpeg studied the stream are not."""
    fresh = container.format.name in ("hls", "mpjpeg", "mjpeg") or is_still(container)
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


class _LiveFrame(Frame):
    unfrozen: float
    """See `PictureHealth.alive`."""

    @property
    def alive(self) -> float:
        """The last time at which the picture is known to have shown its scene as it was."""
        return min(self.unfrozen, self.feed.trusted_until)


class _Reader:
    def __init__(self, camera: Camera, changed: threading.Condition, every: int, frozen_after: float) -> None:
        self.has_answered = self._patient = False
        self.stopping = threading.Event()
        self._connector, self._changed, self._every = Connector(camera), changed, every
        self._feed, self._health = Feed(camera.name, live=True), PictureHealth(frozen_after)
        self._started, self._numbers = time.monotonic(), itertools.count()
        self._failures = self._refusals = 0
        self._rotation, self._period = camera.rotation, 1 / camera.rate if camera.rate else 0.0
        self._next_count = self._last_picture = 0.0
        self._newest: Frame | Gap | None = None
        self._taken: Frame | Gap | None = None
        self._overtaken: Frame | None = None
        """A frame that an outage followed before it was taken."""
        self.thread = threading.Thread(target=self._keep_reading, name="crowdzoo-camera", daemon=True)
        self.thread.start()

    def first_error(self) -> ImageError | None:
        """Why it has never answered, once that is no passing fault."""
        outage = self._newest if isinstance(self._newest, Gap) else None
        if outage and (self._failures > 1 or self._refusals or outage.time > READ_SECONDS):
            return ImageError(outage.source, outage.reason)
        return ImageError(self._feed.source, _SILENT) if self._now() > _FIRST_ANSWER_SECONDS else None

    def has_news(self) -> bool:
        newest, taken = self._newest, self._taken
        if not isinstance(newest, Gap) and self._now() - (newest.time if newest else 0) > _SILENT_SECONDS:
            self._newest = newest = self._outage("disconnected", _SILENT)
        if self._overtaken and self._now() - self._overtaken.time > _OVERTAKEN_SECONDS:
            self._overtaken = None
        newest = self._overtaken or newest
        if isinstance(newest, Gap) and isinstance(taken, Gap) and newest.status == taken.status:
            return self._now() - taken.time >= _REPEAT_OUTAGE_SECONDS
        return isinstance(newest, Gap) or (self._is_due(newest) and self._now() >= self._next_count)

    def take(self) -> Frame | Gap:
        item, self._overtaken = self._overtaken or self._newest, None
        assert item is not None
        if isinstance(item, Gap):
            item = self._outage(item.status, item.reason)  # each report of an outage has its own time
            self._next_count = min(self._next_count, item.time + _RETRY_SECONDS)
        else:  # a frame that comes a little late does not put off the next
            self._next_count = max(self._next_count + self._period, self._now() + self._period / 4)
        self._taken = item
        return item

    def _is_due(self, frame: Frame | None) -> bool:
        if frame and isinstance(self._taken, Frame):
            return frame.frame - self._taken.frame >= self._every
        return frame is not None

    def _keep_reading(self) -> None:
        while not self.stopping.is_set():
            try:
                reason = self._read_connection()
            except ImageError as error:
                reason = error.reason
            except Exception as error:  # whatever it is, the camera must read as out, and be tried again
                reason = cause(error)
            pause = _RETRY_SECONDS
            if reason == LOGIN_REFUSED:
                pause = _REFUSED_SECONDS[min(self._refusals, len(_REFUSED_SECONDS) - 1)]
                self._refusals += 1
            if reason:
                self._failures += 1
                self._publish(self._outage("disconnected", reason))
            self.stopping.wait(pause)

    def _read_connection(self) -> str:
        """Why it ended, or nothing if that was to be expected."""
        with self._connector.open(_PATIENT_SECONDS if self._patient else READ_SECONDS) as container:
            self._refusals, is_segmented = 0, container.format.name == "hls"
            if is_segmented and not self._patient:
                self._patient = True
                return ""  # to be opened again, with time to wait for a segment
            reason, frames, opened = "the stream ended", 0, self._now()
            arrived = opened
            try:
                for is_shown in self._play(container, is_segmented):
                    frames, arrived = frames + is_shown, self._now()
            except av.FFmpegError as error:
                reason = cause(error)
            if is_still(container) and frames:
                return ""  # a snapshot
            if not self._patient and frames < _SLOW_FRAMES and self._now() - arrived > 0.9 * READ_SECONDS:
                self._patient = True
                return ""
            self._patient &= is_segmented or frames < max(_SLOW_FRAMES, arrived - opened)
            return reason

    def _play(self, container: Any, is_segmented: bool) -> Iterator[bool]:
        """Publishes the frames, and says of each whether it was fresh enough for that."""
        stream, decoder = container.streams.best("video"), Decoder()
        stream.codec_context.thread_type = "SLICE"  # frame threads hold frames back
        for packet, fresh in _packets(container, stream):
            # A segment comes all at once, and is played out a little faster than it was filmed.
            pause = 0.9 * float((packet.duration or 0) * packet.time_base) if is_segmented else 0
            if self.stopping.wait(pause):
                break
            for decoded in decoder.decode(packet):
                if fresh:
                    self.has_answered = True
                    self._publish(self._frame_or_outage(decoded))
                yield fresh

    def _frame_or_outage(self, decoded: av.VideoFrame | None) -> Frame | Gap:
        now, number = self._now(), next(self._numbers)
        if decoded is None:
            return self._outage("damaged", "the picture is damaged")
        if fault := self._health.fault(decoded, now):
            return self._outage(fault, f"the picture is {fault}")
        frame = _LiveFrame(decoded, self._feed, number, now, datetime.now(UTC), self._rotation)
        frame.unfrozen, self._last_picture = self._health.alive, now
        return frame

    def _publish(self, item: Frame | Gap) -> None:
        """A slow model must not meet only the gaps of a camera that keeps failing for a moment."""
        with self._changed:
            if isinstance(item, Frame):
                self._overtaken = None
            elif isinstance(self._newest, Frame) and self._is_due(self._newest):
                self._overtaken = self._newest
            self._newest = item
            self._changed.notify_all()

    def _outage(self, status: str, reason: str) -> Gap:
        now, since = self._now(), self._health.changed if status == "frozen" else self._last_picture
        return Gap(self._feed, status, reason, now, datetime.now(UTC), lasted=now - since)

    def _now(self) -> float:
        return time.monotonic() - self._started
