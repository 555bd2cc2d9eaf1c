"""A camera's video: in parts, within a limit, and begun again after a failure."""

import logging
import shutil
from collections import deque
from contextlib import suppress
from pathlib import Path

from crowdzoo._util.files import create_new
from crowdzoo.errors import CrowdzooError
from crowdzoo.results.result import DrawStyle, Outage, Result
from crowdzoo.sinks.encoder import VideoEncoder

_PARTS = 10
_RETRY_SECONDS = 5.0
_SPARE_BYTES, _SPARE_SHARE = 500_000_000, 0.05  # the smaller stays free, for the log


class Recorder:
    def __init__(self, folder: Path, stem: str, style: DrawStyle, most_bytes: float) -> None:
        self._folder, self._stem, self._style, self._most_bytes = folder, stem, style, most_bytes
        self._encoder: VideoEncoder | None = None
        self._parts: deque[tuple[Path, int]] = deque()
        self._due = 0.0
        self._failure = self._last_failure = ""
        self._has_deleted = False

    def write(self, item: Result | Outage) -> None:
        now = item.time or 0
        try:
            if self._encoder and self._encoder.saved_bytes >= self._most_bytes / _PARTS:
                self._end_part()
            if not self._encoder and isinstance(item, Result) and now >= self._due:
                self._begin_part(item)
            if self._encoder:
                self._require_room()
                self._encoder.write(item)
        except (CrowdzooError, OSError) as error:
            with suppress(CrowdzooError):
                self._end_part()
            self._due = now + _RETRY_SECONDS
            self._report(error)
        if self._failure and self._encoder and self._encoder.saved_bytes:
            self._failure = ""
            logging.getLogger(__name__).warning("Recording again, in %s.", self._encoder.file)

    def close(self) -> None:
        self._end_part()
        if self._last_failure:
            raise CrowdzooError(f"A camera's video has gaps. {self._last_failure}")

    def _begin_part(self, first: Result) -> None:
        room = self._most_bytes * (1 - 1 / _PARTS)
        while sum(size for _, size in self._parts) > room:
            self._delete_oldest()
        self._require_room()
        file = create_new(self._folder, self._stem, ".mp4", self._parts[-1][0] if self._parts else None)
        self._encoder = VideoEncoder(file, self._style, first)

    def _end_part(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder:
            try:
                encoder.close()
            finally:
                if encoder.saved_bytes:
                    self._parts.append((encoder.file, encoder.saved_bytes))

    def _delete_oldest(self) -> None:
        file, size = self._parts.popleft()
        with suppress(OSError):  # it has been moved, or a player holds it
            if file.stat().st_size == size:  # otherwise the name is now someone else's
                file.unlink()
        if not self._has_deleted:
            self._has_deleted = True
            logging.getLogger(__name__).warning(
                "A camera's video has reached its limit of %g GB. Its oldest parts are deleted, from %s on.",
                self._most_bytes / 1e9,
                file,
            )

    def _require_room(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        disk = shutil.disk_usage(self._folder)
        spare = min(_SPARE_BYTES, _SPARE_SHARE * disk.total)
        if disk.free < (spare if self._encoder else 2 * spare):  # or it would stop and start without end
            raise CrowdzooError(f"Could not write {self._folder / self._stem}.mp4: the disk is nearly full")

    def _report(self, error: Exception) -> None:
        named = f"Could not write {error.filename}: {error.strerror}" if isinstance(error, OSError) else error
        if not self._failure:
            logging.getLogger(__name__).warning("%s. Counting goes on, and recording is tried again.", named)
        self._failure = self._last_failure = str(named)
