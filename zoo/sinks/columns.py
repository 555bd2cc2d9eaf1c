"""The columns of a table of counts. Those that a release adds come last, so that none ever moves."""

import re
from collections.abc import Sequence
from typing import Any

from crowdzoo.results.shapes import Line, Zone

PHOTO = ["source", "width", "height", "count"]
VIDEO = [*PHOTO, "frame", "time", "smoothed_count"]
LOG = [*VIDEO, "clock", "status"]
_ESTIMATE = ["model", "low", "high"]
_NAMED = re.compile(
    r"zone .* (count|per_square_metre|alert|low|high|peak_per_square_metre)|line .* (in|out)", re.DOTALL
)


class LaterColumns:
    """Those after `PHOTO`, `VIDEO` or `LOG`. Each is a key of the row, or (kind, name, key)."""

    def __init__(self, zones: Sequence[Zone]) -> None:
        areas = [zone for zone in zones if zone.counts_people]
        first = dict.fromkeys(("zone", zone.name, key) for zone in areas for key in _first_keys(zone))
        added = [("zone", zone.name, key) for zone in areas for key in _added_keys(zone)]
        added += [("line", z.name, key) for z in zones if isinstance(z, Line) for key in ("in", "out")]
        self._paths: list[tuple[str, ...]] = [*first, *((key,) for key in _ESTIMATE), *dict.fromkeys(added)]
        self.names = [" ".join(path) for path in self._paths]
        self.oldest = len(first)
        """How many of them the first release wrote."""

    def cells(self, row: dict[str, Any]) -> list[object]:
        found = []
        for *place, key in self._paths:
            table = row.get(f"{place[0]}s", {}).get(place[1], {}) if place else row
            low, high = table.get("range") or (None, None)
            found.append({"low": low, "high": high}.get(key, table.get(key)))
        return found


def leading_columns(header: list[str]) -> list[str]:
    """`PHOTO`, `VIDEO` or `LOG`, if the header is that of a table of counts from any release."""
    names = [name for name in header if not _NAMED.fullmatch(name)]
    return names[: -len(_ESTIMATE)] if names[-len(_ESTIMATE) :] == _ESTIMATE else names


def _first_keys(zone: Zone) -> list[str]:
    wanted = {"count": True, "per_square_metre": bool(zone.area), "alert": zone.has_limit}
    return [key for key in wanted if wanted[key]]


def _added_keys(zone: Zone) -> list[str]:
    return ["low", "high", *["peak_per_square_metre"] * (zone.density_limit is not None)]
