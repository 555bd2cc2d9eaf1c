"""Where a crop lies in its image, and where that puts the image's labels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crowdzoo.models.config import STRIDE
from crowdzoo.training.labels.marks import Points
from crowdzoo.training.sampling.store import ImageStore

_KNOWN_AROUND_HEAD = 0.35  # of its size: in an ignored region, no second head is this near a labelled one


class Window(NamedTuple):
    """The part of an image that a square crop shows. Past its right and bottom edges, the image repeats."""

    image: int
    left: int
    top: int
    width: int
    height: int
    flip: bool
    tilt: float = 0.0
    """In radians. The crop is then the largest square within the resized window at that angle."""

    @property
    def rotation(self) -> NDArray[np.float32]:
        """From the crop's axes to the window's."""
        cos, sin = math.cos(self.tilt), math.sin(self.tilt)
        return np.array([[cos, -sin], [sin, cos]], np.float32)

    def zoom(self, size: int) -> float:
        return size * overhang(self.tilt) / math.sqrt(self.width * self.height)

    def repeats(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """How many copies of an image of this shape the window reaches, down and across."""
        return math.ceil((self.top + self.height) / shape[0]), math.ceil((self.left + self.width) / shape[1])

    def place(self, store: ImageStore, size: int) -> Points:
        """The heads of each of those copies in turn, in the crop's pixels. Some lie outside it."""
        shape = store.images[self.image].shape
        corners = (np.argwhere(np.ones(self.repeats(shape))) * shape[:2])[:, None, ::-1]
        points = (corners + store.labels[self.image].points).reshape(-1, 2)
        return ((points - self._centre) @ self._to_crop(size) + size / 2).astype(np.float32)

    def known_cells(self, store: ImageStore, size: int, heads: NDArray[np.float32]) -> NDArray[np.bool_]:
        """The cells whose labels are whole, given the crop's heads as (x, y, size)."""
        boxes, centres = store.labels[self.image].ignored, STRIDE * (np.arange(size // STRIDE) + 0.5)
        if not len(boxes):
            return np.ones((len(centres), len(centres)), bool)
        cells = np.stack(np.meshgrid(centres, centres), -1)[:, :, None] - size / 2
        places = (cells @ np.linalg.inv(self._to_crop(size)) + self._centre) % store.images[self.image].shape[
            1::-1
        ]
        margin = STRIDE / 2 / self.zoom(size)
        ignored = ((places > boxes[:, :2] - margin) & (places < boxes[:, 2:] + margin)).all(3).any(2)
        reach = _KNOWN_AROUND_HEAD * heads[:, 2:] + 0.75 * STRIDE
        columns, rows = (
            np.abs(centres - heads[:, axis, None]) < np.maximum(reach, STRIDE) for axis in (0, 1)
        )
        return ~ignored | rows.T @ columns

    @property
    def _centre(self) -> tuple[float, float]:
        return self.left + self.width / 2, self.top + self.height / 2

    def _to_crop(self, size: int) -> NDArray[np.float64]:
        resizing = np.diag(size * overhang(self.tilt) / np.array([self.width, self.height]))
        return resizing @ self.rotation * (-1 if self.flip else 1, 1)


def overhang(tilt: float) -> float:
    """A resized window's side over that of the crop within it."""
    return math.cos(tilt) + abs(math.sin(tilt))
