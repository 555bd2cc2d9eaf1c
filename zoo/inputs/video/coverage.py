"""Whether the packets add up to the whole recording. FFmpeg is silent about holes and cuts."""

from typing import Any

import av

MISSING_SECONDS = 1.0  # containers round their stated length
_TIGHT_FORMATS = ("matroska,webm", "flv")  # whose packets follow each other closely
_SKIPPED_BYTES = 256
_SHORTEST_SEGMENT = 0.9  # seconds


class Coverage:
    def __init__(self, container: Any, stream: Any, rate: float) -> None:
        self._container, self._stream, self._frame_seconds = container, stream, 1 / rate
        self._format = container.format.name
        self._packets, self._seconds, self._byte, self._has_skipped = 0, 0.0, 0, False
        self._place: int | None = None
        self._video_seconds: float | None = None
        self._holes: list[float] = []

    def add(self, packet: Any) -> bool:
        """Whether it is the video's first packet after a hole."""
        if packet.pos is not None and self._format in _TIGHT_FORMATS:
            self._has_skipped |= packet.pos > self._byte + _SKIPPED_BYTES
            size = packet.size + sum(extra.data_size for extra in packet.iter_sidedata())
            # Several packets of sound may share a place.
            self._byte = size + (self._byte if packet.pos == self._place else packet.pos)
            self._place = packet.pos
        self._packets += packet.stream is self._stream
        if packet.pts is None:
            return False
        start = float(packet.pts * packet.time_base)
        self._seconds = max(self._seconds, start + float((packet.duration or 0) * packet.time_base))
        if packet.stream is not self._stream:
            return False
        if self._format == "flv":  # it may repeat its header before a frame that is shown later
            start = float(packet.dts * packet.time_base)
        before = start if self._video_seconds is None else self._video_seconds
        # A leap in time alone may be a camera that rested.
        if self._format == "hls":
            is_hole = start - before > self._frame_seconds + _SHORTEST_SEGMENT and packet.is_keyframe
        else:
            is_hole = start - before > 1.5 * self._frame_seconds and self._has_skipped
        self._video_seconds, self._has_skipped = max(start, before), False
        self._holes += [before] * is_hole
        return bool(is_hole)

    def fault(self, time: float) -> str | None:
        """`time` is that of the last frame."""
        stream, length = self._stream, (self._container.duration or 0) / av.time_base
        if self._format == "avi":  # FFmpeg shortens its duration to fit the file
            length = max(length, float(stream.frames * stream.time_base))
        reached = max(self._seconds, time + self._frame_seconds)
        if reached < length - max(MISSING_SECONDS, 2 * self._frame_seconds):
            return f"truncated: it ends at {time:.1f} s of {length:.1f}"
        if (missing := sum(entry.size > 0 for entry in stream.index_entries) - self._packets) > 0:
            return f"truncated or damaged: {missing} of its frames are missing"
        if self._format == "hls" and self._packets * self._frame_seconds > length - _SHORTEST_SEGMENT:
            return None  # only its clock leapt
        return f"damaged: a part is missing after {self._holes[0]:.1f} s" if self._holes else None
