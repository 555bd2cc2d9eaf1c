"""A visitor's changes to a result's points, and the labels that come of them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat

from crowdzoo import Result
from crowdzoo.inputs.picture import Picture
from crowdzoo.sinks import LabelmeSink
from crowdzoo.sinks.prelabels import MODEL_LABELLED

_Points = Annotated[list[tuple[FiniteFloat, FiniteFloat]], Field(max_length=20_000)]


class Corrections(BaseModel):
    added: _Points = []
    removed: _Points = []
    """As the result's JSON has them."""

    def apply(self, result: Result) -> Result:
        """The model's range and head sizes do not describe corrected points, so they go."""
        removed = set(self.removed)
        kept = np.array([tuple(point) not in removed for point in result.to_dict()["points"]], bool)
        if kept.all() and not self.added:
            return result
        added = np.array(self.added).reshape(-1, 2).clip(0, (result.width - 0.01, result.height - 0.01))
        return replace(
            result,
            points=np.concatenate([result.points[kept], added], dtype=np.float32),
            scores=np.concatenate([result.scores[kept], np.ones(len(added))], dtype=np.float32),
            network_density=None,
            sizes=None,
            calibration=None,
            model=f"{result.model}, corrected",
        )


def save_still(picture: Picture, file: Path) -> Path:
    """Upright, at full size and without metadata, in a format that every labelling tool opens."""
    Image.fromarray(picture.pixels()).save(file, "JPEG", quality=95, subsampling=0)
    return file


def zip_labels(result: Result, stem: str, archive: Path, *, is_corrected: bool) -> Path:
    """The picture and its labelme file. `archive` is without its suffix."""
    (folder := archive.with_name("labels")).mkdir()
    still = save_still(result.picture, folder / f"{stem}.jpg")
    LabelmeSink(folder).write(replace(result, picture=Picture(still, source=str(still))))
    document = json.loads((file := still.with_suffix(".json")).read_bytes())
    document["flags"] = {} if is_corrected else document["flags"] | {MODEL_LABELLED: True}
    file.write_text(json.dumps(document, indent=1))
    return Path(shutil.make_archive(str(archive), "zip", folder))
