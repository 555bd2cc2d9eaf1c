"""Photos as people have them, turned into upright uint8 RGB arrays of (height, width, 3)."""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from crowdzoo.errors import ImageError, TooLargeError, is_installed
from crowdzoo.inputs.addresses import Feed, is_video_file, redacted
from crowdzoo.inputs.chunks import mapped, png_chunks
from crowdzoo.inputs.damage import check_whole
from crowdzoo.inputs.jpeg import JPEG_SCALES, JPEG_START, WatchedJpeg, quick_jpeg
from crowdzoo.inputs.rgb import Pixels, is_narrow_deep_colour, to_rgb, with_low_bytes

ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

NAMELESS = "<image>"
MAX_PIXELS = 250_000_000
MAX_SIDE = 65_500
MAX_FILE_BYTES = 2**31

# Listed, because some of Pillow's other readers start outside programs.
_FORMATS: tuple[str, ...] = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        *("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "tif", "tiff", "bmp", "gif"),
        *("ppm", "pgm", "jp2", "avif", "heic", "heif", "hif"),
    )
)
_RAW_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        *("3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "fff", "gpr", "iiq", "kdc", "mef", "mos"),
        *("mrw", "nef", "nrw", "orf", "pef", "raf", "rw2", "rwl", "sr2", "srf", "srw", "x3f"),
    )
)
_RAW = "a camera's RAW file, or another that begins with a small preview. Export it as a JPEG"
_VIDEO_START = re.compile(  # MP4 and QuickTime, Matroska, AVI, MPEG-PS, FLV, and TS
    rb"(?s).{4}(ftyp(iso|mp4|qt|M4V|3g|avc1|XAVC|MSNV|f4v|dash)|moov|mdat|wide\0)|\x1aE\xdf\xa3|RIFF.{4}AVI "
    rb"|\0\0\x01\xba|FLV\x01|(.{4})?G[\0-\x1f@-_][\0-\x1f].{185}((.{4})?G.{187}){4}"
)
_HELD_FILE_BYTES = 2**26  # a larger file is read again for its pixels, not kept in memory

if is_installed("pillow_heif"):  # GPU images lack it
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    _FORMATS += ("HEIF",)
if Image.MAX_IMAGE_PIXELS is not None:  # its default refuses the photos of a 200-megapixel phone
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
# Editors store profiles and histories of more than its default of a megabyte.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 2**24)

UPRIGHT = {
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a.swapaxes(0, 1)[:, ::-1],
    7: lambda a: a.swapaxes(0, 1)[::-1, ::-1],
    8: lambda a: a.swapaxes(0, 1)[::-1],
}


class Picture:
    """An image whose header has been checked and whose pixels are decoded on request.

    It stays encoded, so a result that keeps it for drawing is small, and a large JPEG is decoded
    straight at a reduced size. `width` and `height` are those of the upright image.
    """

    # A video's frames have these.
    feed: Feed | None = None
    frame: int | None = None
    time: float | None = None
    clock: datetime | None = None

    def __init__(
        self, image: ImageInput, *, apply_exif: bool = True, source: str | None = None, bgr: bool = False
    ) -> None:
        """`bgr` applies to an array. A file says its own order of colours."""
        self.source = source or (
            redacted(os.fspath(image)) if isinstance(image, str | os.PathLike) else NAMELESS
        )
        self._content: Path | bytes | Image.Image | Pixels
        self._orientation = 1
        with self._naming_failures():
            if isinstance(image, np.ndarray):
                self._content = _checked_array(_as_rgb(image) if bgr else image)
                self.height, self.width = image.shape[:2]
            else:
                self._content = _read(Path(image)) if isinstance(image, str | os.PathLike) else image
                with self._opened() as opened:
                    self.width, self.height = opened.size
                    _check_size(*opened.size)
                    if _is_preview(opened):
                        raise _RefusedError(_RAW)
                    self._orientation = _orientation(opened, self._content) if apply_exif else 1
        if self.is_turned:
            self.width, self.height = self.height, self.width

    @property
    def is_turned(self) -> bool:
        """Whether the EXIF orientation swaps the stored image's width and height."""
        return self._orientation in (5, 6, 7, 8)

    def size_at(self, scale: float) -> tuple[int, int]:
        return max(1, round(self.width * scale)), max(1, round(self.height * scale))

    def checked_size_at(self, scale: float) -> tuple[int, int]:
        with self._naming_failures():
            _check_size(*self.size_at(scale), note=f" at scale {scale:g}")
        return self.size_at(scale)

    def pixels(self, scale: float = 1.0) -> Pixels:
        size = self.checked_size_at(scale)
        with self._naming_failures():
            if isinstance(self._content, np.ndarray) and scale == 1:
                return self._content
            stored_size = size[::-1] if self.is_turned else size
            pixels = quick_jpeg(self._content, stored_size) if scale in JPEG_SCALES else None
            if pixels is None:
                pixels = self._decoded(stored_size)
        return UPRIGHT[self._orientation](pixels) if self._orientation in UPRIGHT else pixels

    def _decoded(self, size: tuple[int, int]) -> Pixels:
        if not isinstance(self._content, bytes | Path):
            with self._opened() as image:
                return to_rgb(image, size, may_draft=False)
        with mapped(self._content) as content:
            if content[:2] == JPEG_START:
                return to_rgb(WatchedJpeg(content[:]), size, may_draft=True)
            with self._opened() as image:
                check_whole(image, content)
                if image.format in ("PNG", "TIFF") and is_narrow_deep_colour(image):
                    with self._opened() as again:
                        return to_rgb(with_low_bytes(image, again), size, may_draft=False)
                return to_rgb(image, size, may_draft=True)

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        content = self._content
        if isinstance(content, bytes | Path):
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as stream:
                yield _open(stream)
        elif isinstance(content, np.ndarray):
            yield Image.fromarray(content)
        elif isinstance(content, Image.Image):
            yield content
        else:
            raise ImageError(self.source, f"expected a path, a PIL image or an array, not {type(content)}")

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except ImageError:
            raise
        except _RefusedError as error:
            raise ImageError(self.source, str(error)) from None
        except _OverLimitError as error:
            raise TooLargeError(self.source, str(error)) from None
        except UnidentifiedImageError:
            raise ImageError(self.source, "not an image in a supported format, or damaged") from None
        except Image.DecompressionBombError:
            raise TooLargeError(self.source, f"over the limit of {MAX_PIXELS // 10**6} megapixels") from None
        except Exception as error:  # decoders raise nearly every built-in type on damaged data
            reason = getattr(error, "strerror", None) or f"truncated or damaged ({str(error).strip()})"
            raise ImageError(self.source, reason) from error


