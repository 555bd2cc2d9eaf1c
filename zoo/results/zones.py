"""Zones, masks and lines, from a zone file or a labelme file."""

import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crowdzoo._util.records import read_record
from crowdzoo._util.text import advice
from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.names import redacted
from crowdzoo.results.shapes import Line, Zone

FORMAT_VERSION = 1
_MOST_BYTES = 2**26  # a labelme file may hold its picture
_MOST_CORNERS, _MOST_LINES = 20_000, 500
_LINE_KEYS = ("name", "from", "to", "source", "size")
_GATE = re.compile(r"(?i)\bgate\s*=\s*true\b")

ZoneInput = str | os.PathLike[str] | Zone | Sequence[Zone] | None
_Tables = list[dict[str, Any]]


def read_zones(zones: ZoneInput) -> list[Zone]:
    if not isinstance(zones, str | os.PathLike):
        return [zones] if isinstance(zones, Zone) else list(zones or ())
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
        areas, lines = _from_labelme(document) if "shapes" in document else _from_zone_file(document)
    except (TypeError, LookupError, AttributeError) as error:
        raise CrowdzooError(
            f'{file} is not a labelme file, or of the form {{"zones": [{{"name": ...}}]}}'
        ) from error
    except (ValueError, ZeroDivisionError) as error:
        raise CrowdzooError(f"{file}: {error}") from error
    found = [
        read_record(Zone, _tidied(one), f"{file}: zone {one.get('name', n + 1)!r}")
        for n, one in enumerate(areas)
    ]
    found += [
        _read_line(_tidied(one), f"{file}: line {one.get('name', n + 1)!r}") for n, one in enumerate(lines)
    ]
    if not found or sum(len(zone.polygon) for zone in found) > _MOST_CORNERS or len(lines) > _MOST_LINES:
        raise CrowdzooError(
            f"{file} must have at least one zone or line, and at most {_MOST_CORNERS:,} corners "
            f"and {_MOST_LINES} lines in all"
        )
    return found


def zones_for(zones: Sequence[Zone], source: str) -> list[Zone]:
    """Masks may share a name, since no result is given under it."""
    own = [zone for zone in zones if zone.applies_to(source)]
    for kind in ("zone", "line"):
        names = [zone.name for zone in own if _kind(zone) == kind and not zone.exclude]
        if len(set(names)) < len(names):
            raise CrowdzooError(
                f"Two {kind}s of {source} are called {max(names, key=names.count)!r}. Rename one."
            )
    return own


def zones_of_one(zones: Sequence[Zone], source: str) -> list[Zone]:
    """A file may hold several cameras' zones, but some must be for this one."""
    if not (own := zones_for(zones, source)):
        refuse_unmatched(zones, [source])
    return own


def refuse_unmatched(zones: Iterable[Zone], sources: Sequence[str]) -> None:
    """A mistyped source would otherwise mean a limit that nobody watches."""
    for zone in zones:
        if not any(map(zone.applies_to, sources)):
            known = ", ".join(sources[:8]) + (" and more" if sources[8:] else "")
            raise CrowdzooError(
                f"The {_kind(zone)} {zone.name!r} is for {redacted(zone.source)}, which matches none of the "
                f"sources ({known}). Correct its source, or remove it."
            )


def write_zones(zones: Sequence[Zone]) -> str:
    areas = [
        {key: value for key, value in vars(zone).items() if value is not None and value is not False}
        for zone in zones
        if not isinstance(zone, Line)
    ]
    lines = [
        {"name": line.name, "from": line.polygon[0], "to": line.polygon[1], "source": line.source}
        for line in zones
        if isinstance(line, Line)
    ]
    document = {"format_version": FORMAT_VERSION, "zones": areas}
    return json.dumps(document | ({"lines": lines} if lines else {}), indent=1)


def _kind(zone: Zone) -> str:
    return "line" if isinstance(zone, Line) else "zone"


def _read_line(table: dict[str, Any], where: str) -> Line:
    if unknown := table.keys() - set(_LINE_KEYS):
        raise CrowdzooError(f"{where}: unknown setting {min(unknown)!r}. {advice(min(unknown), _LINE_KEYS)}")
    ends = table.pop("from"), table.pop("to")
    return read_record(Line, table | {"polygon": ends}, where)


