"""Predictions as labelme files."""

import json
import os
from pathlib import Path
from typing import Any

from crowdzoo._util.files import numbered_files, write_new
from crowdzoo.sinks.prelabels import (
    FINGERPRINT,
    FRAMES,
    HEAD,
    MODEL_LABELLED,
    Prelabel,
    PrelabelSink,
    fingerprint,
)


class LabelmeSink(PrelabelSink):
    """A labelme file per picture, to correct and then train on. Files that are there already are kept."""

    def __init__(self, folder: str | Path, frames: int = FRAMES, *, copy_photos: bool = False) -> None:
        super().__init__(folder, frames, copy_photos=copy_photos)

    def _label(self, image: Path, labels: Prelabel) -> None:
        folder = image.parent if self._folder in image.parents else self._folder  # labelme looks beside it
        link = Path(os.path.relpath(image, folder)) if image.drive == folder.drive else image
        if any(_describes(file, link) for file in numbered_files(folder, image.stem, ".json")):
            self.kept += 1
            return
        document = labelme_document(labels, link.as_posix())
        write_new(folder, image.stem, ".json", json.dumps(document, indent=1).encode())


def labelme_document(labels: Prelabel, image_path: str) -> dict[str, Any]:
    """labelme shows the flag as a check box, and saves keys that it does not know as they are."""
    return {
        "version": "5.5.0",
        "flags": {MODEL_LABELLED: True},
        FINGERPRINT: fingerprint(labels.points),
        "shapes": [
            {"label": HEAD, "points": [point], "group_id": None, "shape_type": "point", "flags": {}}
            for point in labels.points
        ],
        "imagePath": image_path,
        "imageData": None,
        "imageHeight": labels.height,
        "imageWidth": labels.width,
    }


def _describes(file: Path, image: Path) -> bool:
    try:
        return Path(json.loads(file.read_bytes())["imagePath"].replace("\\", "/")) == image
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
