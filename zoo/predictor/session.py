"""One camera whose frames the caller supplies."""

import threading
import time as clock
from collections.abc import Callable
from datetime import UTC, datetime
from numbers import Real

import numpy as np

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import ImageInput, Picture
from crowdzoo.results.result import Outage, Result
from crowdzoo.results.tracking import Tracker
from crowdzoo.results.zones import ZoneInput, read_zones, zones_of_one


class Session:
    """Made by `Model.session`. Its counts are smoothed, and each alert is raised once, as a camera's are."""

    def __init__(self, count: Callable[[Picture], Result], name: str, zones: ZoneInput, *, bgr: bool) -> None:
        self._count, self._feed, self._bgr = count, Feed(name, supplied=True), bgr
        self._tracker = Tracker(zones_of_one(read_zones(zones), name))
        self._began, self._frames, self._time = clock.monotonic(), 0, 0.0
        self._lock = threading.Lock()

    def predict(self, frame: ImageInput, time: float | None = None) -> Result | Outage:
        """`time` is the frame's, in seconds, and by default the clock's. A blank frame is an `Outage`."""
        frame = frame.copy() if isinstance(frame, np.ndarray) else frame  # its owner may refill it
        picture = Picture(frame, source=self._feed.source, bgr=self._bgr)
        with self._lock:
            if time is None:
                time, picture.clock = clock.monotonic() - self._began, datetime.now(UTC)
            if not isinstance(time, Real) or not self._time <= time < float("inf"):
                raise CrowdzooError(f"A frame's time must be a number from {self._time:g} on, not {time}")
            picture.feed, picture.frame, picture.time = self._feed, self._frames, float(time)
            self._frames, self._time = self._frames + 1, picture.time
            return self._tracker.follow(self._count(picture))
