"""Tell which frames are damaged. FFmpeg paints over damage, and the smear would be counted."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import av

from crowdzoo.inputs.jpeg import has_hole_of_zeros

_LONGEST_TAINT = 300  # frames; some streams refresh gradually, and never send a key frame
_QUIET_CODECS = ("hevc", "mjpeg")  # they report damage only when told to
_MOST_THREADS = 16
_HOLES = {"hevc": bytes(64), "vp9": bytes(512), "av1": bytes(512), "mpeg4": bytes(512)}


class Decoder:
    """Gives None for each frame that is damaged or is built on a damaged one.

    A frame's `opaque` is the shape of its pixels, width over height, which PyAV's frames do not tell.
    """

    def __init__(self) -> None:
        self._has_begun, self._tainted = False, 0
        self._held: list[Any] = []
        self._damaged_times: set[int | None] = set()
        self._container_shape: float | None = None
        self._sent: deque[int] = deque(maxlen=_MOST_THREADS)
        self._shown: deque[int] = deque(maxlen=4 * _MOST_THREADS)

    def decode(self, packet: Any) -> Iterator[av.VideoFrame | None]:
        """A TS flags the packet before the one that lost data, and also the last but one before a join.

        So a flagged packet waits for two more. If the second is a key frame, it was a join.
        """
        if not self._held and not packet.is_corrupt:
            yield from self._decode(packet)
        elif len(self._held) < 2 and packet.size:
            self._held.append(packet)
        else:
            held, self._held = self._held, []
            if not packet.is_keyframe:
                self._damaged_times.update(one.pts for one in held)
            for one in held:
                yield from self._decode(one)
            yield from self.decode(packet) if packet.size else self._decode(packet)

    def distrust(self, packet: Any) -> None:
        """Take its frame for damaged, whatever FFmpeg says."""
        self._damaged_times.add(packet.pts)

    def _decode(self, packet: Any) -> Iterator[av.VideoFrame | None]:
        codec = packet.stream.codec_context
        if not codec.is_open:
            self._prepare(packet.stream)
            self._has_begun = packet.is_keyframe
        if _has_hole(packet, codec.codec.canonical_name):
            self.distrust(packet)
        if packet.pts is not None and not packet.is_discard:
            self._sent.append(packet.pts)
        try:
            frames = packet.decode()
        except (av.InvalidDataError, av.error.PermissionError):  # the second is a decoder's plain -1
            if self._has_begun:  # a recording or a stream may start between key frames
                self._tainted = _LONGEST_TAINT
                yield None
            return
        self._shown.extend(frame.pts for frame in frames if frame.pts is not None)
        lost = [] if packet.size or self._tainted else self._lost_at_the_end(codec.name, frames)
        self._damaged_times.update(frame.pts for frame in frames if lost and (frame.pts or 0) > min(lost))
        for frame in frames:
            self._has_begun = True
            if frame.is_corrupt or frame.pts in self._damaged_times:
                self._damaged_times.discard(frame.pts)
                self._tainted = _LONGEST_TAINT
            else:
                self._tainted = 0 if frame.key_frame else max(0, self._tainted - 1)
            frame.opaque = self._container_shape or float(codec.sample_aspect_ratio or 1)
            yield None if self._tainted else frame
        yield from [None] * len(lost)

    def _lost_at_the_end(self, codec: str, last: list[av.VideoFrame]) -> list[int]:
        """The times of packets that gave no frame. Threads do not report the failures of the last few."""
        # Elsewhere a packet need not give a frame: it may be hidden, or one of two fields.
        gives_frames = codec in ("h264", "hevc") and not any(frame.interlaced_frame for frame in last)
        return [
            time
            for time in self._sent
            if time not in self._shown
            and (time in self._damaged_times or (gives_frames and time > min(self._shown, default=time)))
        ]

    def _prepare(self, stream: Any) -> None:
        codec = stream.codec_context
        if codec.name in _QUIET_CODECS:
            codec.options["err_detect"] = "explode"
        # A container may overrule the codec. Otherwise the shape may change on the way, as in broadcasts.
        if stream.sample_aspect_ratio and stream.sample_aspect_ratio != codec.sample_aspect_ratio:
            self._container_shape = float(stream.sample_aspect_ratio)


def _has_hole(packet: Any, codec: str) -> bool:
    """More zeros than the codec would write, as a half-finished copy leaves."""
    if codec == "mjpeg":
        return has_hole_of_zeros(bytes(packet))
    if codec not in _HOLES:
        return False
    data = bytes(packet)
    may_be_padded = (
        data.startswith((b"\0\0\1", b"\0\0\0\1")) and packet.stream.container.format.name == "mpegts"
    )
    return _HOLES[codec] in (data.rstrip(b"\0") if may_be_padded else data)
