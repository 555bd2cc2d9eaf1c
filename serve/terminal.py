"""Text for people at a terminal."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress


def say(message: str) -> None:
    """Messages go to standard error, so that standard output holds results alone."""
    with suppress(OSError):  # a log on a full disk must not end a watch
        print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """A file's name may hold control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [not any(isinstance(value, str) for value in column) for column in zip(*rows, strict=True)]
    for line in cells:
        columns = zip(line, widths, numeric, strict=True)
        print("  ".join(cell.rjust(n) if right else cell.ljust(n) for cell, n, right in columns).rstrip())


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else printable(str(value))
