"""Writing files without losing any: whole or not at all, and under names not yet taken."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAME_BYTES = 200  # file systems allow 255


@contextmanager
def whole_or_removed(file: Path) -> Iterator[Path]:
    """Around the writing of a new file. A full disk's error names no file by itself."""
    try:
        yield file
    except BaseException as error:
        with suppress(OSError):
            file.unlink()
        if isinstance(error, OSError) and error.errno:
            error.filename = error.filename or str(file)
        raise


def append_whole(descriptor: int, content: bytes) -> None:
    """Add to the end of an open file. If only a part fits, that part is taken back."""
    written = 0
    try:
        while written < len(content):
            written += os.write(descriptor, content[written:])
    except OSError:
        if written:
            with suppress(OSError):  # a pipe takes nothing back
                os.ftruncate(descriptor, os.lseek(descriptor, -written, os.SEEK_CUR))
        raise


def write_new(folder: Path, stem: str, suffix: str, content: bytes) -> Path:
    with whole_or_removed(create_new(folder, stem, suffix)) as file:
        file.write_bytes(content)
    return file


def write_pending(file: Path, content: bytes) -> Path:
    """Write beside `file` under a hidden name. Rename the result to put it in force."""
    pending = file.with_name(f".{file.name}.pending")
    with whole_or_removed(pending), pending.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    return pending


def write_atomically(file: Path, content: bytes) -> None:
    write_pending(file, content).replace(file)


def create_new(folder: Path, stem: str, suffix: str, after: Path | None = None) -> Path:
    """Claim stem.suffix, or stem-2.suffix and so on if that is taken, with a higher number than `after`."""
    folder.mkdir(parents=True, exist_ok=True)
    last = re.search(r"-(\d+)$", after.stem) if after else None
    number = int(last[1]) + 1 if last else 2 if after else 1
    while True:
        file = _numbered(folder, stem, number, suffix)
        try:
            file.touch(exist_ok=False)
        except FileExistsError:
            number = _last_taken(folder, stem, number, suffix) + 1
        else:
            return file


def shortened(name: str, most_bytes: int) -> str:
    while len(os.fsencode(name)) > most_bytes:
        name = name[:-1]
    return name


def _numbered(folder: Path, stem: str, number: int, suffix: str) -> Path:
    return folder / f"{shortened(stem, _NAME_BYTES)}{f'-{number}' if number > 1 else ''}{suffix}"


def numbered_files(folder: Path, stem: str, suffix: str) -> Iterator[Path]:
    """The files that `create_new` has made for this name."""
    return itertools.takewhile(Path.is_file, (_numbered(folder, stem, n, suffix) for n in itertools.count(1)))


def _last_taken(folder: Path, stem: str, number: int, suffix: str) -> int:
    """By doubling steps, since an archive can hold thousands of files called snapshot.jpg."""
    step = 1
    while os.path.lexists(_numbered(folder, stem, number + step, suffix)):
        number, step = number + step, 2 * step
    return number
