"""Today's totals of a camera's lines, from running totals that begin anew with each stream."""

from collections.abc import Mapping
from datetime import datetime


class Turnstiles:
    def __init__(self, day: datetime, today: dict[str, list[int]]) -> None:
        """`today` has each line's people in and out since `day` began."""
        self._day, self._today = day, today
        self._stream: object = None
        self._last: dict[str, tuple[int, int]] = {}

    def today(self, day: datetime) -> dict[str, list[int]]:
        if day > self._day:
            self._day, self._today = day, {name: [0, 0] for name in self._today}
        return self._today

    def follow(
        self, stream: object, lines: Mapping[str, Mapping[str, int]], day: datetime, *, is_trusted: bool
    ) -> dict[str, tuple[int, int]]:
        """How many more have gone in and out, for the lines where any have."""
        last = self._last if stream is self._stream else {}
        self._stream, self._last = stream, {name: (line["in"], line["out"]) for name, line in lines.items()}
        today, more = self.today(day), {}
        for name, (entered, exited) in self._last.items() if is_trusted else ():
            before = last.get(name, (0, 0))
            if any(step := (entered - before[0], exited - before[1])):
                more[name], today[name] = step, [today[name][0] + step[0], today[name][1] + step[1]]
        return more
