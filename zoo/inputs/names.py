"""What an address is called in output. Passwords turn up in any part of one, so only known parts are kept."""

import hashlib
import os
import re
from pathlib import PurePosixPath

from crowdzoo.inputs.logins import HOST, SCHEME, is_host_certain, split_login

_WORDS = (
    "api audio av axis back bin cam camera cgi ch channel chn default door east entrance exit faststream "
    "feed file frame front gate h26[45] hall hd high hls image img index isapi jpeg jpg latest left live "
    "lobby low main master media mjpeg mjpg mpeg north onvif photo picture playlist preview profile "
    "realmonitor right rtsp sd shot snap snapshot south stream streaming sub track unicast video webcam west"
)
_KNOWN = re.compile(
    rf"(?i)(?:(?:{_WORDS.replace(' ', '|')})s?[_-]?(?:\d{{1,3}}[_-]?)?){{1,4}}|[a-z]?\d{{0,3}}|~[0-9a-f]{{4}}"
)
_KNOWN_SUFFIX = re.compile(r"(?i)\.(amp|asp|cgi|flv|h?26[45]|m3u8|mjpe?g|mp4|php|sdp|smp|ts)$")
_FILE_NAME = re.compile(
    r"(?i)([\w .()-]|%20|%[89a-f][0-9a-f]|@\dx)+"
    r"\.(jpe?g|png|webp|tiff?|bmp|gif|avif|hei[cf]|mp4|m4v|mov|mkv|webm|avi|3gp)"
)
_CHOICE_OF_PICTURE = re.compile(
    r"(?i)(?<![a-z0-9%])(action|cam|camera|ch|channel|chn|file|monitor|profile|resolution|size|src|stream|subtype)"
    r"=([\w~-]+?)(?=_[a-z]+=|[&;./?]|$)"
)
_WITHOUT_SCHEME = (
    rf"([^/\\:]{{2,}}:|\w:(?!/))[^\\]*@|[\w.-]+(:\d+)?[/?].*=|[\w.-]+:\d+/|(\d+\.){{3}}\d+/|{HOST}:\w+:"
)


def redacted(text: str) -> str:
    """An address's name, even if it is mistyped. A file's name is left alone."""
    if not _is_address(text):
        return text
    scheme, _, rest = split_login(text.strip())
    host = re.match(HOST, rest)
    if not host or not is_host_certain(text.strip()):
        return f"{scheme}(hidden)"
    path = re.split(r"[?#]", rest[host.end() :])[0]
    settings = _CHOICE_OF_PICTURE.findall(rest)
    query = "&".join(f"{key}={_shown(value)}" for key, value in settings)
    may_be_file = not re.search(r"(?i)rt[sm]ps?\W+$", scheme)
    return scheme + host[0] + _shown_path(path, may_be_file=may_be_file) + (query and f"?{query}")


def _is_address(text: str) -> bool:
    if not re.match(SCHEME, text) and not re.match(_WITHOUT_SCHEME, text):
        return False
    return not os.path.lexists(PurePosixPath(text).parts[0])  # or it is a path, or a pattern of paths


def _shown_path(path: str, *, may_be_file: bool) -> str:
    """It ends before the first part that is no plain name, since a setting or a login may hold slashes."""
    parts, shown = path.split("/"), []
    for place, part in enumerate(parts, 1):
        if may_be_file and place == len(parts) and _FILE_NAME.fullmatch(part):
            shown.append(part)
        elif re.fullmatch(r"[\w.~-]*", part):
            stem = _KNOWN_SUFFIX.sub("", part)
            shown.append(_shown(stem) + part[len(stem) :])
        else:
            break
    return "/".join(shown)


def _shown(word: str) -> str:
    """An unknown word may be a key. Its tag tells cameras apart, and is too short to stand for the word."""
    return word if _KNOWN.fullmatch(word) else f"~{hashlib.sha256(os.fsencode(word)).hexdigest()[:4]}"
