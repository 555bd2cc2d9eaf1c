"""Find the parts of PNG, RIFF and ISO media files, without decoding them."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

Content = bytes | mmap.mmap


class Chunk(NamedTuple):
    """Where its data lies. In a cut file, `end` may be past the file's."""

    kind: bytes
    start: int
    end: int


@contextmanager
def mapped(content: bytes | Path) -> Iterator[Content]:
    if isinstance(content, bytes):
        yield content
    else:
        with content.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
            yield whole


def png_chunks(content: Content) -> Iterator[Chunk]:
    at, kind = 8, b"IHDR"
    while at + 8 <= len(content) and kind != b"IEND" and kind.isalpha():
        size, kind = struct.unpack_from(">I4s", content, at)
        yield Chunk(kind, at + 8, at + 8 + size)
        at += 12 + size


def riff_chunks(content: Content) -> Iterator[Chunk]:
    at = 12
    while at + 8 <= len(content) and any(content[at : at + 4]):
        kind, size = struct.unpack_from("<4sI", content, at)
        yield Chunk(kind, at + 8, at + 8 + size)
        at += 8 + size + size % 2


def iso_boxes(content: Content, start: int = 0, end: int | None = None) -> Iterator[Chunk]:
    """Of MP4, HEIC, AVIF and JPEG 2000."""
    end = min(end or len(content), len(content))
    while start + 8 <= end:
        (size, kind), header = struct.unpack_from(">I4s", content, start), 8
        if size == 1:
            size, header = int.from_bytes(content[start + 8 : start + 16]), 16
        size = max(size or end - start, header)
        yield Chunk(kind, start + header, start + size)
        start += size


def heif_items(content: Content) -> Iterator[Chunk]:
    """The tiles, thumbnails and metadata of a HEIC or AVIF file."""
    boxes = {
        box.kind: box
        for meta in iso_boxes(content)
        if meta.kind == b"meta"
        for box in iso_boxes(content, meta.start + 4, meta.end)
    }
    if b"iinf" not in boxes or b"iloc" not in boxes:
        return
    _, start, end = boxes[b"iinf"]
    kinds = {}
    for _, at, _ in iso_boxes(content, start + (8 if content[start] else 6), end):
        after_id = at + (8 if content[at] > 2 else 6)
        kinds[int.from_bytes(content[at + 4 : after_id])] = content[after_id + 2 : after_id + 6]
    _, at, end = boxes[b"iloc"]

    def number(size: int) -> int:
        nonlocal at
        at += size
        if at > end:
            raise ValueError("its table of contents is cut")
        return int.from_bytes(content[at - size : at])

    version = number(4) >> 24
    (offset_size, length_size), (base_size, index_size) = divmod(number(1), 16), divmod(number(1), 16)
    id_size = 4 if version > 1 else 2
    for _ in range(number(id_size)):
        kind, method = kinds.get(number(id_size), b""), number(2 if version else 0)
        _, base, extents = number(2), number(base_size), number(2)
        for _ in range(extents if length_size else min(extents, 1)):
            _, offset, length = number(index_size if version else 0), number(offset_size), number(length_size)
            if method == 0:  # the others do not count from the start of the file
                yield Chunk(kind, base + offset, base + offset + length)
