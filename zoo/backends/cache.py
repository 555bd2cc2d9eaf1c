"""What is slow to build, kept in the user's home folder. It may be deleted at any time."""

import hashlib
from contextlib import suppress
from pathlib import Path

from crowdzoo._util.files import write_atomically
from crowdzoo.models.stored import home_folder

_DIGEST_BYTES = 32
_MOST_OF_A_KIND = 40


def cache_file(source: Path | None, suffix: str, *circumstances: object) -> Path:
    """A name that changes with the source's content and with the circumstances."""
    digest = hashlib.sha256(repr(circumstances).encode())
    if source:
        with source.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return home_folder() / "cache" / f"{digest.hexdigest()[:32]}{suffix}"


def recall(file: Path) -> bytes | None:
    """Nothing, if it is missing or damaged."""
    with suppress(OSError):
        content = file.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:]
    return None


def remember(file: Path, content: bytes) -> None:
    """The oldest of its kind make room. With a read-only home, it is built each time."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, hashlib.sha256(content).digest() + content)
        kind = sorted(file.parent.glob(f"*{file.suffix}"), key=lambda other: other.stat().st_mtime)
        for old in kind[:-_MOST_OF_A_KIND]:
            old.unlink()
