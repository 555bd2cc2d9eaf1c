"""The table of counts, which for a camera is a log."""

import codecs
import csv
import itertools
import logging
import os
import re
import shutil
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

from crowdzoo._util.files import append_whole, whole_or_removed, write_new, write_pending
from crowdzoo.errors import CrowdzooError
from crowdzoo.results.zones import Zone
from crowdzoo.sinks.backlog import Backlog
from crowdzoo.sinks.columns import LOG, PHOTO, VIDEO, LaterColumns, leading_columns
from crowdzoo.sinks.spreadsheet import csv_line

_SIZE_AND_COUNT = re.compile(r"\d+,\d+,\d+|,,")
_CLOCK = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00")
_QUOTED = re.compile(rb'"[^"]*"')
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
        self._columns = LOG if live else VIDEO if video else PHOTO
        self._later = LaterColumns(zones)
        self._backlog = Backlog(str(file), self._append)
        if file.is_dir():
            raise CrowdzooError(f"{file} is a folder. Name a CSV file.")
        self._is_log = file.is_file() and self._check_earlier_file()
        file.parent.mkdir(parents=True, exist_ok=True)

    def write(self, row: dict[str, Any]) -> None:
        """`row` is a result's `to_dict()`."""
        if "clock" in row and self._columns != LOG:
            self._columns, self._started = LOG, False
        if self._is_log and self._columns != LOG:
            raise CrowdzooError(f"{self._file} is a camera's log. Choose another name.")
        cells = [*map(row.get, self._columns), *self._later.cells(row)]
        self._backlog.write(csv_line(cells), watching=self._columns == LOG)

    def close(self) -> None:
        self._backlog.close(self._save_beside)

    def _header(self, columns: list[str]) -> bytes:
        return csv_line([*columns, *self._later.names])

    def _begins(self, header: list[str], columns: list[str]) -> bool:
        """Whether this run's header is that one, perhaps with more columns at its end."""
        own = [*columns, *self._later.names][: max(len(header), len(columns))]
        return csv_line(header) == csv_line(own)

    def _check_earlier_file(self) -> bool:
        """Whether it is a log to extend. Whatever may be neither extended nor replaced is refused."""
        with closing(_rows(self._file)) as rows:
            if (first := next(rows, None)) is None:
                return False
            if self._begins(first, LOG) or self._is_log_row(first):
                return True
            columns = leading_columns(first)
            if columns == LOG:
                raise CrowdzooError(
                    f"{self._file} is a camera's log with other columns. Choose another name."
                )
            if columns not in (PHOTO, VIDEO) or not all(_is_counted(row, len(first)) for row in rows if row):
                raise CrowdzooError(
                    f"{self._file} exists and is not a table of counts, or was added to. Choose another name."
                )
        return False

    def _is_log_row(self, row: list[str]) -> bool:
        widths = len(LOG) + self._later.oldest, len(LOG) + len(self._later.names)
        is_counted = any(_is_counted(row, cells) for cells in widths)
        return is_counted and bool(_CLOCK.fullmatch(row[LOG.index("clock")]))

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
        """A log keeps what may be a camera's rows: those without its header, or without some columns."""
        with closing(_rows(self._file)) as rows:
            first = next(rows, [])
        if csv_line(first) == self._header(LOG):
            return
        has_header, missing = self._begins(first, LOG), len(LOG) + len(self._later.names) - len(first)
        if has_header or self._is_log_row(first):
            self._rewrite(_padded(self._file, first, missing, has_header=has_header))
        elif self._columns == LOG and self._begins(first, VIDEO):
            self._rewrite(_widened(self._file, len(LOG) + len(self._later.names)))
        elif not self._is_log:
            os.truncate(self._file, 0)

    def _rewrite(self, lines: Iterator[bytes]) -> None:
        """Whole or not at all, and line by line, since a log may be larger than memory."""
        file = self._file.resolve()
        with whole_or_removed(write_pending(file, self._header(LOG))) as pending:
            shutil.copymode(file, pending)
            with pending.open("ab") as stream:
                stream.writelines(lines)
                stream.flush()
                os.fsync(stream.fileno())
            pending.replace(file)

    def _end_last_line(self, stream: BinaryIO) -> bytes:
        """What must come before a new row. One that a crash cut short is removed, as its count may be cut."""
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(0, size - 1))
        if stream.read(1) in (b"", b"\n"):
            return b""
        stream.seek(max(0, size - _LONGEST_LINE))
        _, newline, last = stream.read().rpartition(b"\n")
        cells = next(csv.reader(last.decode(errors="replace").splitlines()))
        if not newline or len(cells) >= len(self._columns) + len(self._later.names):
            return b"\n" if last.endswith(b"\r") else b"\r\n"
        stream.truncate(size - len(last))
        logging.getLogger(__name__).warning("Removed a cut row from %s: %.200r", self._file, cells)
        return b""

    def _save_beside(self, lines: bytes) -> None:
        file = write_new(self._file.parent, self._file.stem, self._file.suffix, self._header(LOG) + lines)
        logging.getLogger(__name__).warning("The rows that %s would not take are in %s.", self._file, file)


def _rows(file: Path) -> Generator[list[str]]:
    with file.open(newline="", encoding="utf-8-sig", errors="replace") as stream:
        try:
            yield from csv.reader(iter(lambda: stream.readline(_LONGEST_LINE), ""))
        except csv.Error:
            yield ["not CSV"]


def _is_counted(row: list[str], cells: int) -> bool:
    return len(row) == cells and bool(_SIZE_AND_COUNT.fullmatch(",".join(row[1 : len(PHOTO)])))


def _padded(file: Path, first: list[str], missing: int, *, has_header: bool) -> Iterator[bytes]:
    """Each row with empty cells added. A line that is no whole row, as a crash leaves, stays as it is."""
    with file.open("rb") as stream:
        stream.seek(len(codecs.BOM_UTF8) if stream.read(3) == codecs.BOM_UTF8 else 0)
        header_lines = 1 + "".join(first).count("\n") if has_header else 0
        for line in itertools.islice(stream, header_lines, None):
            row = line.rstrip(b"\r\n")
            is_whole = _QUOTED.sub(b"", row).count(b",") + 1 == len(first)
            yield row + b"," * missing + b"\r\n" if is_whole else line


def _widened(file: Path, cells: int) -> Iterator[bytes]:
    """A video's rows as a log's."""
    for row in filter(None, itertools.islice(_rows(file), 1, None)):
        row[len(VIDEO) : len(VIDEO)] = [""] * (len(LOG) - len(VIDEO))
        yield csv_line(row + [""] * (cells - len(row)))
