"""A corpus: one zip per set, which holds its photos and an `index.json` of their labels."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from crowdzoo.errors import CrowdzooError
from crowdzoo.training.data.sample import Sample
from crowdzoo.training.data.splits import SPLITS

INDEX_FILE = "index.json"
_EVERYWHERE = [[-1e9, -1e9, 1e9, 1e9]]


def read_set(file: Path) -> list[Sample]:
    """Nothing, if the zip has no index: a dataset's download is often left beside its images."""
    try:
        with zipfile.ZipFile(file) as archive:
            names = set(archive.namelist())
            if INDEX_FILE not in names:
                return []
            rows = json.loads(archive.read(INDEX_FILE))
        return [_sample(file, row, names) for row in rows]
    except KeyError as error:
        raise CrowdzooError(f"{file}: a row of {INDEX_FILE} has no {error}") from error
    except (ValueError, TypeError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
        raise CrowdzooError(f"{file} is not a set of a corpus: {error}") from error


def _sample(file: Path, row: dict[str, Any], names: set[str]) -> Sample:
    name, split = row["file"], row["split"]
    if name not in names or Path(name).name != name:
        raise ValueError(f"{name} is not at the top of the zip")
    if split not in SPLITS:
        raise ValueError(f"{name} has the split {split!r}")
    heads = _table(row["heads"], 3, f"{name}'s heads")
    return Sample(
        file / name,
        heads[:, :2].copy(),
        split,
        file.stem,
        apply_exif=False,
        sizes=heads[:, 2].copy(),
        ignored=_table(_EVERYWHERE if row.get("partial") else row.get("ignore", []), 4, f"{name}'s boxes"),
        people=int(row.get("people", 0)),
        least_scale=float(row.get("least_scale", 0)),
    )


def _table(rows: list[list[float]], columns: int, what: str) -> np.ndarray:
    table = np.array(rows or np.empty((0, columns)), np.float32)
    if table.shape[1:] != (columns,) or not np.isfinite(table).all():
        raise ValueError(f"{what} must have {columns} numbers each")
    return table
