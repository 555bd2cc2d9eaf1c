"""Progress on standard error: a bar at a terminal, and now and then a line in a log."""

import sys
import threading
from contextlib import nullcontext, suppress
from typing import Any

from tqdm import tqdm

_LOG_SECONDS = 30

tqdm.set_lock(threading.RLock())  # its own spans processes, and starts one to keep track of that


class _Lines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            with suppress(OSError):  # a log on a full disk must not end a watch
                print(self, file=sys.stderr, flush=True)

    def clear(self, nolock: bool = False) -> None:
        pass


def progress_bar(*, shown: bool = True, **options: Any) -> tqdm:
    """A short job shows nothing."""
    if sys.stderr.isatty():
        return tqdm(disable=not shown, leave=False, delay=1, dynamic_ncols=True, **options)
    return _Lines(disable=not shown, leave=False, delay=5, mininterval=_LOG_SECONDS, miniters=0, **options)


def print_above(bar: tqdm, line: str) -> None:
    """Print to standard output, which may be the terminal that the bar is on."""
    shared = sys.stdout.isatty() and sys.stderr.isatty() and bar.last_print_t > bar.start_t
    with bar.external_write_mode() if shared else nullcontext():
        print(line, flush=True)
