"""Points, heat maps and the count, drawn in place on an RGB image."""

import functools

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_DOT = (255, 45, 85)
_HEAT_STOPS = {
    0.0: (40, 20, 140, 0),
    0.12: (70, 30, 170, 120),
    0.35: (190, 40, 130, 160),
    0.65: (250, 120, 30, 180),
    1.0: (255, 245, 140, 200),
}
_HEAT_CELLS = 256  # along the longer side
_STRIP_ROWS = 512


def draw_points(canvas: Image.Image, points: NDArray[np.float32], gaps: NDArray[np.float64]) -> None:
    """Dots shrink where heads are close, so that a dense crowd still shows through."""
    largest = max(3.0, max(canvas.size) / 190)
    diameters = (2 * np.clip(0.24 * gaps, 2, largest)).round().astype(int)
    for (x, y), diameter in zip(points.tolist(), diameters.tolist(), strict=True):
        dot = _dot(diameter)
        canvas.paste(dot, (round(x - diameter / 2), round(y - diameter / 2)), dot)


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


def draw_count(canvas: Image.Image, count: int) -> None:
    size = max(12, round(np.sqrt(canvas.width * canvas.height) / 34))
    text = "1 person" if count == 1 else f"{count:,} people"
    font = ImageFont.load_default(size)
    left, right, bottom = size // 2, font.getlength(text) + 1.7 * size, 2.2 * size
    if right > canvas.width or 2 * bottom > canvas.height:
        return  # the label would hide a thumbnail
    pen = ImageDraw.Draw(canvas, "RGBA")
    pen.rounded_rectangle((left, left, right, bottom), 0.4 * size, (18, 18, 24, 205))
    pen.text(((left + right) / 2, (left + bottom) / 2), text, "white", font, anchor="mm")


@functools.lru_cache(maxsize=256)
def _dot(diameter: int) -> Image.Image:
    side = 4 * diameter
    dot = Image.new("RGBA", (side, side), (255, 255, 255, 0))
    ImageDraw.Draw(dot).ellipse((0, 0, side - 1, side - 1), _DOT, "white", max(2, side // 8))
    return dot.reduce(4)
