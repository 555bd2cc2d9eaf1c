"""What FFmpeg does not tell of a file: where recordings were joined, and whether a part is missing."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from crowdzoo.inputs.chunks import Content, mapped

_TS_PACKET, _TS_SYNC = 188, 0x47
_PACKETS_AT_ONCE = 2**16
_SHORTEST_PART = 5  # frames; the videos of several programmes take turns more often
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_ENDING_IN_DATA = ("flv", "h264", "hevc")
_PS_PACKET = re.compile(rb"(?s)\0\0\x01[\xbb-\xff](..)")
_UNKNOWN_RIFF_SIZE = 2**32 - 1
_BLOCK = 512  # a disk's smallest


def ends_early(file: Path, format: str) -> bool:
    """Whether it was cut, or its end was never written."""
    with mapped(file) as content:
        if format == "mpegts":  # a packet may be followed by 16 bytes of error correction
            return _TS_SYNC not in content[-_TS_PACKET - 16 :: 16][:2]
        if format == "matroska,webm":
            end = _matroska_end(content)
            return end > len(content) or not any(content[max(0, end - _BLOCK) : end])
        return format in _ENDING_IN_DATA and not any(content[-_BLOCK:])


def lacks_data(file: Path, format: str) -> bool:
    """Whether a part is missing, at its end or anywhere before."""
    with mapped(file) as content:
        if format == "avi":
            return len(content) + _BLOCK < int.from_bytes(content[4:8], "little") < _UNKNOWN_RIFF_SIZE
        if format == "ogg":  # its last page says that it is
            at = content.rfind(b"OggS\0")
            return not any(flags & 4 for flags in content[at + 5 : at + 6])
        return format == "mpeg" and _program_stream_lacks_data(content)


def transport_parts(file: Path) -> list[tuple[int, int]]:
    """The bytes of each recording in a TS whose video changes its PID. FFmpeg would read only the first."""
    size, prefix = file.stat().st_size, 4 * (np.fromfile(file, np.uint8, 1)[0] != _TS_SYNC)  # as in M2TS
    step = _TS_PACKET + int(prefix)
    rows = np.memmap(file, np.uint8, "r", shape=(size // step, step))[:, prefix:]
    found = [
        _starts(rows[first : first + _PACKETS_AT_ONCE], first)
        for first in range(0, len(rows), _PACKETS_AT_ONCE)
    ]
    frames, pids, tables = map(np.concatenate, zip(*found, strict=True))
    changes = np.flatnonzero(np.diff(pids)) + 1
    if len(pids) < _SHORTEST_PART * len(changes):
        return [(0, size)]
    # A part begins with its table of programmes.
    tables_before = np.searchsorted(tables, frames[changes])
    starts = {int(tables[number - 1]) * step for number in tables_before if number}
    return list(pairwise(sorted({0, *starts, size})))


def _starts(packets: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers and PIDs of the packets that begin a frame, and the numbers of the tables of programmes."""
    numbers = np.flatnonzero((packets[:, 0] == _TS_SYNC) & (packets[:, 1] & 0x40 > 0))
    heads = packets[numbers].astype(np.int16)
    pids = (heads[:, 1] & 0x1F) << 8 | heads[:, 2]
    payload = np.minimum(4 + np.where(heads[:, 3] & 0x20, 1 + heads[:, 4], 0), _TS_PACKET - 4)
    codes = np.take_along_axis(heads, payload[:, None] + np.arange(4), axis=1)
    is_video = (codes & (255, 255, 255, 0xF0) == (0, 0, 1, 0xE0)).all(axis=1)
    return first + numbers[is_video], pids[is_video], first + numbers[pids == 0]


def _matroska_end(content: Content) -> int:
    """As stated. A live recording states no size for the whole, but does for each of its parts."""
    at = content.find(_MATROSKA_SEGMENT, 0, 1024)
    while 0 <= at < len(content) - 16 and content[at] >= 0x10:
        is_whole = content[at : at + 4] == _MATROSKA_SEGMENT
        at += 9 - content[at].bit_length()
        width = 9 - content[at].bit_length()
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(content[at : at + width]) & unknown
        at += width + (0 if size == unknown else size)
        if is_whole and size not in (0, unknown):
            return at
    return max(at, len(content))


def _program_stream_lacks_data(content: Content) -> bool:
    """Its packets state their sizes, and follow each other with little between them."""
    end = None
    while packet := _PS_PACKET.search(content, end or 0):
        if end and packet.start() - end > _BLOCK:
            return True
        end = packet.end() + int.from_bytes(packet[1])
    return (end or 0) > len(content)
