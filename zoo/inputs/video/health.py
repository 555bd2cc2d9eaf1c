"""Tell a live picture that shows nothing, or has stopped, from one of an empty scene."""

from collections import deque
from typing import Any

import av
import numpy as np

from crowdzoo.inputs.addresses import FROZEN_AFTER
from crowdzoo.inputs.video.blank import SAMPLE, is_blank

_NOISE_LEVELS = 0.6  # a still picture that is encoded over and over varies by less
_MOVED_LEVELS = 16
_MOVED_PIXELS = 3
_MARGIN_ROWS = 18  # of the sample's 90, at the top and at the bottom: where cameras write the time
_CLOCK_ROWS = 12
_CHANGES_OF_LIFE = 3  # a recorder that has lost its camera may show two or three cards in a row


class PictureHealth:
    def __init__(self, frozen_after: float) -> None:
        self.alive = 0.0
        """The last time at which the picture is known not to have been frozen."""
        self._frozen_after = frozen_after
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._reference: Any = None
        self.changed = 0.0
        self._changes = deque([0.0], _CHANGES_OF_LIFE)

    def fault(self, frame: av.VideoFrame, time: float) -> str | None:
        """The outage's status, if this frame is not to be counted."""
        sample = self._reformatter.reformat(frame, *SAMPLE, "gray", interpolation="POINT", threads=1)
        levels = sample.to_ndarray().astype(np.int16)
        if self._reference is None or _differs(levels, self._reference):
            self._reference, self.changed = levels, time
            self._changes.append(time)
        may_be_freezing = self._frozen_after and time - self.changed < FROZEN_AFTER
        self.alive = self._changes[0] if may_be_freezing else time
        if is_blank(levels):
            return "blank"
        return "frozen" if 0 < self._frozen_after <= time - self.changed else None


def _differs(levels: np.ndarray, reference: np.ndarray) -> bool:
    """Whether more has changed than a clock, which goes on ticking over a frozen picture."""
    gaps = np.abs(levels - reference)
    scene = gaps[_MARGIN_ROWS:-_MARGIN_ROWS]
    if scene.mean() > _NOISE_LEVELS or (scene > _MOVED_LEVELS).sum() >= _MOVED_PIXELS:
        return True
    for margin in (gaps[:_MARGIN_ROWS], gaps[-_MARGIN_ROWS:]):
        if (margin > _MOVED_LEVELS).any(axis=1).sum() > _CLOCK_ROWS:
            return True
    return False
