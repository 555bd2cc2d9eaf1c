"""Decode a JPEG only if all of its pixels are there. libjpeg paints over those that are missing."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crowdzoo.errors import is_installed

try:
    import simplejpeg
except ModuleNotFoundError:  # it has no build for Python 3.15
    simplejpeg = None

JPEG_START = b"\xff\xd8"
JPEG_SCALES = (1, 1 / 2, 1 / 4, 1 / 8)  # those that its decoder gives directly

_MARKER = re.compile(b"\xff[^\0\xff]")
_SEQUENTIAL, _PROGRESSIVE, _SCAN, _END, _FIRST_RESTART = (0xC0, 0xC1), 0xC2, 0xDA, 0xD9, 0xD0
_READ_AHEAD = 16  # bytes that the decoder may want, past those that it uses
_SPARE = 64  # bytes of anything that cameras leave after the last pixel
_MISSING = "a part of its picture data is missing"


def quick_jpeg(content: object, size: tuple[int, int]) -> NDArray[np.uint8] | None:
    """Pillow's pixels without its two extra copies. None leaves any unusual file to `watched_jpeg`."""
    if not simplejpeg or not isinstance(content, bytes) or not content.startswith(JPEG_START):
        return None
    width, height = size
    try:
        if simplejpeg.decode_jpeg_header(content)[2] not in ("YCbCr", "Gray"):
            return None
        pixels = simplejpeg.decode_jpeg(content, min_width=width, min_height=height, strict=True)
    except (ValueError, KeyError) as error:
        if "premature end of data segment" in str(error):
            raise ValueError(_MISSING) from None
        return None
    spare = {pixels.shape[0] - height, pixels.shape[1] - width}  # it rounds sizes up
    return pixels[:height, :width] if spare <= {0, 1} else None


@contextmanager
def watched_jpeg(content: bytes) -> Iterator[io.BytesIO]:
    """A stream for Pillow to decode within the block, which raises if the file turns out to be damaged.

    With no end marker to stop at, the decoder fails if the data runs out before the last pixel. Where it
    stops reading tells whether it reached that pixel too soon.
    """
    kind, components, scans = _layout(content)
    if kind not in (*_SEQUENTIAL, _PROGRESSIVE) or not scans:
        yield io.BytesIO(content)
        return
    first, end = scans[0], scans[-1].end
    is_closed = content[end : end + 2] == bytes((0xFF, _END))
    # A broken copy can end in zeros, which the decoder would take for picture data.
    data = content[:end].rstrip(b"\xff" if is_closed else b"\xff\0")
    if kind == _PROGRESSIVE or first.header[0] < components:
        data += bytes((0xFF, _END))
        _check_scans([scan.header for scan in scans], components, data, progressive=kind == _PROGRESSIVE)
        yield io.BytesIO(data)
        return
    unpadded = len(data.rstrip(data[-1:]))
    stops = (unpadded - _SPARE, unpadded + _READ_AHEAD, len(data) - _SPARE)
    stream = _StoppingStream(data + bytes(_READ_AHEAD), [stop for stop in stops if stop > first.start])
    yield stream
    if is_closed and stream.furthest <= stops[2] and not stops[0] < stream.furthest <= stops[1]:
        raise ValueError(_MISSING)


class _Scan(NamedTuple):
    header: bytes
    start: int
    end: int


class _StoppingStream(io.BytesIO):
    """No read crosses a stop, so `furthest` tells which of them the reader had to pass."""

    def __init__(self, content: bytes, stops: list[int]) -> None:
        super().__init__(content)
        self._stops, self.furthest = stops, 0

    def read(self, size: int | None = -1, /) -> bytes:
        at = self.tell()
        if size and size > 0:
            size = min([size, *(stop - at for stop in self._stops if stop > at)])
        data = super().read(size)
        self.furthest = max(self.furthest, at + len(data))
        return data


def _layout(content: bytes) -> tuple[int, int, list[_Scan]]:
    """The kind of coding, the number of components, and the scans."""
    kind, components, at = 0, 0, 2
    scans: list[_Scan] = []
    while (found := _MARKER.search(content, at)) and (marker := found[0][1]) != _END:
        if scans and marker not in (_SCAN, 0xC4, 0xDB, 0xDD):  # a trailer, where tables or a scan would be
            break
        at = found.end() + int.from_bytes(content[found.end() : found.end() + 2])
        header = content[found.end() + 2 : at]
        if marker in (*_SEQUENTIAL, _PROGRESSIVE):
            kind, components = marker, header[5]
        elif marker == _SCAN:
            scans.append(_Scan(header, at, _scan_end(content, at)))
            at = scans[-1].end
            if kind != _PROGRESSIVE and header[0] == components:
                break
    return kind, components, scans


def _scan_end(content: bytes, start: int) -> int:
    """Restart markers count in turn. One that is out of turn follows a hole, and so ends what is good."""
    for number, found in enumerate(_MARKER.finditer(content, start)):
        if found[0][1] != _FIRST_RESTART + number % 8:
            return found.start()
    return len(content)


def _check_scans(headers: list[bytes], components: int, content: bytes, *, progressive: bool) -> None:
    """libjpeg reads all of a file of several scans before its first pixel, so FFmpeg is asked instead."""
    finished = {
        (component, coefficient)
        for header in headers
        if not (progressive and header[-1] & 15)
        for component in header[1:-3:2]
        for coefficient in (range(header[-3], header[-2] + 1) if progressive else range(64))
    }
    if len(finished) < 64 * components:
        raise ValueError(_MISSING)
    if is_installed("av"):  # GPU images lack it
        import av

        decoder = av.CodecContext.create("mjpeg", "r")
        decoder.options = {"err_detect": "explode", "flags": "gray"}
        try:
            decoder.decode(av.Packet(content))
        except av.InvalidDataError:
            raise ValueError(_MISSING) from None
        except av.error.PatchWelcomeError:  # a sampling that only libjpeg knows
            pass
