"""Which sources are video, and which are cameras."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.logins import split_login as split_login
from crowdzoo.inputs.names import redacted as redacted

RECORDING_SUFFIXES = frozenset(
    (".mp4", ".m4v", ".mov", ".qt", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".mxf")
)
_STREAM_SUFFIXES = frozenset(  # cameras send these live, too
    f".{suffix}"
    for suffix in (
        *("m2ts", "m2t", "ts", "mpg", "mpeg", "flv", "wmv", "asf", "ogv", "dav"),
        *("h264", "264", "h265", "265", "hevc", "mjpeg", "mjpg"),
    )
)
FROZEN_AFTER = 6.0  # seconds


@dataclass(frozen=True)
class Camera:
    """A live source: a webcam's number, a device, or an RTSP or HTTP address."""

    address: str = field(repr=False)
    name: str = ""
    """What results and zone files call it. By default, the parts of the address that hold no secret."""
    rotation: int = 0
    """Degrees clockwise that set its picture upright: 0, 90, 180 or 270."""
    rate: float | None = None
    """The most counts a second. By default, as many as the model manages."""

    def __post_init__(self) -> None:
        if self.rotation not in (0, 90, 180, 270):
            raise CrowdzooError(f"A camera's rotation must be 0, 90, 180 or 270, not {self.rotation!r}")
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise CrowdzooError(f"A camera's rate must be a number above 0, not {self.rate!r}")
        object.__setattr__(self, "address", str(self.address).strip())
        if not is_camera(self.address) and not is_web_address(self.address):
            raise CrowdzooError(
                f"{redacted(self.address)} is not a camera number, or an RTSP or HTTP address"
            )
        object.__setattr__(self, "name", self.name or redacted(self.address))


@dataclass(eq=False)
class Feed:
    """One pass over a file, or one watch of a camera."""

    source: str
    live: bool = False
    rate: float = 25.0
    trusted_until: float = math.inf
    """While its view is in doubt, the time of its last good one. Later frames clear no alert."""
    supplied: bool = False
    """Its frames come from the caller's code, perhaps in turn with those of other feeds."""


def is_camera(text: str) -> bool:
    """An HTTP address may be one too, which only shows once it is open."""
    if re.fullmatch(r"\d{1,2}", text):
        return not os.path.lexists(text)
    return bool(re.match(r"(?i)\s*rt[sm]ps?://|/dev/(video\d|v4l/)", text))


def is_web_address(text: str) -> bool:
    return bool(re.match(r"(?i)\s*https?://", text))


def is_video_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() in RECORDING_SUFFIXES | _STREAM_SUFFIXES


def named_camera(text: str) -> Camera | None:
    """From NAME=ADDRESS."""
    named = re.fullmatch(r"([^=:?]+)=(.+)", text)
    if named and not os.path.lexists(text) and (is_camera(named[2]) or is_web_address(named[2])):
        return Camera(named[2], named[1].strip())
    return None


def refuse_namesakes(cameras: Iterable[Camera]) -> None:
    """Zones, alerts and logs know a camera by its name alone."""
    for name, times in Counter(camera.name for camera in cameras).items():
        if times > 1:
            raise CrowdzooError(
                f"{times} cameras have the same name, {name}. Give each its own: NAME=ADDRESS"
            )
