"""Where the demo keeps its visitors' files: private to this user, and deleted when old and at the end."""

import os
import re
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote

from filelock import FileLock

from crowdzoo import CrowdzooError
from crowdzoo._util.files import shortened

_PREFIX = "crowdzoo-uploads-"
KEPT_SECONDS = 1800
_SWEEP_SECONDS = 60
_NAME_BYTES = 80


class Upload(TypedDict):
    """As Gradio names a file, so that the guard checks it too."""

    path: str


class Files:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, upload: Upload) -> Path:
        file = Path(upload["path"])
        if not file.is_relative_to(self._folder) or ".." in file.parts or not file.is_file():
            raise CrowdzooError("That upload has been deleted. Choose the file again")
        os.utime(file)  # correcting a large crowd takes longer than an unused upload is kept
        return file

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))


def link(file: Path) -> dict[str, str]:
    """For the page to download."""
    return {"name": file.name, "url": f"gradio_api/file={quote(str(file))}"}


def file_name(*parts: str) -> str:
    """Of a picture's and a model's names, say, which may hold anything."""
    return "-".join(shortened(re.sub(r"\W+", "-", part).strip("-"), _NAME_BYTES) or "file" for part in parts)


@contextmanager
def uploads_folder() -> Iterator[Path]:
    stopping = threading.Event()

    def sweep(folder: Path) -> None:
        while not stopping.wait(_SWEEP_SECONDS):
            for path in sorted(folder.rglob("*"), reverse=True):
                with suppress(OSError):
                    if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                        path.rmdir() if path.is_dir() else path.unlink()

    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name, _lock(Path(name)):
        _delete_abandoned(Path(name))
        (files := Path(name, "files").resolve()).mkdir(0o700)
        threading.Thread(target=sweep, args=(files,), daemon=True).start()
        try:
            yield files
        finally:
            stopping.set()


def _lock(folder: Path) -> FileLock:
    """The system lets go of it however its server ends."""
    return FileLock(folder / "lock", timeout=0)


def _delete_abandoned(own: Path) -> None:
    """What this user's servers left when they were killed, or lost power."""
    for folder in set(own.parent.glob(f"{_PREFIX}*")) - {own}:
        with suppress(OSError):  # a running server's lock times out, which is one
            found = folder.lstat()
            # An empty one may be of a server that is just about to lock it.
            if stat.S_ISDIR(found.st_mode) and found.st_uid == own.stat().st_uid and any(folder.iterdir()):
                with _lock(folder):
                    pass
                shutil.rmtree(folder, ignore_errors=True)
