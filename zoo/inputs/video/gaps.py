"""A time at which a feed has no picture to count."""

from dataclasses import dataclass
from datetime import datetime

from crowdzoo.inputs.addresses import Feed


@dataclass(frozen=True)
class Gap:
    feed: Feed
    status: str
    """disconnected, damaged, blank or frozen. From a `Monitor`, also degraded or moved."""
    reason: str
    time: float
    clock: datetime | None
    frame: int | None = None
    """A recording's. A camera's gap has a clock instead."""
    lasted: float = 0.0
    """Seconds since a camera last gave a live picture."""

    @property
    def source(self) -> str:
        return self.feed.source
