"""Find the zeros that a half-finished copy leaves in a photo, which most decoders take for picture data."""

import io
import re
import struct
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, TiffImagePlugin

from crowdzoo.inputs.chunks import Content, heif_items, png_chunks, riff_chunks

_HOLE = bytes(512)  # a disk's smallest block
_SHORT_HOLE = bytes(32)
_LZW, _JPEG, _PACKBITS, _UNCOMPRESSED = 5, 7, 32773, 1
_NOT_ZERO = re.compile(b"[^\0]")


def check_whole(image: Image.Image, content: Content) -> None:
    """`image` is `content`, opened and not yet decoded."""
    has_hole = _CHECKS.get(image.format or "")
    if has_hole and has_hole(image, content):
        raise ValueError("a part of its picture data is missing")


def _png_has_hole(image: Any, content: Content) -> bool:
    """Pillow skips the checksums of the pixels."""
    for kind, start, end in png_chunks(content):
        if kind == b"IDAT" and zlib.crc32(content[start - 4 : end]).to_bytes(4) != content[end : end + 4]:
            return True
    return False


def _webp_has_hole(image: Any, content: Content) -> bool:
    """A flat picture is coded as zeros too. But a whole one needs all of its data, to the last bytes."""
    for kind, start, end in riff_chunks(content):
        if kind in (b"VP8 ", b"VP8L") and content.find(_HOLE[:128], start, end) >= 0:
            data = content[start : end - 32 - (end - start) % 2]
            header = struct.pack("<4sI4s4sI", b"RIFF", len(data) + 12, b"WEBP", kind, len(data))
            try:
                Image.open(io.BytesIO(header + data), formats=["WEBP"]).load()
            except OSError:
                return False
            return True
    return False


def _heif_has_hole(image: Any, content: Content) -> bool:
    """H.265 escapes its zeros. AV1 does not, but never ends in one."""
    return any(
        content.find(_SHORT_HOLE if kind == b"hvc1" else _HOLE, start, end) >= 0
        or content[start:end].endswith(_SHORT_HOLE)
        for kind, start, end in heif_items(content)
        if kind in (b"hvc1", b"av01")
    )


def _jpeg_2000_has_hole(image: Any, content: Content) -> bool:
    start, end = content.find(b"\xff\x4f\xff\x51"), content.rfind(b"\xff\xd9")
    return content.find(_HOLE, start, end if end > start else len(content)) >= 0


def _tiff_has_hole(image: Any, content: Content) -> bool:
    tags, tiff = image.tag_v2, TiffImagePlugin
    starts = tags.get(tiff.STRIPOFFSETS) or tags.get(tiff.TILEOFFSETS, ())
    sizes = tags.get(tiff.STRIPBYTECOUNTS) or tags.get(tiff.TILEBYTECOUNTS, ())
    parts = [(start, start + size) for start, size in zip(starts, sizes, strict=False)]
    compression = tags.get(tiff.COMPRESSION, _UNCOMPRESSED)
    if compression in (_LZW, _JPEG, _PACKBITS):
        return any(content.find(_HOLE, start, end) >= 0 for start, end in parts)
    if compression != _UNCOMPRESSED or not parts:
        return False
    samples = tags.get(tiff.SAMPLESPERPIXEL, 1) if tags.get(tiff.PLANAR_CONFIGURATION, 1) == 1 else 1
    pixel = samples * tags.get(tiff.BITSPERSAMPLE, (1,))[0] // 8
    width = tags.get(tiff.TILEWIDTH) or tags[tiff.IMAGEWIDTH]
    joined: list[tuple[int, int]] = []
    for start, end in parts:
        joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, end))
    return any(_rows_break_off(content, start, end, width, pixel, width * pixel) for start, end in joined)


def _bitmap_has_hole(image: Any, content: Content) -> bool:
    (tile,) = image.tile
    if tile.codec_name != "raw":
        return False
    if image.format == "BMP":
        stride = tile.args[1]
    else:
        stride = image.width * {"L": 1, "I": 2, "RGB": 3}.get(image.mode, 0)
    end = tile.offset + stride * image.height
    return _rows_break_off(content, tile.offset, end, image.width, stride // image.width, stride)


def _rows_break_off(content: Content, start: int, end: int, width: int, pixel: int, stride: int) -> bool:
    """Uncompressed zeros are black. A black band begins with a row, and a hole in the middle of a lit one.

    `pixel` and `stride` are the bytes in a pixel and in a row.
    """

    def lit(at: int) -> np.ndarray:
        return np.frombuffer(content[at : at + width * pixel], np.uint8).reshape(width, pixel).any(axis=1)

    at, zeros = start + stride, bytes(max(2 * stride, len(_HOLE)))
    while pixel and (at := content.find(zeros, at, end)) >= 0:
        row = at - (at - start) % stride
        column = -((row - at) // pixel)
        above = lit(row - stride)
        if column and (width - column) * pixel >= 3 and above.mean() > 0.9 and above[column:].mean() > 0.9:
            return True
        at = found.start() if (found := _NOT_ZERO.search(content, at, end)) else end
    return False


_CHECKS: dict[str, Callable[[Any, Content], bool]] = {
    "PNG": _png_has_hole,
    "WEBP": _webp_has_hole,
    "HEIF": _heif_has_hole,
    "AVIF": _heif_has_hole,
    "JPEG2000": _jpeg_2000_has_hole,
    "TIFF": _tiff_has_hole,
    "BMP": _bitmap_has_hole,
    "PPM": _bitmap_has_hole,
}
