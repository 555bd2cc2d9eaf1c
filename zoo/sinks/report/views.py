"""What a report keeps of each photo."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from crowdzoo.results.result import Result, ZoneCount
from crowdzoo.sinks.report.pictures import marked_jpeg, shown

_CELLS = 32
_AS_FULL = 0.97  # of the fullest copy's count
_FLAT = 4  # grey levels
_ALIKE = 0.7  # the most that any cell of a copy differs, in standard deviations of the picture


@dataclass(frozen=True, eq=False)
class View:
    """One counted photo."""

    name: str
    sha256: str
    taken: datetime | None
    """By the camera's clock. No other metadata is read."""
    width: int
    height: int
    scale: float
    count: int
    range: tuple[int, int] | None
    why_wide: str | None
    zones: tuple[ZoneCount, ...]
    masks: list[str]
    shades: NDArray[np.float32]
    jpeg: bytes

    @classmethod
    def of(cls, result: Result, file: Path, name: str, blurred: Result | None) -> "View":
        with file.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        canvas = shown(result.picture)
        grey = np.asarray(canvas.convert("F").resize((_CELLS, _CELLS), Image.Resampling.BILINEAR))
        return cls(
            name,
            sha256,
            _taken(file),
            result.width,
            result.height,
            result.scale,
            result.count,
            result.range,
            result.why_wide,
            result.zones or (),
            [mask.name for mask in result.masks],
            (grey - grey.mean()) / max(grey.std(), _FLAT),
            marked_jpeg(canvas, result, blurred),
        )

    def is_copy_of(self, other: "View") -> bool:
        """The same file, or the same picture resized or compressed again."""
        return self.sha256 == other.sha256 or bool(np.abs(self.shades - other.shades).max() < _ALIKE)


def originals_of(views: list[View]) -> dict[View, View]:
    """For each duplicate, the view that it repeats. A degraded copy loses heads, even if it was enlarged."""
    groups: list[list[View]] = []
    for view in sorted(views, key=lambda view: -view.width * view.height):
        if group := next((group for group in groups if view.is_copy_of(group[0])), None):
            group.append(view)
        else:
            groups.append([view])
    copies: dict[View, View] = {}
    for group in groups:
        enough = _AS_FULL * max(view.count for view in group) - 1
        original = next(view for view in group if view.count >= enough)
        copies |= {view: original for view in group if view is not original}
    return copies


def _taken(file: Path) -> datetime | None:
    with suppress(Exception), Image.open(file) as image:  # damaged metadata raises nearly anything
        stated = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return datetime.strptime(stated.strip("\0 "), "%Y:%m:%d %H:%M:%S")
    return None
