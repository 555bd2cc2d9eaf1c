"""What the demo holds in memory between a visitor's calls. A visitor may leave without a word."""

import atexit
import threading
import time
from collections.abc import Hashable

from crowdzoo import CrowdzooError
from crowdzoo.serve.web.calls import BUSY


class Kept[Value]:
    def __init__(self, most: int, seconds: float, *, safe_seconds: float = 0) -> None:
        """A value goes after `seconds` without use, or to make room, after `safe_seconds`."""
        self._most, self._seconds, self._safe_seconds = most, seconds, safe_seconds
        self._values: dict[Hashable, tuple[float, Value]] = {}  # the longest unused first
        self._lock = threading.Lock()
        threading.Thread(target=self._sweep, name="crowdzoo-kept", daemon=True).start()
        atexit.register(self._values.clear)  # while a value can still end its threads

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key not in self._values:
                return None
            self._values[key] = time.monotonic(), self._values.pop(key)[1]
            return self._values[key][1]

    def put(self, key: Hashable, value: Value) -> Value:
        with self._lock:
            if key not in self._values and len(self._values) >= self._most:
                oldest = next(iter(self._values))
                if time.monotonic() - self._values[oldest][0] < self._safe_seconds:
                    raise CrowdzooError(BUSY)
                del self._values[oldest]
            self._values[key] = time.monotonic(), value
        return value

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._values.pop(key, None)

    def _sweep(self) -> None:
        while True:
            time.sleep(self._seconds / 10)
            with self._lock:
                due = time.monotonic() - self._seconds
                for key in [key for key in self._values if self._values[key][0] < due]:
                    del self._values[key]
