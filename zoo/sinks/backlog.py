"""Lines that wait in memory while their file cannot be written."""

import itertools
import logging
from collections import deque
from collections.abc import Callable

from crowdzoo.errors import CrowdzooError

_MOST_BYTES = 64_000_000
_LINES_AT_ONCE = 100


class Backlog:
    """`append` writes all that it is given, or nothing."""

    def __init__(self, name: str, append: Callable[[bytes], object]) -> None:
        self._name, self._append = name, append
        self._lines: deque[bytes] = deque()
        self._bytes = self._lost = 0
        self._failure = ""

    def write(self, line: bytes, *, watching: bool) -> None:
        """A failure is an error, except while `watching`: cameras must still be counted and alerts sent."""
        self._lines.append(line)
        self._bytes += len(line)
        earlier = self._failure
        self._flush()
        if self._failure and not watching:
            self._drop(len(self._lines))
            raise CrowdzooError(self._failure)
        if self._failure != earlier:
            failed = f"{self._failure}. Counting goes on, and its lines wait in memory."
            logging.getLogger(__name__).warning(failed if self._failure else f"Writing {self._name} again.")
        while self._bytes > _MOST_BYTES:
            if not self._lost:
                logging.getLogger(__name__).error("Too many lines wait for %s. The oldest go.", self._name)
            self._lost += 1
            self._drop(1)

    def close(self, rescue: Callable[[bytes], object] | None = None) -> None:
        """`rescue` gets what still cannot be written. It is an error if any line was lost."""
        self._flush()
        if self._lines and rescue:
            self._append = rescue
            self._flush(len(self._lines))
        if lost := self._lost + len(self._lines):
            raise CrowdzooError(f"{lost:,} lines could not be written to {self._name}")

    def _flush(self, at_once: int = _LINES_AT_ONCE) -> None:
        try:
            while batch := list(itertools.islice(self._lines, at_once)):
                self._append(b"".join(batch))
                self._drop(len(batch))
            self._failure = ""
        except OSError as error:
            self._failure = f"Could not write {self._name}: {error.strerror}"

    def _drop(self, lines: int) -> None:
        self._bytes -= sum(len(self._lines.popleft()) for _ in range(lines))
