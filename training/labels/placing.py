"""Put a label file's marks into the pixels of their image."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.picture import Picture
from crowdzoo.training.labels.marks import ImageLabels, LabelFile, Mark

Size = NDArray[np.float64]


@dataclass(frozen=True)
class Placed:
    file: LabelFile
    marks: list[Mark]
    apply_exif: bool = True


def place(image: Path, file: LabelFile, entry: ImageLabels) -> Placed:
    if not entry.marks:
        return Placed(file, [])
    picture = Picture(image)
    described = f"{image.name} ({picture.width} x {picture.height})"
    upright = np.array([picture.width, picture.height], float)
    frames = [(True, upright), (False, upright[::-1] if picture.is_turned else upright)]
    if file.format == "MAT":  # the benchmarks label the stored raster; labelling tools show a photo upright
        frames.reverse()

    marks = entry.marks
    corners = np.unique([mark.coordinates[:2] for mark in marks], axis=0)
    if entry.size is None:
        apply_exif, size = min(frames, key=lambda frame: _outside(corners, frame[1]).sum())
    else:
        fitting = [frame for frame in frames if entry.size == (1, 1) or _same_shape(frame[1], entry.size)]
        if not fitting:
            stated = "{:g} x {:g}".format(*entry.size)
            raise CrowdzooError(f"{file.path}: labelled at {stated}, which is another shape than {described}")
        apply_exif, size = fitting[0]
        marks = [_scaled(mark, size / entry.size) for mark in marks]

    outside = _outside(corners, np.array(entry.size or size))
    if outside.mean() > 0.2 and outside.sum() > 2:  # a stray click or two is common
        raise CrowdzooError(
            f"{file.path}: {outside.mean():.0%} of the labels lie outside {described}. "
            "Was it resized, or are x and y swapped?"
        )
    if size.min() > 8 and 0 < max(max(mark.coordinates) for mark in marks) <= 1:
        raise CrowdzooError(f"{file.path}: the coordinates look like fractions of the image. Give pixels.")
    return Placed(file, marks, apply_exif)


def _outside(corners: NDArray[np.float64], size: Size) -> NDArray[np.bool_]:
    return np.abs(corners / size - 0.5).max(axis=1) > 0.55


def _same_shape(size: Size, other: tuple[float, float]) -> bool:
    return bool(np.isclose(size[0] * other[1], size[1] * other[0], rtol=0.02)) and min(other) > 0


def _scaled(mark: Mark, factor: Size) -> Mark:
    if (factor == 1).all():
        return mark
    coordinates, face, outline = (
        np.reshape(values, (-1, 2)) * factor for values in (mark.coordinates, mark.face, mark.outline)
    )
    return replace(
        mark, coordinates=coordinates.ravel().tolist(), face=face.tolist(), outline=outline.tolist()
    )
