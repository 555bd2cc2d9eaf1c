"""What a model found in one picture."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdzoo.config import STRIDE
from crowdzoo.errors import CrowdzooError
from crowdzoo.images import Picture

DrawStyle = Literal["points", "heatmap"]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    picture: Picture
    points: NDArray[np.float32]
    """(count, 2): x and y in pixels of the upright original, surest first."""
    scores: NDArray[np.float32]
    """(count,): from 0 to 1."""
    scale: float
    """The size the network saw, as a share of the original's."""
    network_density: NDArray[np.float32] | None = field(default=None)

    def __post_init__(self) -> None:
        if self.points.shape != (len(self.scores), 2):
            raise ValueError(f"points of shape {self.points.shape} do not fit {len(self.scores)} scores")

    @property
    def count(self) -> int:
        return len(self.points)

    @property
    def source(self) -> str:
        return self.picture.source

    @property
    def width(self) -> int:
        return self.picture.width

    @property
    def height(self) -> int:
        return self.picture.height

    @property
    def density(self) -> NDArray[np.float32]:
        """People per cell of 8 / `scale` original pixels. Its sum rounds to `count`."""
        if self.network_density is not None:
            return self.network_density
        columns, rows = (math.ceil(side / STRIDE) for side in self.picture.size_at(self.scale))
        cells = np.minimum(self.points * (self.scale / STRIDE), (columns - 1, rows - 1)).astype(int)
        density = np.zeros((rows, columns), np.float32)
        np.add.at(density, (cells[:, 1], cells[:, 0]), 1)
        return density

    def gaps(self) -> NDArray[np.float64]:
        """Each head's mean distance to its three nearest neighbours, in pixels. Infinite if it has fewer."""
        from scipy.spatial import KDTree

        return KDTree(self.points).query(self.points, k=[2, 3, 4])[0].mean(axis=1)

    def draw(self, style: DrawStyle = "points") -> Image.Image:
        """The upright picture with the count, and a dot on every head or a heat map."""
        from crowdzoo import drawing

        canvas = Image.fromarray(self.picture.pixels())
        if style == "points":
            drawing.draw_points(canvas, self.points, self.gaps())
        elif style == "heatmap":
            drawing.draw_heatmap(canvas, self.points)
        else:
            raise CrowdzooError(f"Unknown style {style!r}. Choose points or heatmap")
        drawing.draw_count(canvas, self.count)
        return canvas

    def to_dict(self) -> dict[str, Any]:
        """One line of `crowdzoo predict --json`."""
        return {
            "source": self.source,
            "width": self.width,
            "height": self.height,
            "scale": self.scale,
            "count": self.count,
            "points": self.points.astype(np.float64).round(2).tolist(),
        }

    def __repr__(self) -> str:
        return f"Result(source={self.source!r}, count={self.count}, size={self.width}x{self.height})"
