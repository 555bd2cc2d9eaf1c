"""A corpus: one zip per set, which holds its photos and an `index.json` of their labels."""

import json
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from crowdzoo.errors import CrowdzooError
from crowdzoo.training.labels.sample import Sample
from crowdzoo.training.labels.splits import SPLITS

INDEX_FILE = "index.json"
_FAR = 1e9
_EVERYWHERE = [[-_FAR, -_FAR, _FAR, _FAR]]


def read_set(file: Path) -> list[Sample]:
    """Nothing, if the zip has no index: a dataset's download is often left beside its images."""
    try:
        with zipfile.ZipFile(file) as archive:
            names = set(archive.namelist())
            if INDEX_FILE not in names:
                return []
            rows = json.loads(archive.read(INDEX_FILE))
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise ValueError(f"{INDEX_FILE} must be a list with one object per photo")
        samples = [_sample(file, row, names) for row in rows]
        if twice := [name for name, times in Counter(row["file"] for row in rows).items() if times > 1]:
            raise ValueError(f"{twice[0]} is listed twice")
    except KeyError as error:
        raise CrowdzooError(f"{file}: a row of {INDEX_FILE} has no {error}") from error
    except Exception as error:  # neither reader has one error type for a damaged file
        raise CrowdzooError(f"{file} is not a set of a corpus: {error}") from error
    return samples


def _sample(file: Path, row: dict[str, Any], names: set[str]) -> Sample:
    name, split = row["file"], row["split"]
    if name not in names or Path(name).name != name:
        raise ValueError(f"{name} is not at the top of the zip")
    if split not in SPLITS:
        raise ValueError(f"{name} has the split {split!r}")
    partial, people, least_scale = row.get("partial", False), row.get("people", 0), row.get("least_scale", 0)
    if partial not in (True, False):
        raise ValueError(f"{name}'s partial must be true or false")
    if not all(isinstance(value, int | float) and 0 <= value <= _FAR for value in (people, least_scale)):
        raise ValueError(f"{name}'s people and least_scale must be numbers of 0 or more")
    heads = _table(row["heads"], 3, f"{name}'s heads")
    ignored = _table(_EVERYWHERE if partial else row.get("ignore", []), 4, f"{name}'s boxes")
    if (heads[:, 2] < 0).any() or (ignored[:, 2:] < ignored[:, :2]).any():
        raise ValueError(f"{name} has a head or a box of negative size")
    return Sample(
        file / name,
        heads[:, :2].copy(),
        split,
        file.stem,
        apply_exif=False,
        sizes=heads[:, 2].copy(),
        ignored=ignored,
        people=int(people),
        least_scale=float(least_scale),
        training_only=bool(len(ignored)),
    )


def _table(rows: Any, columns: int, what: str) -> np.ndarray:
    if not isinstance(rows, list) or not all(
        isinstance(row, list)
        and len(row) == columns
        and all(isinstance(value, int | float) and abs(value) <= _FAR for value in row)
        for row in rows
    ):
        raise ValueError(f"{what} must have {columns} numbers each")
    return np.array(rows, np.float32).reshape(-1, columns)
