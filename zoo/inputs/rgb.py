"""Decode and resize an image of any mode or depth to uint8 RGB, quickly and in little memory."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]

_STRIP_PIXELS = 4_000_000
_NARROW = 1 / 3  # of the levels from black to white


def to_rgb(image: Image.Image, size: tuple[int, int], *, may_draft: bool) -> Pixels:
    """Convert and resize in strips, so that no second full-size copy is ever held.

    `may_draft` lets a JPEG be decoded at a reduced size, which changes `image` itself.
    """
    region = image.draft(None, size) if may_draft else None
    _, _, right, bottom = region[1] if region else (0, 0, *image.size)
    image.load()
    levels = _black_and_white(image) if image.mode.startswith(("I", "F")) else None
    width, height = size
    if image.size == size and width * height <= _STRIP_PIXELS:
        return np.asarray(_flatten(image, levels))
    if abs(right - width) < 1 and abs(bottom - height) < 1:
        right, bottom = size  # trimming a part of a pixel is far cheaper than resampling
    pixels = np.empty((height, width, 3), np.uint8)
    step = bottom / height
    rows = max(1, int(_STRIP_PIXELS / max(width, right * step)))
    for top in range(0, height, rows):
        end = min(top + rows, height)
        if (right, bottom) == size:
            strip = _flatten(image.crop((0, top, width, end)), levels)
        else:
            reach = math.ceil(2 * max(step, 1)) + 1
            first = max(0, int(top * step) - reach)
            source = image.crop((0, first, image.width, min(image.height, int(end * step) + reach)))
            box = (0, top * step - first, right, min(end * step - first, source.height))
            strip = _flatten(source, levels).resize((width, end - top), Image.Resampling.BICUBIC, box)
        pixels[top:end] = np.asarray(strip)
    return pixels


def is_narrow_deep_colour(image: Any) -> bool:
    """Whether Pillow, which keeps the high bytes of 16-bit colour, would lose most of it. It may decode."""
    if image.mode != "RGB" or not image.tile or not _layout(image.tile[0]).startswith("RGB;16"):
        return False
    darkest, brightest = _extremes(image)
    return brightest - darkest < 255 * _NARROW


def with_low_bytes(high: Image.Image, again: Any) -> Image.Image:
    """16-bit colour, scaled as deep greyscale is. `again` is the same file, opened and not yet decoded."""
    swapped = "RGB;16L" if _layout(again.tile[0]).endswith("B") else "RGB;16B"
    again.tile = [
        tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
        for tile in again.tile
    ]
    deep = Image.fromarray(((np.asarray(high, np.uint16) << 8) | np.asarray(again)).reshape(high.height, -1))
    return Image.fromarray(to_rgb(deep, deep.size, may_draft=False)[..., 0].reshape(high.height, -1, 3))


def _layout(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else tile.args[0])


def _extremes(image: Image.Image) -> tuple[float, float]:
    """Without the last thousandths, so that a hot or dead pixel does not spoil the rest."""
    sample = image.resize((min(image.width, 1024), min(image.height, 1024)), Image.Resampling.NEAREST)
    darkest, brightest = np.nanpercentile(np.asarray(sample), (0.1, 99.9))
    return float(darkest), float(brightest)


def _black_and_white(image: Image.Image) -> tuple[float, float]:
    """For deep greyscale. Cameras put 10, 12 or 14 bits in a 16-bit file, and thermal ones a narrow band."""
    darkest, brightest = _extremes(image)
    if image.mode == "F" and brightest <= 1.5:
        white = 1.0
    else:
        white = next((2.0**bits - 1 for bits in (8, 10, 12, 14, 16) if brightest < 2**bits), brightest)
    # Whole levels are never pulled apart, which would turn a blank picture's noise into a texture.
    span = max(brightest - darkest, white / 255 if image.mode == "F" else 255)
    return (darkest, darkest + span) if span < white * _NARROW or darkest < -span / 8 else (0, white)


def _flatten(image: Image.Image, levels: tuple[float, float] | None) -> Image.Image:
    if levels:
        black, white = levels
        scaled = (np.nan_to_num(np.asarray(image, np.float32)) - black) * (255 / (white - black))
        image = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def shrunk(image: Image.Image, size: tuple[int, int]) -> Pixels:
    factor = image.width // size[0]
    is_whole = image.size == (factor * size[0], factor * size[1])
    return np.asarray(image.reduce(factor) if is_whole else image.resize(size, Image.Resampling.BOX))
