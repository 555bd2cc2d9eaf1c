"""What the page shows of a result. Every figure is one picture's own count, so they agree with each other."""

import base64
import io
from typing import Any, TypedDict

import numpy as np
from PIL import Image

from crowdzoo import Outage, Result
from crowdzoo.inputs.picture import Picture
from crowdzoo.results import drawing
from crowdzoo.results.counts import LineCount, ZoneCount
from crowdzoo.results.result import DrawStyle

PHOTO_SIDE, FRAME_SIDE = 2560, 1280


class Card(TypedDict):
    figure: str
    caption: str
    notes: list[str]
    alert: bool


def card(figure: int | str, caption: str, *notes: str | None, alert: bool = False) -> Card:
    text = figure if isinstance(figure, str) else f"{figure:,}"
    return Card(figure=text, caption=caption, notes=list(filter(None, notes)), alert=alert)


def people(count: int) -> str:
    return "person" if count == 1 else "people"


def total_card(result: Result, *notes: str, when: str = "") -> Card:
    caption = f"{people(result.count)}{when}, by {result.model}"
    masked = "outside the masks" if result.masks else None
    return card(result.count, caption, masked, _likely(result.range), result.why_wide, *notes)


def zone_card(own: ZoneCount, by: str, *notes: str | None, when: str = "") -> Card:
    """In an outage it has no figure, and its alert stands."""
    zone, count = own.zone, own.count
    details = [_likely(own.range)]
    if zone.area and count is not None:
        details.append(f"{count / zone.area:.2f} per m²")
    is_over = zone.limit is not None and count is not None and count > zone.limit
    if zone.limit is not None:
        details.append(f"over the limit of {zone.limit:,}" if is_over else f"limit {zone.limit:,}")
    if zone.density_limit is not None and (peak := own.peak_per_square_metre) is not None:
        is_dense = peak > zone.density_limit
        limit = f"{'over the limit of' if is_dense else 'limit'} {zone.density_limit:g}"
        details.append(f"densest part {peak:.2f} per m², {limit}")
        is_over |= is_dense
    if own.alert and not is_over:
        details.append("the alert stands")
    figure = "Unknown" if count is None else count
    return card(figure, f"in {zone.name}{when}, {by}", *details, *notes, alert=own.alert)


def line_card(own: LineCount, by: str, *notes: str | None) -> Card:
    if own.entered is None:
        return card("No count", f"across {own.line.name}", "a photo shows no movement")
    return card(f"{own.entered:,} in, {own.exited:,} out", f"across {own.line.name}, {by}", *notes)


def cards_of(result: Result, note_on_lines: str | None = None) -> list[Card]:
    by = f"by {result.model}"
    zones = [zone_card(own, by) for own in result.zones or ()]
    return [total_card(result), *zones, *(line_card(own, by, note_on_lines) for own in result.lines or ())]


def charted(item: Result | Outage, model: str) -> dict[str, int | None]:
    """The counts, by the names of the chart's lines."""
    zones = {f"In {own.zone.name}, by {model}": own.count for own in item.zones or ()}
    return {f"Everyone, by {model}": item.count} | zones


def view_of(result: Result, style: DrawStyle, side: int) -> dict[str, Any]:
    """The page draws the points and the zones itself, so that they can be edited."""
    return {
        "model": result.model,
        "points": result.to_dict()["points"],
        "zones": {own.zone.name: {"count": own.count, "alert": own.alert} for own in result.zones or ()},
        "heat": shown(result.picture, side, result.points)["url"] if style == "heatmap" else None,
    }


def shown(picture: Picture, side: int, heat: np.ndarray | None = None) -> dict[str, Any]:
    """As a JPEG, whatever it was: browsers show neither HEIC nor TIFF."""
    scale = min(1, side / max(picture.width, picture.height))
    image = Image.fromarray(picture.pixels(scale))
    if heat is not None:
        drawing.draw_heatmap(image, heat * scale)
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    url = f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
    return {"url": url, "width": picture.width, "height": picture.height}


def _likely(ends: tuple[int, int] | None) -> str | None:
    return ends and "likely {:,} to {:,}".format(*ends)
