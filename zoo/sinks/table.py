"""The table of counts, which for a camera is a log."""

import csv
import logging
import os
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

from crowdzoo._util.files import append_whole, write_atomically, write_new
from crowdzoo.errors import CrowdzooError
from crowdzoo.results.zones import Zone
from crowdzoo.sinks.backlog import Backlog
from crowdzoo.sinks.spreadsheet import csv_line

_PHOTO = ["source", "width", "height", "count"]
_VIDEO = [*_PHOTO, "frame", "time", "smoothed_count"]
_LOG = [*_VIDEO, "clock", "status"]
_ZONE_COLUMN = re.compile(r"zone .* (count|per_square_metre|alert)", re.DOTALL)
_SIZE_AND_COUNT = re.compile(r"\d+,\d+,\d+|,,")
_CLOCK = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00")
_LONGEST_LINE = 100_000


class CsvSink:
    """One whole row per image or frame, written as it comes.

    It replaces an earlier table of its own kind only. A camera's log cannot be made again, so it is extended.
    An address may turn out to be a camera without `live`: its first row then makes the table a log.
    """

    def __init__(
        self, file: Path, *, video: bool = False, live: bool = False, zones: Sequence[Zone] = ()
    ) -> None:
        self._file, self._started = file, False
        self._columns = _LOG if live else _VIDEO if video else _PHOTO
        self._zone_columns = dict.fromkeys((zone.name, field) for zone in zones for field in _fields_of(zone))
        self._backlog = Backlog(str(file), self._append)
        if file.is_dir():
            raise CrowdzooError(f"{file} is a folder. Name a CSV file.")
        self._is_log = file.is_file() and self._check_earlier_file()
        file.parent.mkdir(parents=True, exist_ok=True)

    def write(self, row: dict[str, Any]) -> None:
        """`row` is a result's `to_dict()`."""
        if "clock" in row and self._columns != _LOG:
            self._columns, self._started = _LOG, False
        if self._is_log and self._columns != _LOG:
            raise CrowdzooError(f"{self._file} is a camera's log. Choose another name.")
        cells = [row.get(column) for column in self._columns]
        cells += [row.get("zones", {}).get(name, {}).get(field) for name, field in self._zone_columns]
        self._backlog.write(csv_line(cells), watching=self._columns == _LOG)

    def close(self) -> None:
        self._backlog.close(self._save_beside)

    def _header(self, columns: list[str]) -> bytes:
        return csv_line([*columns, *(f"zone {name} {field}" for name, field in self._zone_columns)])

    def _check_earlier_file(self) -> bool:
        """Whether it is a log to extend. Whatever may be neither extended nor replaced is refused."""
        with closing(_rows(self._file)) as rows:
            if (first := next(rows, None)) is None:
                return False
            if csv_line(first) == self._header(_LOG) or self._is_log_row(first):
                return True
            columns = [name for name in first if not _ZONE_COLUMN.fullmatch(name)]
            if columns == _LOG:
                raise CrowdzooError(
                    f"{self._file} is a camera's log with other columns. Choose another name."
                )
            if columns not in (_PHOTO, _VIDEO) or not all(
                _is_counted(row, len(first)) for row in rows if row
            ):
                raise CrowdzooError(
                    f"{self._file} exists and is not a table of counts, or was added to. Choose another name."
                )
        return False

    def _is_log_row(self, row: list[str]) -> bool:
        cells = len(_LOG) + len(self._zone_columns)
        return _is_counted(row, cells) and bool(_CLOCK.fullmatch(row[_LOG.index("clock")]))

    def _append(self, lines: bytes) -> None:
        """Opened anew each time, since the file may have been rotated, and others may want to open it."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        is_file = self._file.is_file()
        if is_file and not self._started:  # only now, so that a mistyped source wipes nothing
            self._take_over()
            self._started = True
        with self._file.open("a+b" if is_file else "ab", buffering=0) as stream:
            ending = self._end_last_line(stream) if is_file else b""
            is_empty = not stream.seek(0, os.SEEK_END) if stream.seekable() else not self._started
            append_whole(stream.fileno(), (self._header(self._columns) if is_empty else ending) + lines)
        self._started = True

    def _take_over(self) -> None:
        """A log keeps what may be a camera's rows: those without its header, or without its last columns."""
        with closing(_rows(self._file)) as rows:
            first = next(rows, [])
            if csv_line(first) == self._header(_LOG):
                return
            kept = b""
            if self._is_log_row(first):
                kept = self._file.read_bytes()
            elif self._columns == _LOG and csv_line(first) == self._header(_VIDEO):
                kept = b"".join(_widened(row) for row in rows if row)
        if kept:
            write_atomically(self._file.resolve(), self._header(_LOG) + kept)
        elif not self._is_log:
            os.truncate(self._file, 0)

    def _end_last_line(self, stream: BinaryIO) -> bytes:
        """What must come before a new row. One that a crash cut short is removed, as its count may be cut."""
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(0, size - 1))
        if stream.read(1) in (b"", b"\n"):
            return b""
        stream.seek(max(0, size - _LONGEST_LINE))
        _, newline, last = stream.read().rpartition(b"\n")
        cells = next(csv.reader(last.decode(errors="replace").splitlines()))
        if not newline or len(cells) >= len(self._columns) + len(self._zone_columns):
            return b"\n" if last.endswith(b"\r") else b"\r\n"
        stream.truncate(size - len(last))
        logging.getLogger(__name__).warning("Removed a cut row from %s: %.200r", self._file, cells)
        return b""

    def _save_beside(self, lines: bytes) -> None:
        file = write_new(self._file.parent, self._file.stem, self._file.suffix, self._header(_LOG) + lines)
        logging.getLogger(__name__).warning("The rows that %s would not take are in %s.", self._file, file)


def _rows(file: Path) -> Generator[list[str]]:
    with file.open(newline="", encoding="utf-8-sig", errors="replace") as stream:
        try:
            yield from csv.reader(iter(lambda: stream.readline(_LONGEST_LINE), ""))
        except csv.Error:
            yield ["not CSV"]


def _is_counted(row: list[str], cells: int) -> bool:
    return len(row) == cells and bool(_SIZE_AND_COUNT.fullmatch(",".join(row[1 : len(_PHOTO)])))


def _widened(row: list[str]) -> bytes:
    return csv_line([*row[: len(_VIDEO)], *[None] * (len(_LOG) - len(_VIDEO)), *row[len(_VIDEO) :]])


def _fields_of(zone: Zone) -> list[str]:
    wanted = {"count": True, "per_square_metre": bool(zone.area), "alert": zone.limit is not None}
    return [field for field in wanted if wanted[field]]
