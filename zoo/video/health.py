"""Tell a live picture that shows nothing, or has stopped, from one of an empty scene."""

from typing import Any

import av
import numpy as np

_SAMPLE = (160, 90)  # single pixels, not averages, so that a sensor's noise still shows
_BLANK_LEVELS = 4
_BLANK_SHARE = 0.97  # the rest may be a clock, or "NO SIGNAL"
_NOISE_LEVELS = 0.6  # a still picture that is encoded over and over varies by less
_MOVED_LEVELS = 16
_MOVED_PIXELS = 3


class PictureHealth:
    def __init__(self, frozen_after: float) -> None:
        self._frozen_after = frozen_after
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._reference: Any = None
        self._changed = 0.0

    def fault(self, frame: av.VideoFrame, time: float) -> str | None:
        """The outage's status, if this frame is not to be counted."""
        sample = self._reformatter.reformat(frame, *_SAMPLE, "gray", interpolation="POINT", threads=1)
        levels = sample.to_ndarray().astype(np.int16)
        if self._reference is None or _differs(levels, self._reference):
            self._reference, self._changed = levels, time
        if _is_blank(levels):
            return "blank"
        return "frozen" if 0 < self._frozen_after <= time - self._changed else None


def _is_blank(levels: np.ndarray) -> bool:
    return bool((np.abs(levels - np.median(levels[::4])) <= _BLANK_LEVELS).mean() >= _BLANK_SHARE)


def _differs(levels: np.ndarray, reference: np.ndarray) -> bool:
    gaps = np.abs(levels - reference)
    return bool(gaps.mean() > _NOISE_LEVELS or (gaps > _MOVED_LEVELS).sum() >= _MOVED_PIXELS)
