"""Counts over time: smoothed, and held against a zone's limits without flapping."""

import math
from dataclasses import dataclass, field

from crowdzoo.results.counts import Alert
from crowdzoo.results.shapes import Zone

_SMOOTHING_SECONDS = 1.0
_RAISE_SECONDS = 1.0
_CLEAR_SECONDS = 3.0
_CLEAR_SHARE = 0.9  # of the limit
_BRIDGED_SECONDS = 0.5  # the most that an outage counts for, between two frames that agree


@dataclass
class Level:
    """One figure over time."""

    smoothed: float = 0.0
    time: float | None = None

    def follow(self, value: float, time: float, interrupted: bool) -> float:
        gap = math.inf if self.time is None else max(0, time - self.time)
        kept = 0 if interrupted and gap > _SMOOTHING_SECONDS else math.exp(-gap / _SMOOTHING_SECONDS)
        self.smoothed, self.time = kept * self.smoothed + (1 - kept) * value, time
        return round(self.smoothed, 2)


@dataclass
class Watch:
    """One zone over time. It has one alert, which either limit raises, and which both must clear."""

    zone: Zone
    raised: bool = False
    people: Level = field(default_factory=Level)
    peak: Level = field(default_factory=Level)
    crossed_at: float | None = None
    unseen: float = 0.0
    """Seconds since `crossed_at` that outages took."""

    def judge_photo(self, count: int, peak: float) -> Alert | None:
        self.raised = self._is_over(count, peak)
        return self._alert(count, peak) if self.raised else None

    def follow(self, count: int, peak: float, time: float, alive: float, interrupted: bool) -> Alert | None:
        """Raise or clear the alert if that is due. `alive` is when the picture last changed."""
        if interrupted and self.people.time is not None:
            self.unseen += max(0, time - self.people.time - _BRIDGED_SECONDS)
        self.people.follow(count, time, interrupted)
        figures = round(self.people.smoothed), self.peak.follow(peak, time, interrupted)
        if self._is_over(*figures, _CLEAR_SHARE if self.raised else 1) == self.raised:
            self.crossed_at = None
            return None
        if self.crossed_at is None:
            self.crossed_at, self.unseen = time, 0
        if time - self.crossed_at - self.unseen < (_CLEAR_SECONDS if self.raised else _RAISE_SECONDS):
            return None
        # A "no signal" card counts as nobody until it proves frozen, or until the crowd is back.
        if self.raised and (alive <= self.crossed_at or self._is_over(count, peak)):
            return None
        self.raised, self.crossed_at = not self.raised, None
        return self._alert(*figures)

    def _is_over(self, people: int, peak: float, share: float = 1) -> bool:
        pairs = (people, self.zone.limit), (peak, self.zone.density_limit)
        return any(limit is not None and value > share * limit for value, limit in pairs)

    def _alert(self, people: int, peak: float) -> Alert:
        zone = self.zone
        density = () if zone.density_limit is None else (peak, zone.density_limit)
        return Alert(zone.name, "raised" if self.raised else "cleared", people, zone.limit, *density)
