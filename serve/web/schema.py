"""The API's answers, for /openapi.json. `Result.to_dict` makes them, and a test holds the two together."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

_Range = Annotated[
    tuple[int, int] | None,
    Field(description="Low and high: it holds the true count nine times in ten. Null if not calibrated."),
]


class _Described(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ZoneCount(_Described):
    count: int
    range: _Range
    per_square_metre: float | None = None
    """For a zone with an area."""
    peak_per_square_metre: float | None = None
    """In the densest part of a zone with a density limit."""
    alert: bool | None = None
    """For a zone with a limit of either kind: whether it is over it."""


class Alert(_Described):
    zone: str
    event: Literal["raised"]
    count: int
    limit: int | None
    """Null for a zone that has only a density limit."""
    peak_per_square_metre: float | None = None
    density_limit: float | None = None


class Prediction(_Described):
    """A line of `crowdzoo predict --json`. An optional field is left out where it does not apply."""

    source: str
    """The form's file name, or `upload`."""
    width: int
    height: int
    scale: float
    """The size that the network saw, as a share of the original's."""
    count: int
    range: _Range
    model: str
    points: list[tuple[float, float]]
    """Each head's x and y in pixels of the upright picture, surest first."""
    why_wide: str | None = None
    """In a few words, where the range is wide."""
    sizes: list[float] | None = None
    """Each head's diameter in pixels, from a model that gives it."""
    zones: dict[str, ZoneCount] | None = None
    """By name, if the request or the server has zones."""
    alerts: list[Alert] | None = None
    """One for each zone that is over its limit."""
    lines: dict[str, dict[Literal["in", "out"], None]] | None = None
    """By name. A photo shows no movement, so their totals are null."""


class Problem(_Described):
    detail: str
