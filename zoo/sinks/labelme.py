"""Predictions as label files."""

import json
import os
from pathlib import Path

from crowdzoo._util.files import numbered_files, write_new
from crowdzoo.results.result import Result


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
        write_new(folder, image.stem, ".json", json.dumps(document, indent=1).encode())

    @staticmethod
    def _describes(file: Path, image: Path) -> bool:
        try:
            return Path(json.loads(file.read_bytes())["imagePath"].replace("\\", "/")) == image
        except (ValueError, LookupError, TypeError, AttributeError):
            return False
