"""Counts gathered into intervals. A count holds until the next, and nothing holds across an outage."""

from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Interval:
    seconds: float = 0.0
    person_seconds: float = 0.0
    maximum: float = 0.0
    seconds_over: float = 0.0


class Intervals:
    def __init__(self, length: int) -> None:
        self.gathered: defaultdict[tuple[int, int], Interval] = defaultdict(Interval)
        """By place and start."""
        self._length = length
        self._last: dict[int, tuple[float, float | None, bool]] = {}

    def start_of(self, time: float) -> int:
        return int(time // self._length) * self._length

    def add(self, place: int, time: float, count: float | None, is_over: bool, longest: float) -> None:
        """A count is not held for more than `longest` seconds, as over a time that the machine slept."""
        since, held, was_over = self._last.get(place, (time, None, False))
        if since - longest < time < since:  # a total's cameras come in no strict order
            time = since
        self._last[place] = time, count, is_over
        if held is None or time - since > longest:
            return
        while since < time:
            start = self.start_of(since)
            seconds, interval = min(time, start + self._length) - since, self.gathered[place, start]
            interval.seconds += seconds
            interval.person_seconds += held * seconds
            interval.maximum = max(interval.maximum, held)
            interval.seconds_over += was_over * seconds
            since = start + self._length
