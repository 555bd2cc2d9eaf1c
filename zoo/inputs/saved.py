"""Tell the pictures, videos and plots that crowdzoo saved from a user's own files of such a name."""

import re
from pathlib import Path

from crowdzoo.inputs.chunks import iso_boxes, mapped

MARK = "Drawn by crowdzoo"
"""Stored as each file's comment."""

_NAME = re.compile(r"-(points|heatmap|counts)\b.*\.(jpg|mp4|png)$")
_HEADER_BYTES = 4096


def is_saved_output(file: Path) -> bool:
    if not _NAME.search(file.name) or not file.is_file():
        return False
    try:
        with mapped(file) as content:
            headers = [(0, _HEADER_BYTES)]
            if file.suffix == ".mp4":
                headers += [(start, end) for kind, start, end in iso_boxes(content) if kind == b"moov"]
            return any(content.find(MARK.encode(), start, end) >= 0 for start, end in headers)
    except (OSError, ValueError):  # unreadable or empty, which counting it will report
        return False
