"""An annotated H.264 video that browsers play, drawn and encoded beside the counting."""

import os
import queue
import threading
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from crowdzoo._util.files import append_whole
from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.saved import MARK
from crowdzoo.results import drawing
from crowdzoo.results.result import DrawStyle, Outage, Result

_TICKS = Fraction(1, 90_000)
_WAITING_FRAMES = 4
_CODEC = {"preset": "ultrafast", "crf": "25", "g": "50"}  # a slower preset would take more time than counting
_BT709 = 1
# A fragment for each frame: however slow the camera, its video plays while it grows and after a crash.
_GROWING = {"movflags": "frag_every_frame+empty_moov+default_base_moof", "flush_packets": "1"}
_NO_DELAY = {"tune": "zerolatency"}


class _Fragments(bytearray):
    """What FFmpeg has written of a growing video. It reaches the disk in whole fragments."""

    write = bytearray.extend


class VideoEncoder:
    """Frames keep their times. All take the first one's size, rounded up to even sides as H.264 needs."""

    def __init__(self, file: Path, style: DrawStyle, first: Result) -> None:
        assert first.feed
        self.file, self._style, self._live = file, style, first.feed.live
        self.saved_bytes = 0
        """Of a camera's video, so far."""
        self._fragments: Any = _Fragments()
        if self._live:
            self._container = av.open(self._fragments, "w", "mp4", container_options=_GROWING)
        else:
            self._container = av.open(f"file:{file}", "w", "mp4", container_options={"movflags": "faststart"})
        self._container.metadata["comment"] = MARK
        rate = Fraction(first.feed.rate).limit_denominator(1001)
        self._stream: Any = self._container.add_stream(
            "libx264", rate, _CODEC | _NO_DELAY if self._live else _CODEC
        )
        self._size = first.width + first.width % 2, first.height + first.height % 2
        codec = self._stream.codec_context
        codec.width, codec.height = self._size
        codec.pix_fmt, codec.time_base, codec.thread_count = "yuv420p", _TICKS, 1
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._start, self._last_tick = first.time or 0.0, -1
        self._failure: Exception | None = None
        self._waiting: queue.Queue[Result | Outage] = queue.Queue(_WAITING_FRAMES)
        self._thread = threading.Thread(target=self._work, name="crowdzoo-encoder", daemon=True)
        self._thread.start()

    def write(self, item: Result | Outage) -> None:
        try:
            with suppress(queue.Full):
                self._waiting.put(item, block=not self._live)  # a camera does not wait for its recording
        except queue.ShutDown:
            self.close()

    def close(self) -> None:
        """After a failure, a video that cannot be played is removed."""
        self._waiting.shutdown()
        self._thread.join()
        if failure := self._failure:
            self._failure = None
            if not self.saved_bytes:
                with suppress(OSError):
                    self.file.unlink()
            reason = getattr(failure, "strerror", None) or str(failure) or type(failure).__name__
            raise CrowdzooError(f"Could not write {self.file}: {reason}") from failure

    def _work(self) -> None:
        try:
            with self._container:
                with suppress(queue.ShutDown):
                    while True:
                        self._container.mux(self._stream.encode(self._frame(self._waiting.get())))
                        self._save_fragments()
                self._container.mux(self._stream.encode())
            self._save_fragments()
        except Exception as error:  # raised in the counting thread
            self._failure = error
            self._waiting.shutdown(immediate=True)

    def _save_fragments(self) -> None:
        if b"moof" in self._fragments:  # the header waits for the first one
            with self.file.open("r+b") as stream:
                if stream.seek(0, os.SEEK_END) != self.saved_bytes:  # the rest would not play by itself
                    raise CrowdzooError("something else has changed it")
                append_whole(stream.fileno(), self._fragments)
            self.saved_bytes += len(self._fragments)
            self._fragments.clear()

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
