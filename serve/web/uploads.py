"""Where the demo keeps its visitors' files: private to this user, and deleted when old and at the end."""

import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "crowdzoo-uploads-"
_KEPT_SECONDS = 1800
_SWEEP_SECONDS = 60


@contextmanager
def uploads_folder() -> Iterator[Path]:
    stopping = threading.Event()

    def sweep(folder: Path) -> None:
        while not stopping.wait(_SWEEP_SECONDS):
            for path in sorted(folder.rglob("*"), reverse=True):
                with suppress(OSError):
                    if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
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