def _from_zone_file(document: dict[str, Any]) -> tuple[_Tables, _Tables]:
    if type(version := document.get("format_version", 1)) not in (int, float):
        raise ValueError(f"format_version must be a number without quotes, not {json.dumps(version)}")
    if version > FORMAT_VERSION:
        raise ValueError(f"its format is newer than version {FORMAT_VERSION}. Upgrade crowdzoo.")
    lines = [dict(table.items()) for table in document.get("lines", ())]
    areas = [
        dict(table.items())
        for table in (document.get("zones", ()) if "lines" in document else document["zones"])
    ]
    if unknown := document.keys() - {"format_version", "size", "zones", "lines"}:
        raise ValueError(f"unknown setting {min(unknown)!r}. Known: zones, lines, size, format_version")
    for table in areas:
        if (size := table.pop("size", document.get("size"))) and "polygon" in table:
            table["polygon"] = _as_shares(table["polygon"], size)
    for number, table in enumerate(lines, 1):
        ends: list[Any] = [table.get("from"), table.get("to")]
        if not all(isinstance(end, list) for end in ends):
            raise ValueError(f'line {table.get("name", number)!r} needs "from": [x, y] and "to": [x, y]')
        _check_pairs(ends)
        if size := table.pop("size", document.get("size")):
            table["from"], table["to"] = _as_shares(ends, size)
    return areas, lines


def _from_labelme(document: dict[str, Any]) -> tuple[_Tables, _Tables]:
    """A shape's description may hold `area=25 limit=40 source=...`. A line counts only with `gate=true`."""
    areas, lines = [], []
    for shape in document["shapes"]:
        kind, corners = shape.get("shape_type") or "polygon", shape["points"]
        description = shape.get("description") or ""
        is_gate = kind in ("line", "linestrip") and bool(_GATE.search(description))
        if kind == "rectangle" and len(corners) == 2:
            corners = [corners[0], [corners[1][0], corners[0][1]], corners[1], [corners[0][0], corners[1][1]]]
        elif kind == "circle":
            turns = np.exp(2j * np.pi * np.arange(48) / 48) * math.dist(*corners) + complex(*corners[0])
            corners = (
                np.column_stack([turns.real, turns.imag])
                .clip(0, [document["imageWidth"], document["imageHeight"]])
                .tolist()
            )
        elif is_gate:
            if len(corners) != 2:
                raise ValueError(f"the gate {shape['label']!r} must be one straight line")
        elif kind in ("point", "points", "line", "linestrip"):
            continue
        elif kind not in ("polygon", "rectangle", "oriented_rectangle"):
            raise ValueError(f"a {kind} cannot be a zone. Draw {shape['label']!r} as a polygon")
        shares = _as_shares(corners, (document["imageWidth"], document["imageHeight"]))
        if is_gate:
            table = {"name": shape["label"], "from": shares[0], "to": shares[1]}
            lines.append(table | _from_description(_GATE.sub("", description)))
        else:
            areas.append({"name": shape["label"], "polygon": shares} | _from_description(description))
    return areas, lines


def _from_description(text: str) -> dict[str, Any]:
    """A value runs to the next key, so that `limit=1 200` is refused and not read as 1."""
    remark, *parts = re.split(r"(?i)\b(area|limit|density_limit|source|exclude(?=\s*=))\s*[=:]", text)
    if re.search(r"(?i)\w\s*=|\b(area|limit|density_limit)\s+\d", remark):
        raise ValueError(f"cannot read the description {text!r}. Write it like: area=85 limit=200")
    table = {}
    for key, given in zip(map(str.lower, parts[::2]), parts[1::2], strict=True):
        value = re.sub(r"^[\s,;]+|[\s,;]+$", "", given)
        is_literal = key != "source" and re.fullmatch(r"(?i)(0|[1-9]\d*)(\.\d+)?|true|false", value)
        table[key] = json.loads(value.lower()) if is_literal else value
    return table


def _check_pairs(pairs: Iterable[Sequence[float]]) -> None:
    for pair in pairs:
        if len(pair) != 2 or not all(type(side) in (int, float) and math.isfinite(side) for side in pair):
            raise ValueError(f"a corner or a size must be two numbers without quotes, not {json.dumps(pair)}")


def _as_shares(corners: list[list[float]], size: Sequence[float]) -> list[list[float]]:
    _check_pairs([size, *corners])
    width, height = size
    if all(0 <= x <= 1 and 0 <= y <= 1 for x, y in corners):
        raise ValueError('with a "size", corners are in pixels, and these all lie within one pixel')
    return [[x / width, y / height] for x, y in corners]


def _tidied(table: dict[str, Any]) -> dict[str, Any]:
    """Pasted text brings spaces that nobody sees. Inside a source they may be a file name's own."""
    name, source = table.get("name"), table.get("source")
    table = table | ({"name": " ".join(name.split())} if isinstance(name, str) else {})
    return table | (
        {"source": str(source).strip()} if isinstance(source, str | int) else {}
    )  # a webcam's number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs[:1000]]
        raise ValueError(f"{max(keys, key=keys.count)!r} is given twice")
    return table
