"""The tables of a site file, as they are written."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from crowdzoo._util.text import advice
from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.addresses import FROZEN_AFTER
from crowdzoo.results.events import EVENTS

_WEEK = 7 * 24 * 60  # minutes


@dataclass(frozen=True, kw_only=True)
class _Limited:
    name: str
    limit: int | None = None
    warning: int | None = None

    def __post_init__(self) -> None:
        if not self.name.isprintable() or "/" in self.name or not 0 < len(self.name.strip()) <= 100:
            raise ValueError("a name must have 1 to 100 printable characters, and no /")
        object.__setattr__(self, "name", " ".join(self.name.split()))


@dataclass(frozen=True, kw_only=True)
class CameraSettings(_Limited):
    address: str | int = field(repr=False)
    rotation: Literal[0, 90, 180, 270] = 0
    rate: float | None = None
    check_view: bool = True
    zone_file: str | None = None
    zones: tuple[dict[str, Any], ...] = ()
    lines: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_between("rate", self.rate, 0.1, 60)


@dataclass(frozen=True, kw_only=True)
class TotalSettings(_Limited):
    of: tuple[str, ...]


@dataclass(frozen=True)
class WebhookSettings:
    url: str = field(repr=False)
    events: tuple[str, ...] = EVENTS
    style: Literal["json", "teams"] = "json"

    def __post_init__(self) -> None:
        for event in set(self.events) - set(EVENTS):
            raise ValueError(f"there is no event {event!r}. {advice(event, EVENTS)}")


@dataclass(frozen=True)
class HistorySettings:
    enabled: bool = True
    file: str | None = None
    interval: Literal[1, 2, 5, 10, 15, 20, 30, 60] = 60
    keep_days: float = 90
    pictures: bool = False

    def __post_init__(self) -> None:
        _check_between("keep_days", self.keep_days, 1, 36_500)


@dataclass(frozen=True)
class SiteSettings:
    time_zone: str
    cameras: tuple[CameraSettings, ...]
    name: str | None = None
    model: str | None = None
    rate: float = 2
    frozen_after: float = FROZEN_AFTER
    warning_share: float = 0.8
    remind_minutes: float = 10
    heartbeat_minutes: float = 60
    day_starts: str = "00:00"
    history: HistorySettings = field(default_factory=HistorySettings)
    totals: tuple[TotalSettings, ...] = ()
    webhooks: tuple[WebhookSettings, ...] = ()

    def __post_init__(self) -> None:
        _check_between("the number of cameras", len(self.cameras), 1, 256)
        _check_between("rate", self.rate, 0.1, 60)
        _check_between("frozen_after", self.frozen_after, 0, 3600)
        _check_between("warning_share", self.warning_share, 0, 1)
        _check_between("remind_minutes", self.remind_minutes, 0, _WEEK)
        _check_between("heartbeat_minutes", self.heartbeat_minutes, 0, _WEEK)
        if not re.fullmatch(r"([01]\d|2[0-3]):[0-5]\d", self.day_starts):
            raise ValueError(f'day_starts must be a time such as "06:00", not {self.day_starts!r}')


def with_secrets(text: str, where: str) -> str:
    """Each ${NAME} is replaced by that environment variable."""

    def value(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise CrowdzooError(f"{where} needs the environment variable {found[1]}, which is not set")
        return os.environ[found[1]]

    variable = r"\$\{([A-Za-z_]\w*)\}"
    rest = re.sub(variable, "", text)
    if "${" in rest or any(name in os.environ for name in re.findall(r"\$([A-Z_]\w+)", rest)):
        raise CrowdzooError(f"{where}: write an environment variable as ${{NAME}}, in letters, digits and _")
    return re.sub(variable, value, text)


def _check_between(name: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise ValueError(f"{name} must be from {low:g} to {high:g}, not {value:g}")
