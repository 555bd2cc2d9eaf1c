"""Writing files without losing any: whole or not at all, and under names not yet taken."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

_NAME_BYTES = 200  # file systems allow 255


def write_pending(file: Path, content: bytes) -> Path:
    """Write beside `file` under a hidden name. Rename the result to put it in force."""
    pending = file.with_name(f".{file.name}.pending")
    with pending.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    return pending


def write_atomically(file: Path, content: bytes) -> None:
    write_pending(file, content).replace(file)


def create_new(folder: Path, stem: str, suffix: str) -> Path:
    """Claim stem.suffix, or stem-2.suffix and so on if that is taken."""
    folder.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        file = _numbered(folder, stem, number, suffix)
        try:
            file.touch(exist_ok=False)
        except FileExistsError:
            number = _last_taken(folder, stem, number, suffix) + 1
        else:
            return file


def _numbered(folder: Path, stem: str, number: int, suffix: str) -> Path:
    while len(os.fsencode(stem)) > _NAME_BYTES:
        stem = stem[:-1]
    return folder / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}"


def numbered_files(folder: Path, stem: str, suffix: str) -> Iterator[Path]:
    """The files that `create_new` has made for this name."""
    return itertools.takewhile(Path.is_file, (_numbered(folder, stem, n, suffix) for n in itertools.count(1)))


def _last_taken(folder: Path, stem: str, number: int, suffix: str) -> int:
    """By doubling steps, since an archive can hold thousands of files called snapshot.jpg."""
    step = 1
    while os.path.lexists(_numbered(folder, stem, number + step, suffix)):
        number, step = number + step, 2 * step
    return number
