"""An annotated H.264 video that browsers play, drawn and encoded beside the counting."""

import queue
import threading
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from crowdzoo import drawing
from crowdzoo.errors import CrowdzooError
from crowdzoo.result import DrawStyle, Outage, Result

_TICKS = Fraction(1, 90_000)
_WAITING_FRAMES = 4
_CODEC = {"preset": "ultrafast", "crf": "25", "g": "50"}  # a slower preset would take more time than counting
_BT709 = 1


class VideoEncoder:
    """Frames keep their times. All take the first one's size, rounded up to even sides as H.264 needs."""

    def __init__(self, file: Path, style: DrawStyle, first: Result) -> None:
        assert first.feed
        self._file, self._style, self._live = file, style, first.feed.live
        # In fragments, a live recording can be played while it grows, and survives a power cut.
        layout = "frag_keyframe+empty_moov+default_base_moof" if self._live else "faststart"
        self._container = av.open(f"file:{file}", "w", "mp4", container_options={"movflags": layout})
        self._stream: Any = self._container.add_stream(
            "libx264", Fraction(first.feed.rate).limit_denominator(1001), _CODEC
        )
        self._size = first.width + first.width % 2, first.height + first.height % 2
        codec = self._stream.codec_context
        codec.width, codec.height = self._size
        codec.pix_fmt, codec.time_base, codec.thread_count = "yuv420p", _TICKS, 1
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._start, self._last_tick = first.time or 0.0, -1
        self._failure: Exception | None = None
        self._waiting: queue.Queue[Result | Outage | None] = queue.Queue(_WAITING_FRAMES)
        self._thread = threading.Thread(target=self._work, name="crowdzoo-encoder", daemon=True)
        self._thread.start()

    def write(self, item: Result | Outage) -> None:
        self._raise_failure()
        if not (self._live and self._waiting.full()):  # a camera does not wait for its recording
            self._waiting.put(item)

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()
        self._raise_failure()

    def _work(self) -> None:
        item = self._waiting.get()
        try:
            with self._container:
                while item:
                    self._container.mux(self._stream.encode(self._frame(item)))
                    item = self._waiting.get()
                self._container.mux(self._stream.encode())
        except Exception as error:  # raised in the counting thread
            self._failure = error
            while item:  # or `write` would wait for ever on a full queue
                item = self._waiting.get()

    def _frame(self, item: Result | Outage) -> av.VideoFrame:
        if isinstance(item, Outage):
            picture = Image.new("RGB", self._size, (40, 40, 46))
            drawing.draw_label(picture, f"No count: {item.reason}")
        else:
            picture = item.draw(self._style)
        # Pillow holds four bytes a pixel, so this is one plain copy.
        frame = av.VideoFrame.from_bytes(picture.tobytes("raw", "RGBX"), *picture.size, format="rgba")
        frame = self._reformatter.reformat(frame, *self._size, "yuv420p", dst_colorspace=_BT709, threads=1)
        self._last_tick = max(self._last_tick + 1, round(((item.time or 0) - self._start) / _TICKS))
        frame.pts, frame.time_base = self._last_tick, _TICKS
        return frame

    def _raise_failure(self) -> None:
        if failure := self._failure:
            self._failure = None
            reason = getattr(failure, "strerror", None) or str(failure) or type(failure).__name__
            raise CrowdzooError(f"Could not write {self._file}: {reason}") from failure
