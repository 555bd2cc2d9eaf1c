"""Video that has an end: every frame in order, with its own timestamp."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import av

from crowdzoo.errors import ImageError
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.video.coverage import MISSING_SECONDS, Coverage
from crowdzoo.inputs.video.decoder import Decoder
from crowdzoo.inputs.video.frames import Frame, cause, open_video
from crowdzoo.inputs.video.layout import ends_early, lacks_data, transport_parts
from crowdzoo.inputs.video.network import packets_of

_WORTH_SEEKING = 10.0  # seconds


def read_file(path: str, every: int = 1, name: str | None = None) -> Iterator[Frame | ImageError]:
    """An error comes after the frames that could be read."""
    try:
        with _open_file(path) as container:
            format = container.format.name
            parts = transport_parts(Path(path)) if format == "mpegts" else []
            containers = _each_part(path, parts) if len(parts) > 1 else [container]
            yield from frames_of(containers, name or path, every, is_cut=ends_early(Path(path), format))
            if lacks_data(Path(path), format):
                raise ImageError(path, "truncated or damaged: a part of it is missing")
    except ImageError as error:
        yield ImageError(name or path, error.reason)


def count_frames(path: str) -> int:
    """By its packets, since many containers do not say."""
    with _open_file(path) as container:
        try:
            return sum(packet.size > 0 for packet in container.demux(container.streams.best("video")))
        except av.FFmpegError as error:
            raise ImageError(Path(path).name, f"damaged ({cause(error)})") from None


def spread_frames(path: str, most: int) -> Iterator[Frame]:
    """Up to `most` frames from all over a file, at least half a second apart."""
    with _open_file(path) as container:
        stream, start = container.streams.best("video"), (container.start_time or 0) / av.time_base
        gap, due, feed = max(0.5, (container.duration or 0) / av.time_base / most), 0.0, Feed(path)
        frames = _good_frames(container, stream)
        try:
            for index in range(most):
                if gap > _WORTH_SEEKING:
                    container.seek(int((start + index * gap) * av.time_base))
                    frames, due = _good_frames(container, stream), 0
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
    if Path(path).is_file() and not Path(path).stat().st_size:
        raise ImageError(path, "not a video: the file is empty")
    return open_video(path, path, is_file=True)


def _good_frames(container: Any, stream: Any) -> Iterator[av.VideoFrame]:
    decoder = Decoder()
    return (frame for packet in container.demux(stream) for frame in decoder.decode(packet) if frame)


def _each_part(path: str, parts: list[tuple[int, int]]) -> Iterator[Any]:
    for part in parts:
        with open_video(path, path, is_file=True, part=part) as container:
            yield container


def frames_of(containers: Iterable[Any], name: str, every: int, *, is_cut: bool = False) -> Iterator[Frame]:
    """One recording, of one or more parts. `is_cut` puts the last frame of each in doubt."""
    feed, offset, fault = None, None, None
    index, damaged, time = 0, 0, 0.0
    for container in containers:
        stream = container.streams.best("video")
        if feed is None:
            feed = Feed(name, rate=float(stream.average_rate or stream.guessed_rate or 25))
            time = -1 / feed.rate
        coverage = Coverage(container, stream, feed.rate)
        try:
            for decoded in _decoded(container, stream, coverage, is_cut):
                if decoded is None:
                    index, damaged = index + 1, damaged + 1
                    continue
                following = time + 1 / feed.rate
                if decoded.time is not None and (
                    offset is None or decoded.time - offset < time - MISSING_SECONDS
                ):
                    offset = decoded.time - following  # the start, or a clock that was reset
                stated = None if decoded.time is None or offset is None else decoded.time - offset
                time = stated if stated is not None and stated > time else following
                if index % every == 0:
                    yield Frame(decoded, feed, index, time)
                index += 1
        except av.FFmpegError as error:
            raise ImageError(name, f"could not be read past {max(time, 0):.1f} s ({cause(error)})") from None
        fault = fault or coverage.fault(time)
    if index == damaged:
        raise ImageError(name, "no frame of it could be decoded")
    if fault or is_cut:
        raise ImageError(name, fault or f"truncated: it ends at {time:.1f} s")
    if damaged:
        raise ImageError(name, f"{damaged} damaged frames were left out")


def _decoded(container: Any, stream: Any, coverage: Coverage, is_cut: bool) -> Iterator[av.VideoFrame | None]:
    stream.codec_context.thread_type = "AUTO"
    decoder = Decoder()

    def packets() -> Iterator[Any]:
        for packet in packets_of(container):
            if packet.size and coverage.add(packet) and not packet.is_keyframe:
                decoder.distrust(packet)
            if packet.size and packet.stream is stream:
                yield packet

    end: Any = av.Packet()  # an empty one draws the remaining frames out of the decoder
    end.stream, end.time_base = stream, stream.time_base
    for packet, following in pairwise(chain(packets(), [end, None])):
        if is_cut and following is end:
            decoder.distrust(packet)
        yield from decoder.decode(packet)
