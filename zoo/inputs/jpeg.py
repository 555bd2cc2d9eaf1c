"""Decode a JPEG only if all of its pixels are there. libjpeg paints over those that are missing."""

import io
import math
import re
from itertools import chain, cycle, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

try:
    import simplejpeg
except ModuleNotFoundError:  # it has no build for Python 3.15
    simplejpeg = None

JPEG_START = b"\xff\xd8"
JPEG_SCALES = (1, 1 / 2, 1 / 4, 1 / 8)  # those that its decoder gives directly

_MARKER = re.compile(b"\xff[^\0\xff]")
_SEQUENTIAL, _PROGRESSIVE, _SCAN, _END = (0xC0, 0xC1), 0xC2, 0xDA, 0xD9
_RESTARTS = [bytes((0xFF, marker)) for marker in range(0xD0, 0xD8)]
_END_MARKER = bytes((0xFF, _END))
_HOLE = bytes(512)
_PROBE = 8  # bytes
_READ_AHEAD = 8 + _PROBE  # the decoder may want 8 bytes past those that it uses
_SPARE = 64  # bytes of anything that cameras leave after the last pixel
_MISSING = "a part of its picture data is missing"


def quick_jpeg(content: object, size: tuple[int, int]) -> NDArray[np.uint8] | None:
    """Pillow's pixels without its two extra copies. None leaves any unusual file to `WatchedJpeg`."""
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


def has_hole_of_zeros(content: bytes) -> bool:
    """For a video's frame. A flat picture can be coded as zeros too, so one that has many is decoded."""
    if _HOLE not in (content.rpartition(_END_MARKER)[0] or content):
        return False
    try:
        image = WatchedJpeg(content)
        if image.width * image.height > (Image.MAX_IMAGE_PIXELS or math.inf):
            return True
        image.draft(None, (1, 1))
        image.load()
    except (ValueError, IndexError):
        return True
    except (SyntaxError, OSError):  # a header that only FFmpeg may know
        pass
    return False


class WatchedJpeg(JpegImagePlugin.JpegImageFile):
    """Loading it raises if a scan has too little data for its pixels, or too much.

    libjpeg passes over both. But with no marker to stop at, it shows where in the data each scan ends.
    """

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self._content = content

    def load(self) -> Any:
        scans = _scans(self._content) if self.tile else []
        if scans:
            (tile,) = self.tile
            self.load_prepare()
            decoder = Image._getdecoder(self.mode, tile.codec_name, tile.args, self.decoderconfig)
            try:
                decoder.setimage(self.im, tile.extents)
                _decode(_Feeder(decoder), self._content, scans)
            finally:
                decoder.cleanup()
            self.tile = []
        return super().load()


class _Scan(NamedTuple):
    header: bytes
    start: int
    end: int
    next_restart: bytes


class _Feeder:
    def __init__(self, decoder: Any) -> None:
        self._decoder, self._unused, self.is_finished = decoder, b"", False

    def feed(self, data: bytes) -> bool:
        """Whether all of it was used."""
        if not self.is_finished:
            data = self._unused + data
            used, error = self._decoder.decode(data)
            if error < 0:
                raise ValueError("its picture data is broken")
            self.is_finished, self._unused = used < 0, data[used:]
        return self.is_finished or not self._unused

    def skips_end_of(self, data: bytes) -> bool:
        """libjpeg takes picture data several bytes at a time, but looks for a marker byte by byte."""
        self.feed(data[:-_PROBE])
        used = [self.feed(bytes([byte])) for byte in data[-_PROBE:]]
        return self.is_finished or any(map(all, pairwise(used)))


def _decode(feeder: _Feeder, content: bytes, scans: list[_Scan]) -> None:
    at = 0
    for scan in scans:
        is_closed = scan is not scans[-1] or content.startswith(_END_MARKER, scan.end)
        # A broken copy can end in zeros, which the decoder would take for picture data.
        data = content[scan.start : scan.end].rstrip(b"\xff" if is_closed else b"\xff\0")
        sizes = len(data.rstrip(data[-1:])), len(data)
        proper_ends = [(max(0, size - _SPARE), size + _READ_AHEAD) for size in sizes]
        feeder.feed(content[at : scan.start])
        end = _end_of_pixels(feeder, data, {*chain(*proper_ends)}, is_alone=len(scans) == 1)
        is_early = is_closed and not any(first < end <= last for first, last in proper_ends)
        if is_early or not feeder.skips_end_of(scan.next_restart + bytes(_PROBE)):  # or it was only waiting
            raise ValueError(_MISSING)
        at = scan.end
    feeder.feed(_END_MARKER)
    if not feeder.is_finished:
        raise ValueError(_MISSING)


def _end_of_pixels(feeder: _Feeder, data: bytes, stops: set[int], *, is_alone: bool) -> int:
    """The first stop by which the decoder has had enough. Around long runs of zeros it is asked too."""
    runs = [run.end() for run in re.finditer(_HOLE + b"\0*", data)] if _HOLE in data else []
    restarts = {marker.start() for end in runs if (marker := _MARKER.search(data, end))}
    data += bytes(_READ_AHEAD)
    for start, end in pairwise(sorted({0, *stops, *runs, *restarts})):
        if end in restarts:
            if not feeder.skips_end_of(data[start:end] + bytes(_READ_AHEAD)):
                break
        # In a lone scan, what is skipped may be a camera's padding before a restart marker.
        elif feeder.skips_end_of(data[start:end]) and (feeder.is_finished or not is_alone or end in runs):
            return end
    raise ValueError(_MISSING)


def _scans(content: bytes) -> list[_Scan]:
    """It raises if one is missing. The list is empty for a rare kind of coding."""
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
            scans.append(_scan(header, content, at))
            at = scans[-1].end
            if kind != _PROGRESSIVE and header[0] == components:
                break
    if kind and _coefficients(scans, progressive=kind == _PROGRESSIVE) < 64 * components:
        raise ValueError(_MISSING)
    return scans if kind else []


def _scan(header: bytes, content: bytes, start: int) -> _Scan:
    """Restart markers count in turn. One that is out of turn follows a hole, and so ends what is good."""
    restarts = cycle(_RESTARTS)
    due = next(restarts)
    for found in _MARKER.finditer(content, start):
        if found[0] != due:
            return _Scan(header, start, found.start(), due)
        due = next(restarts)
    return _Scan(header, start, len(content), due)


def _coefficients(scans: list[_Scan], *, progressive: bool) -> int:
    """How many of them, over all components, the scans give to the last bit."""
    finished = {
        (component, coefficient)
        for header, *_ in scans
        if not (progressive and header[-1] & 15)
        for component in header[1:-3:2]
        for coefficient in (range(header[-3], header[-2] + 1) if progressive else range(64))
    }
    return len(finished)
