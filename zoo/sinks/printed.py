"""Standard output, which is a log like any other once it is sent to a file."""

import os
import stat
import sys
from collections.abc import Callable
from functools import partial

from crowdzoo._util.files import append_whole
from crowdzoo.sinks.backlog import Backlog


class PrintedSink:
    """`show` prints to a terminal or a pipe, whose closing is a request to stop."""

    def __init__(self, show: Callable[[str], object]) -> None:
        self._show = show
        try:
            is_file = sys.stdout is not None and stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
        except OSError:  # a notebook's has no descriptor
            is_file = False
        self._backlog = (
            Backlog("standard output", partial(append_whole, sys.stdout.fileno())) if is_file else None
        )

    def write(self, line: str, *, watching: bool) -> None:
        if self._backlog:
            content = (line + os.linesep).encode(sys.stdout.encoding, "backslashreplace")
            self._backlog.write(content, watching=watching)
        elif sys.stdout is not None:  # or it was closed before the start
            self._show(line)

    def close(self) -> None:
        if self._backlog:
            self._backlog.close()
