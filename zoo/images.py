"""Photos as people have them, turned into upright uint8 RGB arrays of (height, width, 3)."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from crowdzoo.errors import ImageError, TooLargeError
from crowdzoo.rgb import JPEG_SCALES, JPEG_START, Pixels, quick_jpeg, to_rgb
from crowdzoo.video.addresses import Feed, is_video_file, redacted

ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 250_000_000
MAX_SIDE = 65_500
MAX_FILE_BYTES = 2**31

# Listed, because some of Pillow's other readers start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        *("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "tif", "tiff", "bmp", "gif"),
        *("ppm", "pgm", "jp2", "avif", "heic", "heif", "hif"),
    )
)
_HELD_FILE_BYTES = 2**26  # a larger file is read again for its pixels, not kept in memory

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
if Image.MAX_IMAGE_PIXELS is not None:  # its default refuses the photos of a 200-megapixel phone
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_UPRIGHT = {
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

    def __init__(self, image: ImageInput, *, apply_exif: bool = True, source: str | None = None) -> None:
        self.source = source or (
            redacted(os.fspath(image)) if isinstance(image, str | os.PathLike) else "<image>"
        )
        self._content: Path | bytes | Image.Image | Pixels
        self._orientation = 1
        with self._naming_failures():
            if isinstance(image, np.ndarray):
                self._content = _checked_array(image)
                self.height, self.width = image.shape[:2]
            else:
                self._content = _read(Path(image)) if isinstance(image, str | os.PathLike) else image
                with self._opened() as opened:
                    self.width, self.height = opened.size
                    _check_size(*opened.size)
                    self._orientation = _orientation(opened) if apply_exif else 1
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
                with self._opened() as image:
                    pixels = to_rgb(image, stored_size, may_draft=image is not self._content)
        return _UPRIGHT[self._orientation](pixels) if self._orientation in _UPRIGHT else pixels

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
        if not path.is_file():  # opening a pipe would wait for ever
            return False
        with path.open("rb") as stream:
            _open(stream)
    except Exception:
        return False
    return True


class _RefusedError(Exception):
    """A reason, which `Picture` raises as an ImageError under the image's name."""


class _OverLimitError(Exception):
    pass


def _open(stream: BinaryIO) -> Image.Image:
    return Image.open(stream, formats=_FORMATS)


def _read(path: Path) -> bytes | Path:
    if path.is_dir():
        raise _RefusedError("is a folder; use stream() to count the images in it")
    if is_video_file(path):
        raise _RefusedError("is a video; use stream() to count its frames")
    size = path.stat().st_size
    if not path.is_file():
        raise _RefusedError("not a regular file")
    if size == 0:
        raise _RefusedError("the file is empty")
    if size > MAX_FILE_BYTES:
        raise _OverLimitError(f"over the limit of {MAX_FILE_BYTES // 2**30} GiB")
    if size > _HELD_FILE_BYTES:
        return path.absolute()
    content = path.read_bytes()
    # A broken copy can end in zeros, which the JPEG decoder would take for picture data.
    return content.rstrip(b"\0") if content.startswith(JPEG_START) else content


def _check_size(width: int, height: int, note: str = "") -> None:
    if width * height == 0:
        raise _RefusedError("the image has no pixels")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise _OverLimitError(
            f"{width} x {height}{note} is over the limit of {MAX_PIXELS // 10**6} megapixels "
            f"and {MAX_SIDE} pixels a side"
        )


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


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    # The base method, because PNG's own decodes the whole image to look for a misplaced tag.
    try:
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers show such a photo as it is stored
        return 1
