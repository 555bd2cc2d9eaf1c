"""Which sources are video, and what they may be called in output."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from crowdzoo.errors import CrowdzooError

RECORDING_SUFFIXES = frozenset((".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".mxf"))
_STREAM_SUFFIXES = frozenset(  # cameras send these live, too
    f".{suffix}"
    for suffix in (
        *("m2ts", "ts", "mpg", "mpeg", "flv", "wmv", "asf", "ogv", "dav"),
        *("h264", "264", "h265", "265", "hevc", "mjpeg", "mjpg"),
    )
)
FROZEN_AFTER = 6.0  # seconds

_SECRET_SETTING = re.compile(
    r"(?i)((?:pass|ps?wd?|token|key|auth|secret|sig|credential)[\w-]*=).*?(?=&|_channel=|_stream=|$)"
)
_HOST = r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[\w:]+\])(?::\d+)?(?:/|$)"


@dataclass(frozen=True)
class Camera:
    """A live source: a webcam's number, a device, or an RTSP or HTTP address."""

    address: str = field(repr=False)
    name: str = ""
    """What results and zone files call it. By default, the address without its secrets."""

    def __post_init__(self) -> None:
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
    named = re.fullmatch(r"([^=:]+)=(.+)", text)
    if named and not os.path.lexists(text) and (is_camera(named[2]) or is_web_address(named[2])):
        return Camera(named[2], named[1].strip())
    return None


def split_login(text: str) -> tuple[str, str, str]:
    """An address's scheme, its user:password@, and the rest. Mistyped addresses are split too.

    People type passwords unescaped, so the login runs to the first @ before a host, or else to the last.
    """
    scheme = re.match(r"(?i)(.*?[a-z]{2}(:/+|//))?", text)
    assert scheme
    rest = text[scheme.end() :]
    has_login = re.match(r"[^/@]*@|[^/@]*:.*@" if scheme[0] else r"[^/\\@:]{2,}:[^\\]*@", rest)
    if not has_login or re.match(_HOST, rest):
        return scheme[0], "", rest
    before_host = re.search(f"@(?={_HOST})", rest)
    end = before_host.end() if before_host else rest.rfind("@") + 1
    return scheme[0], rest[:end], rest[end:]


def redacted(text: str) -> str:
    """An address without its login and secret settings. A file's name is left alone."""
    if not re.search(r"[:?]|//", text) or os.path.lexists(text):
        return text
    scheme, _, rest = split_login(text)
    return scheme + _SECRET_SETTING.sub(r"\1***", rest)
