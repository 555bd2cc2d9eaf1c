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
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for title, column in zip(header, zip(*rows, strict=True), strict=True):
        table.add_column(title, justify="left" if any(isinstance(v, str) for v in column) else "right")
    for row in rows:
        table.add_row(*map(_cell, row))
    Console(width=10_000, markup=False, emoji=False).print(table)  # a name is never cut, nor read as markup


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else printable(str(value))
