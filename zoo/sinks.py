"""Where results are written. No sink replaces a file that is not its own."""

import csv
import json
import os
from pathlib import Path

from crowdzoo.errors import CrowdzooError
from crowdzoo.files import create_new, numbered_files
from crowdzoo.result import DrawStyle, Result


class CsvSink:
    """One row per image, flushed as it comes. It replaces an earlier table of its own kind only."""

    COLUMNS = ("source", "width", "height", "count")

    def __init__(self, file: Path) -> None:
        self._file = file
        self._started = False
        header = ",".join(self.COLUMNS).encode()
        if file.is_dir():
            raise CrowdzooError(f"{file} is a folder. Name a CSV file.")
        if file.is_file() and file.stat().st_size:
            with file.open("rb") as existing:
                if existing.readline(200).removeprefix(b"\xef\xbb\xbf").strip() != header:
                    raise CrowdzooError(f"{file} exists and is not a table of counts. Choose another name.")
        file.parent.mkdir(parents=True, exist_ok=True)

    def write(self, result: Result) -> None:
        # Begun at the first result, so that a mistyped source does not wipe the last run's table.
        mode = "a" if self._started else "w"
        with self._file.open(mode, newline="", encoding="utf-8", errors="backslashreplace") as stream:
            rows = csv.writer(stream)
            if not self._started:
                rows.writerow(self.COLUMNS)
            rows.writerow([as_spreadsheet_text(result.source), result.width, result.height, result.count])
        self._started = True


class PictureSink:
    def __init__(self, folder: Path, style: DrawStyle = "points") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._style = style

    def write(self, result: Result) -> None:
        drawn = result.draw(self._style)
        drawn.save(create_new(self._folder, f"{Path(result.source).stem}-{self._style}", ".jpg"), quality=90)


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
