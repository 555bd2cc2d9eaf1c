"""Open video with PyAV, and present its frames as pictures."""

import errno
import sys
import warnings
from datetime import datetime
from typing import Any
from urllib.parse import quote

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer

from crowdzoo.errors import ImageError
from crowdzoo.inputs.addresses import Feed, split_login
from crowdzoo.inputs.picture import UPRIGHT, Picture, Pixels
from crowdzoo.inputs.video import network
from crowdzoo.inputs.video.decoder import Decoder as Decoder

MAX_FRAME_PIXELS = 8192 * 4352
# Playlists are left out: a file must not make FFmpeg read other files or addresses.
_FILE_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dhav,h264,hevc,mjpeg,jpeg_pipe"
# Each format reads only some of the options.
warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=__name__)
READ_SECONDS = 3.0
LOGIN_REFUSED = "the user name or password was refused"
NO_ANSWER = "no answer in time"
UNKNOWN_FORMAT = "not a video in a supported format, or damaged"
UNDECODABLE = "it has no video that can be decoded, or its frames are larger than 8K"
_UNTRUSTED = (
    "no secure connection could be made. If its certificate is self-signed, put that in SSL_CERT_FILE, "
    f"or name the host in {network.UNVERIFIED_HOSTS}"
)
_MOST_STRETCH = 4.0  # a pixel's shape beyond this is a mistake in the header
_TURNED_CLOCKWISE = {1: 6, 6: 3, 3: 8, 8: 1, 2: 7, 7: 4, 4: 5, 5: 2}  # EXIF orientations


class Frame(Picture):
    """A frame as a player shows it: upright, with square pixels.

    It stays in the decoder's format until its pixels are asked for, so a dropped frame costs nothing.
    """

    feed: Feed
    frame: int
    time: float

    def __init__(
        self,
        decoded: av.VideoFrame,
        feed: Feed,
        index: int,
        time: float,
        clock: datetime | None = None,
        rotation: int = 0,
    ) -> None:
        """`rotation` turns it further, in degrees clockwise."""
        self.source, self.feed, self.frame, self.time, self.clock = feed.source, feed, index, time, clock
        self._video_frame, self._orientation = decoded, _orientation(decoded)
        for _ in range(rotation // 90):
            self._orientation = _TURNED_CLOCKWISE[self._orientation]
        self.width, self.height = _shown_size(decoded)[:: -1 if self.is_turned else 1]
        self._last: tuple[float, Pixels] | None = None

    def pixels(self, scale: float = 1.0) -> Pixels:
        if (last := self._last) and last[0] == scale:
            return last[1]
        width, height = self.checked_size_at(scale)[:: -1 if self.is_turned else 1]
        method = (
            "AREA"
            if width <= self._video_frame.width and height <= self._video_frame.height and scale < 1
            else "BICUBIC"
        )
        converted = av.video.reformatter.VideoReformatter().reformat(
            self._video_frame, width, height, "rgb24", interpolation=method, threads=1
        )
        pixels: Any = UPRIGHT.get(self._orientation, np.asarray)(converted.to_ndarray())
        self._last = scale, pixels
        return pixels


def open_video(
    address: str,
    name: str,
    *,
    is_file: bool = False,
    part: tuple[int, int] | None = None,
    read_seconds: float = READ_SECONDS,
    as_jpegs: bool = False,
) -> Any:
    """FFmpeg's errors quote the address, so only their cause is passed on, under `name`.

    `part` is a range of a file's bytes. `as_jpegs` picks the JPEGs out of whatever an address sends.
    """
    try:
        if is_file:
            options = {"protocol_whitelist": "file,subfile", "format_whitelist": _FILE_FORMATS}
            within = "subfile,,start,{},end,{},,:".format(*part) if part else ""
            container = av.open(f"{within}file:{address}", container_options=options | network.FOLLOW_PIDS)
        elif "://" in address:
            container = network.open_address(escaped(address), read_seconds, as_jpegs=as_jpegs)
        else:
            container = _open_webcam(address)
    except IndexError:  # Windows lists fewer webcams
        reason = "no such camera"
    except ValueError:
        reason = UNKNOWN_FORMAT
    except av.error.PatchWelcomeError:
        reason = UNDECODABLE
    except av.FFmpegError as error:
        is_untrusted = error.errno == errno.EIO and network.is_secure(address.lower())
        reason = _UNTRUSTED if is_untrusted else cause(error)
    else:
        stream: Any = container.streams.best("video")
        if stream is not None and stream.codec_context is not None:
            stream.codec_context.options["max_pixels"] = str(MAX_FRAME_PIXELS)
            if stream.codec_context.width * stream.codec_context.height <= MAX_FRAME_PIXELS:
                return container
        container.close()
        reason = UNDECODABLE
    raise ImageError(name, reason)


def is_still(container: Any) -> bool:
    """Whether FFmpeg found an image format, and not a video's."""
    return container.format.name == "image2" or container.format.name.endswith("_pipe")


def cause(error: Exception) -> str:
    """Never the error's whole text, which may quote an address with its password."""
    if isinstance(error, av.error.ExitError):
        return NO_ANSWER
    if isinstance(error, av.error.HTTPUnauthorizedError):
        return LOGIN_REFUSED
    return getattr(error, "strerror", None) or type(error).__name__


def _orientation(frame: av.VideoFrame) -> int:
    """Its display matrix, as an EXIF orientation. `frame.rotation` takes a mirror for a half turn."""
    # `frame.side_data` would keep the frame alive.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return 1
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(a) >= abs(b):
        return ((1, 4), (2, 3))[a < 0][d < 0]
    return ((5, 8), (6, 7))[c < 0][b < 0]


def _shown_size(frame: av.VideoFrame) -> tuple[int, int]:
    """One side is stretched, so that no detail is lost."""
    shape = frame.opaque
    if not isinstance(shape, float) or not 1 / _MOST_STRETCH <= shape <= _MOST_STRETCH:
        shape = 1.0
    return round(frame.width * max(shape, 1)), round(frame.height / min(shape, 1))


def _open_webcam(address: str) -> Any:
    if sys.platform == "darwin":
        return av.open(address, format="avfoundation", container_options={"framerate": "30"})
    if sys.platform == "win32":
        cameras = [
            device for device in av.device.enumerate_input_devices("dshow") if "video" in device.media_types
        ]
        return av.open(f"video={cameras[int(address)].name}", format="dshow")
    return av.open(f"/dev/video{address}" if address.isdigit() else address, format="v4l2")


def escaped(address: str) -> str:
    """FFmpeg wants a lower-case scheme, and would take a password's #, ? or / for the end of the host."""
    scheme, login, rest = split_login(address)
    return scheme.lower() + (login and quote(login[:-1], safe=":%") + "@") + rest
