"""Open video with PyAV, and present its frames as pictures."""

import sys
import warnings
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import quote

import av
import numpy as np

from crowdzoo.errors import ImageError
from crowdzoo.images import Picture, Pixels
from crowdzoo.video.addresses import Feed, split_login

MAX_FRAME_PIXELS = 8192 * 4352
# Playlists are left out: a file must not make FFmpeg read other files or addresses.
_FILE_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dhav,h264,hevc,mjpeg,jpeg_pipe"
_NETWORK = {
    "protocol_whitelist": "http,https,rtsp,rtsps,rtmp,rtmps,rtp,srtp,tcp,tls,udp,crypto,httpproxy",
    "rtsp_transport": "tcp",  # UDP drops packets, which smears the picture
    "live_start_index": "-1",  # HLS: the newest segment
    "analyzeduration": "500000",
}
# Each kind of address reads only some of those.
warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=__name__)
_OPEN_SECONDS = 8.0
READ_SECONDS = 3.0
_LONGEST_TAINT = 300  # frames; some streams refresh gradually, and never send a key frame


class Frame(Picture):
    """It stays in the decoder's format until its pixels are asked for, so a dropped frame costs nothing."""

    feed: Feed
    frame: int
    time: float

    def __init__(
        self, decoded: av.VideoFrame, feed: Feed, index: int, time: float, clock: datetime | None = None
    ) -> None:
        self.source, self.feed, self.frame, self.time, self.clock = feed.source, feed, index, time, clock
        self._decoded, self._turns = decoded, round(decoded.rotation / 90) % 4
        self.width, self.height = (decoded.width, decoded.height)[:: -1 if self.is_turned else 1]
        self._last: tuple[float, Pixels] | None = None

    @property
    def is_turned(self) -> bool:
        return bool(self._turns % 2)

    def pixels(self, scale: float = 1.0) -> Pixels:
        if (last := self._last) and last[0] == scale:
            return last[1]
        width, height = self.checked_size_at(scale)[:: -1 if self.is_turned else 1]
        method = "AREA" if scale < 1 else "BICUBIC"
        converted = av.video.reformatter.VideoReformatter().reformat(
            self._decoded, width, height, "rgb24", interpolation=method, threads=1
        )
        pixels: Any = np.rot90(converted.to_ndarray(), self._turns)
        self._last = scale, pixels
        return pixels


class Decoder:
    """Gives None for each frame that is damaged or is built on a damaged one.

    FFmpeg paints over damage, and the smear would be counted as if it were the scene.
    """

    def __init__(self) -> None:
        self._has_begun, self._tainted = False, 0

    def decode(self, packet: Any) -> Iterator[av.VideoFrame | None]:
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if self._has_begun:  # a recording or a stream may start between key frames
                self._tainted = _LONGEST_TAINT
                yield None
            return
        for frame in frames:
            self._has_begun = True
            if frame.is_corrupt:
                self._tainted = _LONGEST_TAINT
            else:
                self._tainted = 0 if frame.key_frame else max(0, self._tainted - 1)
            yield None if self._tainted else frame


def open_video(address: str, name: str, *, is_file: bool = False, read_seconds: float = READ_SECONDS) -> Any:
    """FFmpeg's errors quote the address, so only their cause is passed on, under `name`."""
    try:
        if is_file:
            options = {"protocol_whitelist": "file", "format_whitelist": _FILE_FORMATS}
            container = av.open(f"file:{address}", container_options=options)
        elif "://" in address:
            seconds = (_OPEN_SECONDS, read_seconds)
            container = av.open(_escaped(address), container_options=_NETWORK, timeout=seconds)
        else:
            container = _open_webcam(address)
    except IndexError:  # Windows lists fewer webcams
        reason = "no such camera"
    except ValueError:
        reason = "not a video in a supported format, or damaged"
    except av.FFmpegError as error:
        reason = cause(error)
    else:
        stream: Any = container.streams.best("video")
        if stream is not None and stream.codec_context is not None:
            stream.codec_context.options["max_pixels"] = str(MAX_FRAME_PIXELS)
            if stream.codec_context.width * stream.codec_context.height <= MAX_FRAME_PIXELS:
                return container
        container.close()
        reason = "it has no video that can be decoded, or its frames are larger than 8K"
    raise ImageError(name, reason)


def is_still(container: Any) -> bool:
    """Whether FFmpeg found an image format, and not a video's."""
    return container.format.name == "image2" or container.format.name.endswith("_pipe")


def cause(error: Exception) -> str:
    """Never the error's whole text, which may quote an address with its password."""
    if isinstance(error, av.error.ExitError):
        return "no answer in time"
    if isinstance(error, av.error.HTTPUnauthorizedError):
        return "the user name or password was refused"
    return getattr(error, "strerror", None) or type(error).__name__


def _open_webcam(address: str) -> Any:
    if sys.platform == "darwin":
        return av.open(address, format="avfoundation", container_options={"framerate": "30"})
    if sys.platform == "win32":
        cameras = [
            device for device in av.device.enumerate_input_devices("dshow") if "video" in device.media_types
        ]
        return av.open(f"video={cameras[int(address)].name}", format="dshow")
    return av.open(f"/dev/video{address}" if address.isdigit() else address, format="v4l2")


def _escaped(address: str) -> str:
    """FFmpeg wants a lower-case scheme, and would take a password's #, ? or / for the end of the host."""
    scheme, login, rest = split_login(address)
    return scheme.lower() + (login and quote(login[:-1], safe=":%") + "@") + rest
