"""Points, heat maps, zones, lines and the count, drawn in place on an RGB image."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_DOT = (255, 45, 85)
_DARK = (18, 18, 24, 205)
_ZONE, _ALERT = (2, 132, 199), (234, 88, 12)
_MASK, _LINE = (63, 63, 70), (124, 58, 237)
_HEAT_STOPS = {
    0.0: (40, 20, 140, 0),
    0.12: (70, 30, 170, 120),
    0.35: (190, 40, 130, 160),
    0.65: (250, 120, 30, 180),
    1.0: (255, 245, 140, 200),
}
_HEAT_CELLS = 256  # along the longer side
_STRIP_ROWS = 512
_SMALLEST_RING, _LARGEST_STAMP = 12, 128  # pixels; a larger ring needs no smoothing


def draw_points(canvas: Image.Image, points: NDArray[np.float32], gaps: NDArray[np.float64]) -> None:
    """Dots shrink where heads are close, so that a dense crowd still shows through."""
    largest = max(3.0, max(canvas.size) / 190)
    diameters = (2 * np.clip(0.24 * gaps, 2, largest)).round().astype(int)
    for point, diameter in zip(points.tolist(), diameters.tolist(), strict=True):
        _stamp(canvas, _dot(diameter), *point)


def draw_heads(canvas: Image.Image, points: NDArray[np.float32], sizes: NDArray[np.float32]) -> None:
    """A ring around each head, or a dot on one too small to show through a ring."""
    for (x, y), size in zip(points.tolist(), sizes.tolist(), strict=True):
        if size < _SMALLEST_RING:
            _stamp(canvas, _dot(max(4, round(0.55 * size))), x, y)
        elif size <= _LARGEST_STAMP:
            _stamp(canvas, _ring(round(size)), x, y)
        else:
            _draw_ring(canvas, x, y, size, size / 30)


def _stamp(canvas: Image.Image, mark: Image.Image, x: float, y: float) -> None:
    canvas.paste(mark, (round(x - mark.width / 2), round(y - mark.height / 2)), mark)


def _draw_ring(canvas: Image.Image, x: float, y: float, diameter: float, line: float) -> None:
    pen = ImageDraw.Draw(canvas)
    pen.circle((x, y), diameter / 2, outline="white", width=round(1.4 * line))
    pen.circle((x, y), diameter / 2, outline=_DOT, width=round(line))


def draw_heatmap(canvas: Image.Image, points: NDArray[np.float32]) -> None:
    """Colours run from nobody to this picture's densest place."""
    if not len(points):
        return
    from scipy.ndimage import gaussian_filter

    width, height = canvas.size
    cells = [max(1, round(_HEAT_CELLS * side / max(canvas.size))) for side in (height, width)]
    heads = np.histogram2d(points[:, 1], points[:, 0], cells, [(0, height), (0, width)])[0]
    heat = gaussian_filter(heads, sigma=np.clip(70 / np.sqrt(len(points)), 3, 6))
    levels = (heat / heat.max()) ** 0.7
    channels = [
        np.interp(levels, list(_HEAT_STOPS), stops) for stops in zip(*_HEAT_STOPS.values(), strict=True)
    ]
    overlay = Image.fromarray(np.dstack(channels).round().astype(np.uint8))
    for top in range(0, height, _STRIP_ROWS):
        end = min(top + _STRIP_ROWS, height)
        box = (0, top * overlay.height / height, overlay.width, end * overlay.height / height)
        strip = overlay.resize((width, end - top), Image.Resampling.BILINEAR, box)
        canvas.paste(strip, (0, top), strip)


