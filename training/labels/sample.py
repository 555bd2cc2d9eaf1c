"""One image of a dataset, and what its labels say."""

import functools
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.inputs.picture import Picture
from crowdzoo.results.shapes import Zone, painted
from crowdzoo.training.labels.marks import Points
from crowdzoo.training.labels.splits import Split

_PAINT = (124, 116, 104)  # ImageNet's mean, which a network's normalisation makes zero

MODEL_LABELLED = "<model-labelled>"
"""The group of the images that a teacher labelled beside true labels."""


@dataclass(frozen=True, eq=False)
class Sample:
    image: Path
    """A file, or `set.zip/name` for a photo of a corpus."""
    points: Points | None
    """None means unlabelled. No points means that nobody is there."""
    split: Split = "train"
    group: str = ""
    """The dataset it came from, such as `part_A`."""
    apply_exif: bool = True
    sizes: NDArray[np.float32] | None = None
    """Each head's diameter, or 0 where only a point was labelled."""
    ignored: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 4), np.float32))
    """Boxes (left, top, right, bottom) in which there may be more heads than are labelled."""
    people: int = 0
    """A rough count, where the labels are not whole."""
    least_scale: float = 0.0
    """Shrunk further, its labelled heads would vanish."""
    training_only: bool = False
    """Labelled well enough to learn from, but not to be scored against."""
    masks: tuple[Zone, ...] = ()
    """Its labels in these have been taken out."""
    hides_masks: bool = False
    """Whether it opens with them painted over."""

    @property
    def heads(self) -> Points:
        if self.points is None:
            raise CrowdzooError(f"{self.image} has no labels")
        return self.points

    @property
    def can_be_scored(self) -> bool:
        return self.points is not None and not self.training_only

    def to_score(self, predicted: Points) -> Points:
        """Without those in ignored boxes, except for the nearest one to each head that is labelled there."""
        if not len(self.ignored):
            return predicted
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        kept, heads = ~self._is_ignored(predicted), self.heads[self._is_ignored(self.heads)]
        inside = np.flatnonzero(~kept)
        kept[inside[linear_sum_assignment(cdist(heads, predicted[inside]))[1]]] = True
        return predicted[kept]

    def open(self) -> Picture:
        content = self.read() if self._archive else self.image
        picture = Picture(content, apply_exif=self.apply_exif, source=str(self.image))
        if not (self.hides_masks and self.masks):
            return picture
        pixels, (width, height) = picture.pixels().copy(), (picture.width, picture.height)
        pixels[painted(self.masks, width, height, (1 / width, 1 / height))] = _PAINT
        return Picture(pixels, source=picture.source)

    def read(self) -> bytes:
        try:
            return self._archive.read(self.image.name) if self._archive else self.image.read_bytes()
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ImageError(str(self.image), f"the zip is damaged ({error})") from error

    def file_size(self) -> int:
        return (
            self._archive.getinfo(self.image.name).file_size if self._archive else self.image.stat().st_size
        )

    def _is_ignored(self, points: Points) -> NDArray[np.bool_]:
        inside = (points[:, None] >= self.ignored[:, :2]) & (points[:, None] <= self.ignored[:, 2:])
        return inside.all(axis=2).any(axis=1)

    @property
    def _archive(self) -> zipfile.ZipFile | None:
        file = self.image.parent
        return _opened(file.absolute(), file.stat().st_mtime_ns) if file.is_file() else None


@functools.lru_cache(maxsize=64)
def _opened(file: Path, modified: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(file)
