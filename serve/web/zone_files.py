"""Zone files that visitors send: the page's editor holds one, and a request to the API may."""

import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Base64Bytes, BeforeValidator

from crowdzoo import CrowdzooError, Zone
from crowdzoo.results.zones import read_zones, write_zones
from crowdzoo.serve.web.calls import Answer, offered
from crowdzoo.serve.web.uploads import Files, link

MOST_BYTES = 100_000


def zones_in(content: bytes) -> list[Zone]:
    """Through a file, so that they are read exactly as the command line reads them."""
    if len(content) > MOST_BYTES:
        raise CrowdzooError(f"zones: over this server's limit of {MOST_BYTES // 1000} kB")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "zones.json")).write_bytes(content)
        try:
            return read_zones(file)
        except CrowdzooError as error:
            raise CrowdzooError(str(error).replace(str(file), "zones")) from None


@lru_cache(maxsize=64)  # the Live tab sends the same with every frame
def _drawn(text: str) -> list[Zone]:
    return zones_in(text.encode(errors="replace")) if text else []


Drawn = Annotated[Any, BeforeValidator(lambda text: _drawn(str(text)))]
"""The page sends a zone file's text, or "" for none. The method gets what `read_zones` makes of it."""


class ZoneFiles:
    def __init__(self, files: Files) -> None:
        self._files = files

    @offered
    def save(self, zones: Drawn) -> Answer:
        (file := self._files.new_folder() / "zones.json").write_text(write_zones(zones))
        return link(file)

    @offered
    def open(self, content: Base64Bytes, source: str | None) -> Answer:
        """In one form, whether it was in pixels or from labelme. For a camera, only what applies to it."""
        if not (zones := [one for one in zones_in(content) if source is None or one.applies_to(source)]):
            raise CrowdzooError(f"Nothing in this zone file is for {source}")
        if source is None and len({zone.source for zone in zones} - {"*"}) > 1:
            raise CrowdzooError("This zone file is for several sources. Open it on a camera, in the Live tab")
        return {"text": write_zones(zones)}
