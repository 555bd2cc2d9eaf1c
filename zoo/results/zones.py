"""Named areas of a picture, from a zone file or a labelme file."""

import fnmatch
import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crowdzoo._util.records import read_record
from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.logins import split_login
from crowdzoo.inputs.names import redacted

FORMAT_VERSION = 1
_MOST_BYTES = 2**26  # a labelme file may hold its picture
_MOST_CORNERS = 20_000
_OVERHANG = 0.1  # labelling tools let a corner stray outside the picture
_WHOLE = ((0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0))


@dataclass(frozen=True)
class Zone:
    name: str
    polygon: tuple[tuple[float, float], ...] = _WHOLE
    """Corners as shares of the picture's width and height."""
    source: str = field(default="*", repr=False)  # it may be an address with its password
    area: float | None = None
    """Square metres."""
    limit: int | None = None
    """An alert is raised above this many people."""

    def __post_init__(self) -> None:
        corners = np.array(self.polygon, float).reshape(-1, 2)
        if not self.name.strip():
            raise ValueError("a zone needs a name")
        if not (np.abs(corners - 0.5) <= 0.5 + _OVERHANG).all():
            raise ValueError('corners must be shares from 0 to 1, or pixels within "size": [width, height]')
        if len(corners) < 3 or np.linalg.matrix_rank(corners - corners[0], 1e-9) < 2:
            raise ValueError("a polygon needs three or more corners that are not on one line")
        if self.area is not None and not 0 < self.area < math.inf:
            raise ValueError("area must be a positive number of square metres")
        if self.limit is not None and self.limit < 0:
            raise ValueError("limit must be 0 or more")

    def applies_to(self, source: str) -> bool:
        """By the source's whole name or its file name, either of which may be a pattern with * and ?."""
        scheme, _, rest = split_login(self.source)
        pattern = scheme + rest if "://" in scheme else self.source
        names = (source, os.path.normpath(source), Path(source).name)
        return redacted(self.source) in names or any(fnmatch.fnmatchcase(name, pattern) for name in names)

    def contains(self, shares: NDArray[np.floating]) -> NDArray[np.bool_]:
        """A point on an edge between two zones is in exactly one of them."""
        x, y = shares.T
        inside = np.zeros(len(shares), bool)
        for edge in zip(self.polygon, (*self.polygon[1:], self.polygon[0]), strict=True):
            (x0, y0), (x1, y1) = sorted(edge)
            if y0 != y1:
                inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        return inside


ZoneInput = str | os.PathLike[str] | Sequence[Zone] | None


def read_zones(zones: ZoneInput) -> list[Zone]:
    if not isinstance(zones, str | os.PathLike):
        return list(zones or ())
    file = Path(zones)
    try:
        with file.open("rb") as stream:
            content = stream.read(_MOST_BYTES + 1)
    except OSError as error:
        name = redacted(os.fspath(zones))
        raise CrowdzooError(f"Cannot read the zone file {name}: {error.strerror}") from None
    if len(content) > _MOST_BYTES:
        raise CrowdzooError(f"{file} is over the limit of {_MOST_BYTES // 2**20} MiB for a zone file")
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise CrowdzooError(f"{file} is not a valid JSON zone file: {error}") from error
    try:
        tables = _from_labelme(document) if "shapes" in document else _from_zone_file(document)
    except (TypeError, LookupError, AttributeError) as error:
        raise CrowdzooError(
            f'{file} is not a labelme file, or of the form {{"zones": [{{"name": ...}}]}}'
        ) from error
    except (ValueError, ZeroDivisionError) as error:
        raise CrowdzooError(f"{file}: {error}") from error
    found = [
        read_record(Zone, _tidied(table), f"{file}: zone {table.get('name', n + 1)!r}")
        for n, table in enumerate(tables)
    ]
    if not found or sum(len(zone.polygon) for zone in found) > _MOST_CORNERS:
        raise CrowdzooError(
            f"{file} must have at least one zone, and at most {_MOST_CORNERS:,} corners in all"
        )
    return found


def zones_for(zones: Sequence[Zone], source: str) -> list[Zone]:
    own = [zone for zone in zones if zone.applies_to(source)]
    names = [zone.name for zone in own]
    if len(set(names)) < len(names):
        raise CrowdzooError(f"Two zones of {source} are called {max(names, key=names.count)!r}. Rename one.")
    return own


