"""A photo as the page shows it: smaller, marked, and if asked with its heads blurred."""

import io
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from crowdzoo.inputs.picture import Picture
from crowdzoo.results import drawing
from crowdzoo.results.result import Result

_LONGEST_SIDE = 1600
_LEAST_BLUR = 8  # pixels


def shown(picture: Picture) -> Image.Image:
    """From pixels alone, so that no metadata reaches the page."""
    return Image.fromarray(picture.pixels(min(1, _LONGEST_SIDE / max(picture.width, picture.height))))


def marked_jpeg(canvas: Image.Image, result: Result, blurred: Result | None) -> bytes:
    """Marks are drawn after shrinking, or they would vanish. `blurred` has the heads to hide."""
    factor = np.float32(max(canvas.size) / max(result.width, result.height))
    if blurred:
        _blur(canvas, blurred.points * factor, _reach(blurred) * factor)
    if result.sizes is None:
        drawing.draw_points(canvas, result.points * factor, result.gaps() * factor)
    else:
        drawing.draw_heads(canvas, result.points * factor, result.sizes * factor)
    for mask in result.masks:
        drawing.draw_mask(canvas, mask.polygon, mask.name)
    for own in result.zones or ():
        drawing.draw_zone(canvas, own.zone.polygon, f"{own.zone.name}: {own.count}", own.alert)
    canvas.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return jpeg.getvalue()


def _reach(result: Result) -> NDArray[np.floating]:
    """The radius to hide around each head. Without sizes it errs on the large side."""
    if result.sizes is not None:
        return result.sizes
    side = min(result.width, result.height)
    return (0.6 * result.gaps()).clip(side / 50, side / 2)


def _blur(canvas: Image.Image, points: NDArray[np.float32], radii: NDArray[np.floating]) -> None:
    """One pass for each doubling of the radius, however many heads there are."""
    radii = np.maximum(radii, _LEAST_BLUR)
    octaves = np.log2(radii).astype(int)
    for octave in np.unique(octaves).tolist():
        mask = Image.new("L", canvas.size)
        pen = ImageDraw.Draw(mask)
        for point, radius in zip(points[octaves == octave].tolist(), radii[octaves == octave], strict=True):
            pen.circle(point, float(radius), fill=255)
        # Shrinking discards the detail. A blur alone can partly be undone.
        cells = [math.ceil(side / 2**octave) for side in canvas.size]
        coarse = canvas.resize((cells[0], cells[1]), Image.Resampling.BOX)
        soft_edged = mask.filter(ImageFilter.BoxBlur(2**octave / 8))
        canvas.paste(coarse.resize(canvas.size, Image.Resampling.BICUBIC), mask=soft_edged)
