"""Try a site file before the night: its secrets, its history, and each camera with its zones drawn."""

import io
import re
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from crowdzoo._util.files import write_new
from crowdzoo.inputs.saved import MARK
from crowdzoo.predictor.model import Model
from crowdzoo.results import drawing
from crowdzoo.results.result import Outage, Result
from crowdzoo.results.venue.site import Site
from crowdzoo.sinks.venue.database import open_database
from crowdzoo.sinks.webhook import Webhook

_WAIT_SECONDS, _GIVE_UP_SECONDS = 20, 4


class Checked(NamedTuple):
    camera: str
    item: Result | Outage | None
    picture: Path


def check_site(site: Site, model: Model, folder: Path) -> list[Checked]:
    """Sends no event and writes no history. A camera that gives no picture has its zones drawn on grey."""
    for address in site.webhook_addresses():
        Webhook(address, on_done=lambda event: None).close()
    if site.settings.history.enabled and site.history_file.exists():
        open_database(site.history_file, writing=False).close()
    items, checked = {item.source: item for item in _first_items(site, model)}, []
    for name in site.zones:
        item = items.get(name)
        picture = item.draw() if isinstance(item, Result) else _on_grey(site, name)
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=90, comment=MARK)
        stem = re.sub(r"\W+", "-", name).strip("-") or "camera"
        checked.append(Checked(name, item, write_new(folder, stem, ".jpg", jpeg.getvalue())))
    return checked


def _first_items(site: Site, model: Model) -> Iterator[Result | Outage]:
    """Each camera's first result, and its outages before that."""
    zones = [zone for own in site.zones.values() for zone in own]
    waiting, end = set(site.zones), time.monotonic() + _WAIT_SECONDS
    with closing(model.stream(site.cameras(), zones=zones, wait_for_cameras=True)) as items:
        for item in items:
            if item.source in waiting:
                yield item
                if isinstance(item, Result) or item.lasted > _GIVE_UP_SECONDS:
                    waiting.remove(item.source)
            if not waiting or time.monotonic() > end:
                return


def _on_grey(site: Site, camera: str) -> Image.Image:
    canvas = Image.new("RGB", (1280, 720), (90, 90, 96))
    for zone in site.zones[camera]:
        if zone.counts_people:
            drawing.draw_zone(canvas, zone.polygon, zone.name, alert=False)
        else:
            (drawing.draw_mask if zone.exclude else drawing.draw_line)(canvas, zone.polygon, zone.name)
    drawing.draw_label(canvas, "No picture")
    return canvas