def refuse_unmatched(zones: Iterable[Zone], sources: Sequence[str]) -> None:
    """A mistyped source would otherwise mean a limit that nobody watches."""
    for zone in zones:
        if not any(map(zone.applies_to, sources)):
            known = ", ".join(sources[:8]) + (" and more" if sources[8:] else "")
            raise CrowdzooError(
                f"The zone {zone.name!r} is for {redacted(zone.source)}, which matches none of the sources "
                f"({known}). Correct its source, or remove it."
            )


def write_zones(zones: Sequence[Zone]) -> str:
    tables = [{key: value for key, value in vars(zone).items() if value is not None} for zone in zones]
    return json.dumps({"format_version": FORMAT_VERSION, "zones": tables}, indent=1)


def _from_zone_file(document: dict[str, Any]) -> list[dict[str, Any]]:
    if type(version := document.get("format_version", 1)) not in (int, float):
        raise ValueError(f"format_version must be a number without quotes, not {json.dumps(version)}")
    if version > FORMAT_VERSION:
        raise ValueError(f"its format is newer than version {FORMAT_VERSION}. Upgrade crowdzoo.")
    tables = [dict(table.items()) for table in document["zones"]]
    if unknown := document.keys() - {"format_version", "size", "zones"}:
        raise ValueError(f"unknown setting {min(unknown)!r}. Known: zones, size, format_version")
    for table in tables:
        if (size := table.pop("size", document.get("size"))) and "polygon" in table:
            table["polygon"] = _as_shares(table["polygon"], size)
        if isinstance(table.get("source"), int):  # a webcam's number
            table["source"] = str(table["source"])
    return tables


def _from_labelme(document: dict[str, Any]) -> list[dict[str, Any]]:
    """A shape's description may hold `area=25 limit=40 source=...`. Points and lines are not zones."""
    tables = []
    for shape in document["shapes"]:
        kind, corners = shape.get("shape_type") or "polygon", shape["points"]
        if kind == "rectangle" and len(corners) == 2:
            corners = [corners[0], [corners[1][0], corners[0][1]], corners[1], [corners[0][0], corners[1][1]]]
        elif kind == "circle":
            turns = np.exp(2j * np.pi * np.arange(48) / 48) * math.dist(*corners) + complex(*corners[0])
            corners = (
                np.column_stack([turns.real, turns.imag])
                .clip(0, [document["imageWidth"], document["imageHeight"]])
                .tolist()
            )
        elif kind in ("point", "points", "line", "linestrip"):
            continue
        elif kind not in ("polygon", "rectangle", "oriented_rectangle"):
            raise ValueError(f"a {kind} cannot be a zone. Draw {shape['label']!r} as a polygon")
        table = {
            "name": shape["label"],
            "polygon": _as_shares(corners, (document["imageWidth"], document["imageHeight"])),
        }
        tables.append(table | _from_description(shape.get("description") or ""))
    return tables


def _from_description(text: str) -> dict[str, Any]:
    """A value runs to the next key, so that `limit=1 200` is refused and not read as 1."""
    remark, *parts = re.split(r"(?i)\b(area|limit|source)\s*[=:]", text)
    if re.search(r"(?i)\w\s*=|\b(area|limit)\s+\d", remark):
        raise ValueError(f"cannot read the description {text!r}. Write it like: area=85 limit=200")
    table = {}
    for key, given in zip(map(str.lower, parts[::2]), parts[1::2], strict=True):
        value = re.sub(r"^[\s,;]+|[\s,;]+$", "", given)
        table[key] = (
            json.loads(value) if key != "source" and re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?", value) else value
        )
    return table


def _as_shares(corners: list[list[float]], size: Sequence[float]) -> list[list[float]]:
    for pair in (size, *corners):
        if len(pair) != 2 or not all(type(side) in (int, float) and math.isfinite(side) for side in pair):
            raise ValueError(f"a corner or a size must be two numbers without quotes, not {json.dumps(pair)}")
    width, height = size
    if all(0 <= x <= 1 and 0 <= y <= 1 for x, y in corners):
        raise ValueError('with a "size", corners are in pixels, and these all lie within one pixel')
    return [[x / width, y / height] for x, y in corners]


def _tidied(table: dict[str, Any]) -> dict[str, Any]:
    """Pasted text brings spaces that nobody sees. Inside a source they may be a file name's own."""
    name, source = table.get("name"), table.get("source")
    table = table | ({"name": " ".join(name.split())} if isinstance(name, str) else {})
    return table | ({"source": source.strip()} if isinstance(source, str) else {})


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs[:1000]]
        raise ValueError(f"{max(keys, key=keys.count)!r} is given twice")
    return table
