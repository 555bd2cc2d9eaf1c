"""Video that has an end: every frame in order, with its own timestamp."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import av

from crowdzoo.errors import ImageError
from crowdzoo.images import Picture
from crowdzoo.video.addresses import Camera, Feed, redacted
from crowdzoo.video.frames import Decoder, Frame, cause, is_still, open_video

_MISSING_SECONDS = 1.0  # containers round their stated length
_WORTH_SEEKING = 10.0  # seconds
_STILL_PACKETS = 3
_ENDLESS_BYTES = 2**31 - 1  # some cameras announce a huge length in place of none


def read_file(path: str, every: int = 1, name: str | None = None) -> Iterator[Frame | ImageError]:
    """An error comes after the frames that could be read."""
    try:
        with _open_file(path) as container:
            yield from _frames(container, name or path, every)
    except ImageError as error:
        yield ImageError(name or path, error.reason)


def count_frames(path: str) -> int:
    """By its packets, since many containers do not say."""
    with _open_file(path) as container:
        try:
            return sum(packet.size > 0 for packet in container.demux(container.streams.best("video")))
        except av.FFmpegError as error:
            raise ImageError(Path(path).name, f"damaged ({cause(error)})") from None


def read_address(address: str, every: int, *, may_be_camera: bool) -> Iterator[Picture | Camera | ImageError]:
    """What an HTTP address turns out to hold: a photo, a recording's frames, or a camera.

    One that cannot be opened is an error, unless it `may_be_camera`, and so may answer later.
    """
    name, container = redacted(address.strip()), None
    try:
        with open_video(address.strip(), name) as container:
            if is_still(container):
                packets: list[av.Packet] = []
                with suppress(av.error.OSError):  # how a body of no stated length ends; Picture notices a cut
                    packets.extend(islice(container.demux(), _STILL_PACKETS + 1))
                if len(packets) <= _STILL_PACKETS:  # more would be a camera sending bare JPEGs
                    yield Picture(b"".join(map(bytes, packets)), source=name)
                    return
            elif container.duration or (
                container.format.name != "hls" and 0 < (container.size or 0) < _ENDLESS_BYTES
            ):
                yield from _frames(container, name, every)
                return
        yield Camera(address)
    except av.FFmpegError as error:
        yield ImageError(name, cause(error))
    except ImageError as error:
        yield Camera(address) if container is None and may_be_camera else error


def spread_frames(path: str, most: int) -> Iterator[Frame]:
    """Up to `most` frames from all over a file, at least half a second apart."""
    with _open_file(path) as container:
        stream, start = container.streams.best("video"), (container.start_time or 0) / av.time_base
        gap, due, feed = max(0.5, (container.duration or 0) / av.time_base / most), 0.0, Feed(path)
        frames = container.decode(stream)
        try:
            for index in range(most):
                if gap > _WORTH_SEEKING:
                    container.seek(int((start + index * gap) * av.time_base))
                    frames, due = container.decode(stream), 0
                decoded = next((one for one in frames if one.time is None or one.time >= due), None)
                if decoded is None:
                    return
                due = (decoded.time or 0) + gap
                yield Frame(decoded, feed, index, due - gap - start)
        except av.FFmpegError as error:
            raise ImageError(path, f"damaged ({cause(error)})") from None


def _open_file(path: str) -> Any:
    if Path(path).exists() and not Path(path).is_file():  # opening a pipe would wait for ever
        raise ImageError(path, "not a regular file")
    return open_video(path, path, is_file=True)


def _frames(container: Any, name: str, every: int) -> Iterator[Frame]:
    stream = container.streams.best("video")
    stream.codec_context.thread_type = "AUTO"
    feed = Feed(name, rate=float(stream.average_rate or stream.guessed_rate or 25))
    decoder, index, damaged = Decoder(), 0, 0
    time, offset, reached = -1 / feed.rate, None, 0.0
    try:
        for packet in container.demux():
            if packet.pts is not None:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            for decoded in decoder.decode(packet):
                if decoded is None:
                    index, damaged = index + 1, damaged + 1
                    continue
                following = time + 1 / feed.rate
                if decoded.time is not None and (
                    offset is None or decoded.time - offset < time - _MISSING_SECONDS
                ):
                    offset = decoded.time - following  # the start, or a clock that was reset
                stated = None if decoded.time is None or offset is None else decoded.time - offset
                time = stated if stated is not None and stated > time else following
                if index % every == 0:
                    yield Frame(decoded, feed, index, time)
                index += 1
    except av.FFmpegError as error:
        raise ImageError(name, f"could not be read past {max(time, 0):.1f} s ({cause(error)})") from None
    length = (container.duration or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file
        length = max(length, float(stream.frames * stream.time_base))
    if index == damaged:
        raise ImageError(name, "no frame of it could be decoded")
    if max(reached, time + 1 / feed.rate) < length - max(_MISSING_SECONDS, 2 / feed.rate):
        raise ImageError(name, f"truncated: it ends at {time:.1f} s of {length:.1f}")
    if damaged:
        raise ImageError(name, f"{damaged} damaged frames were left out")