def is_image_file(path: Path) -> bool:
    """By its suffix, so that a damaged photo is reported, or else by its content."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        if path.suffix.lower() in _RAW_SUFFIXES or not path.is_file():  # opening a pipe would wait for ever
            return False
        with path.open("rb") as stream:
            return not _is_preview(_open(stream))
    except Exception:
        return False


def is_video(path: Path) -> bool:
    """Like `is_image_file`."""
    if is_video_file(path):
        return True
    try:
        if path.suffix.lower() in SUFFIXES or not path.is_file():
            return False
        with path.open("rb") as stream:
            return starts_as_video(stream.read(1024))
    except OSError:
        return False


def starts_as_video(start: bytes) -> bool:
    return bool(_VIDEO_START.match(start))


class _RefusedError(Exception):
    """A reason, which `Picture` raises as an ImageError under the image's name."""


class _OverLimitError(Exception):
    pass


def _open(stream: BinaryIO) -> Image.Image:
    return Image.open(stream, formats=_FORMATS)


def _read(path: Path) -> bytes | Path:
    if path.is_dir():
        raise _RefusedError("is a folder; use stream() to count the images in it")
    if is_video(path):
        raise _RefusedError("is a video; use stream() to count its frames")
    size = path.stat().st_size
    if not path.is_file():
        raise _RefusedError("not a regular file")
    if path.suffix.lower() in _RAW_SUFFIXES:
        raise _RefusedError(_RAW)
    if size == 0:
        raise _RefusedError("the file is empty")
    if size > MAX_FILE_BYTES:
        raise _OverLimitError(f"over the limit of {MAX_FILE_BYTES // 2**30} GiB")
    return path.absolute() if size > _HELD_FILE_BYTES else path.read_bytes()


def _is_preview(image: Any) -> bool:
    """Most RAW files are TIFFs whose first picture is marked as a reduced copy."""
    return image.format == "TIFF" and bool(image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1)


def _check_size(width: int, height: int, note: str = "") -> None:
    if width * height == 0:
        raise _RefusedError("the image has no pixels")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise _OverLimitError(
            f"{width} x {height}{note} is over the limit of {MAX_PIXELS // 10**6} megapixels "
            f"and {MAX_SIDE} pixels a side"
        )


def _as_rgb(bgr: np.ndarray) -> np.ndarray:
    if bgr.ndim != 3 or bgr.shape[2] not in (3, 4) or bgr.dtype != np.uint8 or not bgr.size:
        return bgr
    mode, order = ("RGB", "BGR") if bgr.shape[2] == 3 else ("RGBA", "BGRA")
    # Pillow swaps channels many times faster than NumPy copies a reversed axis.
    return np.asarray(Image.frombytes(mode, bgr.shape[1::-1], np.ascontiguousarray(bgr).data, "raw", order))


def _checked_array(array: np.ndarray) -> Pixels:
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise _RefusedError(
            f"an array must be uint8 RGB of shape (height, width, 3), not {array.dtype} of {array.shape}"
        )
    height, width = array.shape[:2]
    _check_size(width, height)
    if array.shape[2:] == (3,):
        return array
    image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    return to_rgb(image, (width, height), may_draft=False)


def _orientation(image: Image.Image, content: object) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    if image.format == "PNG" and "exif" not in image.info:
        _read_late_metadata(image, content)
    # The base method, because PNG's own always decodes the whole image.
    try:
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers show such a photo as it is stored
        return 1


def _read_late_metadata(image: Image.Image, content: object) -> None:
    """In a PNG it may follow the pixels, where Pillow finds it only by decoding them."""
    if not isinstance(content, bytes | Path):
        image.load()
        return
    with mapped(content) as data:
        for kind, start, end in png_chunks(data):
            if kind == b"eXIf":
                image.info["exif"] = data[start:end]
                return
            if kind.endswith(b"Xt") and data[start:end].partition(b"\0")[0].decode("latin-1") in (
                {"Raw profile type exif", "XML:com.adobe.xmp"} - image.info.keys()
            ):
                image.load()
                return
