"""Where results are written. No sink replaces a file that is not its own."""

import csv
import json
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crowdzoo.errors import CrowdzooError
from crowdzoo.files import create_new, numbered_files
from crowdzoo.history import CountHistory
from crowdzoo.result import DrawStyle, Outage, Result
from crowdzoo.video.addresses import Feed
from crowdzoo.zones import Zone

if TYPE_CHECKING:
    from crowdzoo.video.encoder import VideoEncoder

_OWN_COLUMN = re.compile(r"frame|time|smoothed_count|clock|status|zone .*")


class CsvSink:
    """One row per image or frame, flushed as it comes.

    It replaces an earlier table of its own kind only. A camera's log cannot be made again, so it is extended.
    """

    COLUMNS = ("source", "width", "height", "count")

    def __init__(
        self, file: Path, *, video: bool = False, live: bool = False, zones: Sequence[Zone] = ()
    ) -> None:
        self._file, self._started = file, False
        self._columns = list(self.COLUMNS)
        self._columns += ["frame", "time", "smoothed_count"] if video else []
        self._columns += ["clock", "status"] if live else []
        self._zone_columns = dict.fromkeys((zone.name, field) for zone in zones for field in _fields_of(zone))
        self._header = [*self._columns, *(f"zone {name} {field}" for name, field in self._zone_columns)]
        if file.is_dir():
            raise CrowdzooError(f"{file} is a folder. Name a CSV file.")
        if file.is_file() and file.stat().st_size:
            with file.open(newline="", encoding="utf-8-sig", errors="replace") as existing:
                header = next(csv.reader([existing.readline(100_000)]))
            first, rest = header[: len(self.COLUMNS)], header[len(self.COLUMNS) :]
            if tuple(first) != self.COLUMNS or not all(map(_OWN_COLUMN.fullmatch, rest)):
                raise CrowdzooError(f"{file} exists and is not a table of counts. Choose another name.")
            if "clock" in header and header != self._header:
                raise CrowdzooError(f"{file} is a camera's log with other columns. Choose another name.")
            self._started = "clock" in header
        file.parent.mkdir(parents=True, exist_ok=True)

    def write(self, row: dict[str, Any]) -> None:
        """`row` is a result's `to_dict()`."""
        cells = [as_spreadsheet_text(row["source"]), *map(row.get, self._columns[1:])]
        cells += [row.get("zones", {}).get(name, {}).get(field) for name, field in self._zone_columns]
        # Begun at the first result, so that a mistyped source does not wipe the last run's table.
        mode = "a" if self._started else "w"
        with self._file.open(mode, newline="", encoding="utf-8", errors="backslashreplace") as stream:
            csv.writer(stream).writerows([cells] if self._started else [self._header, cells])
        self._started = True


class PictureSink:
    """A JPEG for each photo; a video and a plot of counts for each video or camera, whole on closing."""

    def __init__(self, folder: Path, style: DrawStyle = "points") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._style = folder, style
        self._open: dict[Feed, tuple[VideoEncoder, CountHistory]] = {}

    def write(self, item: Result | Outage) -> None:
        for ended in [feed for feed in self._open if not feed.live and feed is not item.feed]:
            self._finish(ended)
        if isinstance(item, Result) and not item.feed:
            item.draw(self._style).save(self._new_file(item.source, self._style, ".jpg"), quality=90)
        elif isinstance(item, Result) and item.feed and item.feed not in self._open:
            from crowdzoo.video.encoder import VideoEncoder

            file = self._new_file(item.source, self._style, ".mp4")
            self._open[item.feed] = VideoEncoder(file, self._style, item), CountHistory()
        if item.feed and item.feed in self._open:
            encoder, history = self._open[item.feed]
            encoder.write(item)
            history.add(item)

    def close(self) -> None:
        with ExitStack() as each:  # one failure must not leave the others unfinished
            for feed in list(self._open):
                each.callback(self._finish, feed)

    @staticmethod
    def has_saved(file: str, folder: Path) -> bool:
        """Whether, by its place and name, it is an earlier run's output."""
        is_named_so = re.search(r"-((points|heatmap)(-\d+)?\.(jpg|mp4)|counts(-\d+)?\.png)$", file)
        return bool(is_named_so) and Path(file).parent.resolve() == folder.resolve()

    def _finish(self, feed: Feed) -> None:
        encoder, history = self._open.pop(feed)
        encoder.close()
        title = feed.source if feed.live else Path(feed.source).name
        history.plot(self._new_file(feed.source, "counts", ".png"), title)

    def _new_file(self, source: str, kind: str, suffix: str) -> Path:
        stem = re.sub(r"\W+", "-", source.partition("://")[2]).strip("-") or Path(source).stem
        return create_new(self._folder, f"{stem}-{kind}", suffix)


class LabelmeSink:
    """A labelme file per image, to correct by hand and then train on. Corrected files are kept."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder.resolve()
        self.kept = 0

    def write(self, result: Result) -> None:
        image = Path(result.source).absolute()
        image = image.parent.resolve() / image.name
        folder = image.parent if self._folder in image.parents else self._folder  # labelme looks beside it
        link = Path(os.path.relpath(image, folder)) if image.drive == folder.drive else image
        if any(self._describes(file, link) for file in numbered_files(folder, image.stem, ".json")):
            self.kept += 1
            return
        shapes: list[dict[str, object]] = [
            {"label": "head", "points": [point], "group_id": None, "shape_type": "point", "flags": {}}
            for point in result.to_dict()["points"]
        ]
        document: dict[str, object] = {
            "version": "5.5.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": link.as_posix(),
            "imageData": None,
            "imageHeight": result.height,
            "imageWidth": result.width,
        }
        create_new(folder, image.stem, ".json").write_text(json.dumps(document, indent=1))

    @staticmethod
    def _describes(file: Path, image: Path) -> bool:
        try:
            return Path(json.loads(file.read_bytes())["imagePath"].replace("\\", "/")) == image
        except (ValueError, LookupError, TypeError, AttributeError):
            return False


def as_spreadsheet_text(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula. A path means the same with ./ before it."""
    return f"./{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in "\t\r\n" else text


def _fields_of(zone: Zone) -> list[str]:
    wanted = {"count": True, "per_square_metre": bool(zone.area), "alert": zone.limit is not None}
    return [field for field in wanted if wanted[field]]