def draw_label(canvas: Image.Image, text: str) -> None:
    size = _text_size(canvas)
    has_room = _font(size).getlength(text) + 1.7 * size <= canvas.width and 4.4 * size <= canvas.height
    if has_room:  # or it would hide a thumbnail
        label = _label(text, size, _DARK)
        canvas.paste(label, (size // 2, size // 2), label)


def draw_zone(canvas: Image.Image, shares: Sequence[tuple[float, float]], text: str, alert: bool) -> None:
    _draw_outline(canvas, shares, text, _ALERT if alert else _ZONE)


def draw_mask(canvas: Image.Image, shares: Sequence[tuple[float, float]], name: str) -> None:
    ImageDraw.Draw(canvas, "RGBA").polygon(_in_pixels(canvas, shares), (*_MASK, 150))
    _draw_outline(canvas, shares, f"{name}: masked", _MASK)


def draw_line(canvas: Image.Image, ends: Sequence[tuple[float, float]], text: str) -> None:
    """With an arrow that points the way in."""
    start, end = (complex(*corner) for corner in _in_pixels(canvas, ends))
    size = _outline_text_size(canvas)
    middle, along = (start + end) / 2, size * (end - start) / abs(end - start)
    # As (along the line, towards its right), which on a screen is times i.
    arrow = (0.16, 0.16 + 1.1j, 0.55 + 1.1j, 2j, -0.55 + 1.1j, -0.16 + 1.1j, -0.16)
    corners = [middle + along * corner for corner in arrow]
    ImageDraw.Draw(canvas).polygon([(corner.real, corner.imag) for corner in corners], _LINE, "white")
    _draw_outline(canvas, ends, text, _LINE)
    tip, label = middle + 2.9j * along, _label("in", size, (*_LINE, 230))
    _stamp(canvas, label, tip.real, tip.imag)


def _draw_outline(
    canvas: Image.Image, shares: Sequence[tuple[float, float]], text: str, colour: tuple[int, int, int]
) -> None:
    corners, size = _in_pixels(canvas, shares), _outline_text_size(canvas)
    ImageDraw.Draw(canvas).line([*corners, *corners[:2]], colour, max(2, size // 7), joint="curve")
    label = _label(" ".join(text.split())[-40:], size, (*colour, 230))
    x, y = max(corners, key=lambda corner: (corner[1], -corner[0]))
    place = np.clip((x, y - label.height), 0, np.maximum(0, np.subtract(canvas.size, label.size)))
    canvas.paste(label, (int(place[0]), int(place[1])), label)


def _in_pixels(canvas: Image.Image, shares: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    return [(x * canvas.width, y * canvas.height) for x, y in shares]


def _outline_text_size(canvas: Image.Image) -> int:
    return max(10, round(0.7 * _text_size(canvas)))


def _text_size(canvas: Image.Image) -> int:
    return max(12, round(np.sqrt(canvas.width * canvas.height) / 34))


_font = functools.lru_cache(maxsize=16)(ImageFont.load_default)


@functools.lru_cache(maxsize=64)
def _label(text: str, size: int, colour: tuple[int, ...]) -> Image.Image:
    width, height = round(_font(size).getlength(text) + 1.2 * size), round(1.7 * size)
    label = Image.new("RGBA", (width, height))
    pen = ImageDraw.Draw(label)
    pen.rounded_rectangle((0, 0, width - 1, height - 1), 0.4 * size, colour)
    pen.text((width / 2, height / 2), text, "white", _font(size), anchor="mm")
    return label


@functools.lru_cache(maxsize=256)
def _dot(diameter: int) -> Image.Image:
    side = 4 * diameter
    dot = Image.new("RGBA", (side, side), (255, 255, 255, 0))
    ImageDraw.Draw(dot).ellipse((0, 0, side - 1, side - 1), _DOT, "white", max(2, side // 8))
    return dot.reduce(4)


@functools.cache
def _ring(diameter: int) -> Image.Image:
    side = 4 * diameter
    ring = Image.new("RGBA", (side, side), (*_DOT, 0))
    _draw_ring(ring, (side - 1) / 2, (side - 1) / 2, side - 1, 5 + side / 40)
    return ring.reduce(4)
