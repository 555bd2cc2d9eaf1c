"""Text as rows of cells, whatever separates them."""

import csv
import re
from collections.abc import Callable, Iterator

from crowdzoo.training.labels.marks import LabelError

Row = tuple[int, list[str]]  # line number, cells
IsHeader = Callable[[list[str]], bool]

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)

_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?]|#*[,;\t])")  # but not a spreadsheet's #N/A, #REF! or ####
# A line break within a cell's quotes does not end the line.
_LINE = re.compile(r'(?:(?<![^,;|\t\r\n])"(?:[^"]++|"")*+"(?![^,;|\t\r\n])|[^"\r\n]++|")*+(?:\r\n?|\n|$)')


def split_rows(text: str, is_header: IsHeader = lambda cells: False) -> list[Row]:
    """Without blank lines and comments, except for a comment that is the header."""
    lines = [(number, line) for number, line in _lines(text) if line.strip().strip(' \t,;|"\x1a')]
    last = next((line for _, line in reversed(lines) if not _COMMENT.match(line)), "")
    outside_quotes = re.sub(r'"[^"]*"', "_", last).strip()
    delimiter = next((mark for mark in "\t;|," if mark in outside_quotes), " ")
    if re.fullmatch(r"(\d+ +)?\d+,\d+( +\d+,\d+)+", outside_quotes):
        delimiter = " "  # those commas are decimal
    rows = []
    for number, line in lines:
        is_comment = _COMMENT.match(line)
        bare = line.lstrip("# ") if is_comment else line
        bare = " ".join(bare.split()) if delimiter == " " else bare
        cells = [
            cell.strip() for cell in next(csv.reader([bare], delimiter=delimiter, skipinitialspace=True))
        ]
        while cells and not cells[-1]:
            cells.pop()
        if cells and (not is_comment or is_header(cells)):
            rows.append((number, cells))
    return rows


def first_rows(text: str, is_header: IsHeader = lambda cells: False) -> list[Row]:
    """Enough to recognise a format by."""
    start = text if len(text) <= 20_000 else text[:20_000].rpartition("\n")[0] or text[:20_000]
    return split_rows(start, is_header)[:10]


def _lines(text: str) -> Iterator[tuple[int, str]]:
    number = 1
    for match in _LINE.finditer(text):
        parts = match[0].splitlines()
        yield number, " ".join(parts)
        number += len(parts)


def as_number(cell: str, line: int, what: str) -> float:
    if not NUMBER.fullmatch(cell):
        raise LabelError(f"line {line}: {what} is {cell[:40]!r}, which is not a number")
    return float(cell.replace(",", "."))
