"""What an HTTP address turns out to hold: a photo, a recording, or a camera."""

import re
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av

from crowdzoo.errors import ImageError, TooLargeError
from crowdzoo.inputs.addresses import Camera, redacted
from crowdzoo.inputs.logins import escaped_readings
from crowdzoo.inputs.picture import MAX_FILE_BYTES, Picture, starts_as_video
from crowdzoo.inputs.video.frames import (
    LOGIN_REFUSED,
    NO_ANSWER,
    UNDECODABLE,
    UNKNOWN_FORMAT,
    cause,
    escaped,
    is_still,
    open_video,
)
from crowdzoo.inputs.video.network import download, packets_of
from crowdzoo.inputs.video.recordings import frames_of, read_file

_STILL_PACKETS = 3
_ENDLESS_BYTES = 2**31 - 1  # some cameras announce a huge length in place of none
_PHOTO_START = re.compile(
    rb"(?s).{4}(ftyp(hei|hev|mif|msf|avi)|jP  )|\xff\xd8|\x89PNG|GIF8"
    rb"|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|BM|P[56]\s"
)
_PHOTO_BRANDS = ("hei", "hev", "mif", "msf", "avi")
_UNTIMED_FORMATS = ("hls", "mpjpeg", "mjpeg")  # their pace tells nothing
_LONGEST_BACKLOG = 60.0  # seconds of video that a live server may send at once


def read_address(address: str, every: int, *, may_be_camera: bool) -> Iterator[Picture | Camera | ImageError]:
    """One that cannot be opened is an error, unless it `may_be_camera`, and so may answer later."""
    address, name = address.strip(), redacted(address.strip())
    # A camera tries each reading of its password itself.
    *others, last = [address] if may_be_camera else escaped_readings(address)
    for reading in others:
        with closing(_read(reading, name, every, may_be_camera=may_be_camera)) as items:
            first = next(items)
            if getattr(first, "reason", None) != LOGIN_REFUSED:
                yield from chain([first], items)
                return
    yield from _read(last, name, every, may_be_camera=may_be_camera)


def _read(
    address: str, name: str, every: int, *, may_be_camera: bool
) -> Generator[Picture | Camera | ImageError]:
    try:
        try:
            container = open_video(address, name)
        except ImageError as error:
            # FFmpeg refuses large or tiled photos, and gives up on a long way to an MP4's index.
            is_worth_fetching = error.reason == UNDECODABLE or (
                error.reason in (UNKNOWN_FORMAT, NO_ANSWER) and not may_be_camera
            )
            otherwise = Camera(address, name) if may_be_camera else error
            yield from _downloaded(address, name, every, otherwise) if is_worth_fetching else [otherwise]
        else:
            yield from _opened(container, address, name, every)
    except (av.FFmpegError, OSError) as error:
        yield ImageError(name, cause(error))
    except ImageError as error:
        yield error


def _opened(container: Any, address: str, name: str, every: int) -> Iterator[Picture | Camera | ImageError]:
    with container:
        kind, has_begun = container.format.name, False
        if is_still(container) and container.streams.best("video").codec_context.name in ("mjpeg", "png"):
            packets = list(islice(packets_of(container), _STILL_PACKETS + 1))
            is_photo = len(packets) <= _STILL_PACKETS  # more would be a camera sending bare pictures
            yield Picture(b"".join(map(bytes, packets)), source=name) if is_photo else Camera(address, name)
            return
        if is_still(container) or kind in ("gif", "apng") or _is_heif(container):
            read_again = _downloaded(address, name, every, ImageError(name, UNKNOWN_FORMAT))
        elif container.duration or (kind != "hls" and 0 < (container.size or 0) < _ENDLESS_BYTES):
            try:
                for frame in frames_of([container], name, every):
                    has_begun = True
                    yield frame
                return
            except ImageError as error:
                if has_begun or "mp4" not in kind:
                    raise
                # Its index is at its end, and the server cannot go back.
                read_again = _downloaded(address, name, every, error)
        elif kind not in _UNTIMED_FORMATS and _outruns_the_clock(container):
            read_again = _recording(address, name, every)
        else:
            read_again = iter([Camera(address, name)])
    yield from read_again


def _is_heif(container: Any) -> bool:
    return container.metadata.get("major_brand", "").startswith(_PHOTO_BRANDS)


def _outruns_the_clock(container: Any) -> bool:
    """With no stated length, only its pace tells a recording: to its end, it comes faster than it plays."""
    stream = container.streams.best("video")
    frame_seconds = 1 / float(stream.average_rate or stream.guessed_rate or 25)
    total, recent, since = 0.0, 0.0, time.monotonic()
    try:
        for packet in packets_of(container):
            if packet.stream is stream and packet.size:
                total, recent = total + frame_seconds, recent + frame_seconds
            waited = time.monotonic() - since
            if total > _LONGEST_BACKLOG or (waited > 1 and recent < 1.5 * waited):
                return total > _LONGEST_BACKLOG
            if waited > 1:
                recent, since = 0.0, time.monotonic()
    except av.FFmpegError:
        return False
    return recent >= 1.5 * (time.monotonic() - since)


def _recording(address: str, name: str, every: int) -> Iterator[Picture | Camera | ImageError]:
    with open_video(address, name) as container:
        yield from frames_of([container], name, every)


def _downloaded(
    address: str, name: str, every: int, otherwise: Camera | ImageError
) -> Iterator[Picture | Camera | ImageError]:
    """Read like a local file, if it starts like a photo or an MP4."""
    with closing(download(escaped(address))) as parts:
        try:
            start = b"".join(islice(parts, 2))
        except av.FFmpegError:
            start = b""
        is_photo = _PHOTO_START.match(start)
        if not is_photo and not (starts_as_video(start) and start[4:8].isalpha()):
            yield otherwise
            return
        with tempfile.TemporaryDirectory(prefix="crowdzoo-") as folder:
            with (file := Path(folder, "download")).open("wb") as stream:
                for part in chain([start], parts):
                    stream.write(part)
                    if stream.tell() > MAX_FILE_BYTES:
                        limit = f"{MAX_FILE_BYTES // 2**30} GiB"
                        raise TooLargeError(name, f"over the limit of {limit} for a download")
            if is_photo:
                yield Picture(file.read_bytes(), source=name)
            else:
                yield from read_file(str(file), every, name)
