"""CSV in which no text becomes a formula, whichever separator a spreadsheet expects."""

import re
from collections.abc import Sequence

_SIGN = "[=+@\uff1d\uff0b\uff20\uff0d-]"  # some spreadsheets take the full-width ones too
_STARTS_FORMULA = re.compile(rf"\s*{_SIGN}|[\t\r\n]")
_BEFORE_INNER_FORMULA = re.compile(rf'[;|\t\r\n][ "]*(?={_SIGN})| (?==\S)')
_NEEDS_QUOTES = re.compile(rf'[",;|\t\r\n]|\W{_SIGN}')


def csv_line(cells: Sequence[object]) -> bytes:
    """The csv module quotes for the comma alone."""
    return (",".join(map(_cell, cells, range(len(cells)))) + "\r\n").encode(errors="backslashreplace")


def as_spreadsheet_text(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula. A path means the same with ./ before it."""
    return f"./{text}" if _STARTS_FORMULA.match(text) else text


def _cell(value: object, column: int) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = as_spreadsheet_text(value)
    if column:  # under another separator, quotes hold only at the start of a line
        text = _BEFORE_INNER_FORMULA.sub(r"\g<0>'", text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
