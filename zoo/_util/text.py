"""Small pieces of messages and reports."""

import difflib
import re
from collections.abc import Collection, Iterable


def advice(wrong: str, known: Collection[str], otherwise: str = "") -> str:
    endings = [name for name in known if name.endswith(f"-{wrong}")]
    if close := endings or difflib.get_close_matches(wrong, known, 1):
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return otherwise or f"Known: {', '.join(known)}."


def markdown_table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [[markdown_text("-" if cell is None else str(cell)) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def markdown_text(words: str) -> str:
    """Folder and model names are the user's, and must not turn into markup."""
    return re.sub(r"[\\`*<>\[\]|#&]|\b_|_\b", r"\\\g<0>", " ".join(words.split()))
