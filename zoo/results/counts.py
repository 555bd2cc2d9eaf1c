"""What a result says of each zone and line."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from crowdzoo.results.shapes import Line, Zone


@dataclass(frozen=True)
class ZoneCount:
    zone: Zone
    count: int | None
    """None in an outage."""
    smoothed_count: float | None
    alert: bool
    """Whether its alert stands raised."""
    range: tuple[int, int] | None = None
    peak_per_square_metre: float | None = None
    """In the densest part of a zone that has a density limit."""

    def to_dict(self) -> dict[str, Any]:
        row: dict[str, Any] = {"count": self.count, "range": self.range and list(self.range)}
        if self.smoothed_count is not None:
            row["smoothed_count"] = self.smoothed_count
        if self.zone.area:
            row["per_square_metre"] = None if self.count is None else round(self.count / self.zone.area, 3)
        if self.zone.density_limit is not None:
            row["peak_per_square_metre"] = self.peak_per_square_metre
        return row | ({"alert": self.alert} if self.zone.has_limit else {})


@dataclass(frozen=True)
class Alert:
    zone: str
    event: Literal["raised", "cleared"]
    count: int
    limit: int | None
    """None for a zone that has only a density limit."""
    peak_per_square_metre: float | None = None
    density_limit: float | None = None

    def to_dict(self) -> dict[str, Any]:
        row = asdict(self)
        if self.density_limit is None:
            del row["peak_per_square_metre"], row["density_limit"]
        return row


@dataclass(frozen=True)
class LineCount:
    """Running totals since the stream began. A photo shows no movement, so its totals are None."""

    line: Line
    entered: int | None
    exited: int | None

    def to_dict(self) -> dict[str, int | None]:
        return {"in": self.entered, "out": self.exited}


def zone_fields(
    zones: Sequence[ZoneCount] | None, alerts: Sequence[Alert], lines: Sequence[LineCount] | None
) -> dict[str, Any]:
    row: dict[str, Any] = {}
    if zones is not None:
        row["zones"] = {own.zone.name: own.to_dict() for own in zones}
        row["alerts"] = [alert.to_dict() for alert in alerts]
    return row | ({} if lines is None else {"lines": {own.line.name: own.to_dict() for own in lines}})
