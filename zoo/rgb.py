"""Decode and resize an image of any mode or depth to uint8 RGB, quickly and in little memory."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

try:
    import simplejpeg
except ModuleNotFoundError:  # it has no build for Python 3.15
    simplejpeg = None

Pixels = NDArray[np.uint8]

JPEG_START = b"\xff\xd8"
JPEG_SCALES = (1, 1 / 2, 1 / 4, 1 / 8)  # those that its decoder gives directly
_STRIP_PIXELS = 4_000_000


def quick_jpeg(content: object, size: tuple[int, int]) -> Pixels | None:
    """Pillow's pixels without its two extra copies. None leaves any unusual file to Pillow's judgement."""
    if not simplejpeg or not isinstance(content, bytes) or not content.startswith(JPEG_START):
        return None
    width, height = size
    try:
        if simplejpeg.decode_jpeg_header(content)[2] not in ("YCbCr", "Gray"):
            return None
        pixels = simplejpeg.decode_jpeg(content, min_width=width, min_height=height)
    except (ValueError, KeyError):
        return None
    spare = {pixels.shape[0] - height, pixels.shape[1] - width}  # it rounds sizes up
    return pixels[:height, :width] if spare <= {0, 1} else None


def to_rgb(image: Image.Image, size: tuple[int, int], *, may_draft: bool) -> Pixels:
    """Convert and resize in strips, so that no second full-size copy is ever held.

    `may_draft` lets a JPEG be decoded at a reduced size, which changes `image` itself.
    """
    region = image.draft(None, size) if may_draft else None
    _, _, right, bottom = region[1] if region else (0, 0, *image.size)
    image.load()
    white = _white_level(image)
    width, height = size
    if image.size == size and width * height <= _STRIP_PIXELS:
        return np.asarray(_flatten(image, white))
    if abs(right - width) < 1 and abs(bottom - height) < 1:
        right, bottom = size  # trimming a part of a pixel is far cheaper than resampling
    pixels = np.empty((height, width, 3), np.uint8)
    step = bottom / height
    rows = max(1, int(_STRIP_PIXELS / max(width, right * step)))
    for top in range(0, height, rows):
        end = min(top + rows, height)
        if (right, bottom) == size:
            strip = _flatten(image.crop((0, top, width, end)), white)
        else:
            reach = math.ceil(2 * max(step, 1)) + 1
            first = max(0, int(top * step) - reach)
            source = image.crop((0, first, image.width, min(image.height, int(end * step) + reach)))
            box = (0, top * step - first, right, min(end * step - first, source.height))
            strip = _flatten(source, white).resize((width, end - top), Image.Resampling.BICUBIC, box)
        pixels[top:end] = np.asarray(strip)
    return pixels


def _white_level(image: Image.Image) -> float | None:
    """For deep greyscale. Cameras put 10, 12 or 14 bits in a 16-bit file, which would read as black."""
    if not image.mode.startswith(("I", "F")):
        return None
    sample = image.resize((min(image.width, 1024), min(image.height, 1024)), Image.Resampling.NEAREST)
    brightest = float(np.nanpercentile(np.asarray(sample), 99.9))  # a hot pixel must not darken the rest
    if image.mode == "F" and brightest <= 1.5:
        return 1.0
    return next((2.0**bits - 1 for bits in (8, 10, 12, 14, 16) if brightest < 2**bits), brightest)


def _flatten(image: Image.Image, white: float | None) -> Image.Image:
    if white is not None:
        levels = np.nan_to_num(np.asarray(image, np.float32)) * (255 / white)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def shrunk(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))
