"""People per square metre in a zone's densest part, since an average hides a crush."""

import math

import numpy as np
from numpy.typing import NDArray

from crowdzoo.results.result import Result
from crowdzoo.results.shapes import Zone

PATCH = 6.25
"""Square metres: large enough that one head more or less changes little."""

_CELLS_ACROSS_PATCH, _MOST_CELLS = 9, 300
_LEAST_FLOOR = 1 / 3  # of a patch: a zone's thin tip is no place to measure
_FEWEST_SIZES = 8
_TELLING_SPREAD = 0.03  # of the picture's height: heads in one row say nothing about perspective
_LEAST_SIZE = 0.25  # of the mean head, at a zone's far end


def peak_density(zone: Zone, result: Result) -> float:
    """Never under the zone's average."""
    assert zone.area
    heads = result.shares[zone.contains(result.shares)]
    densest = _densest(zone, heads, result) if len(heads) and zone.area > PATCH else 0
    return round(max(densest, len(heads) / zone.area), 3)


def _densest(zone: Zone, heads: NDArray[np.float64], result: Result) -> float:
    from scipy.ndimage import uniform_filter

    assert zone.area
    corners = np.array(zone.polygon)
    ground = _from_above(np.vstack([corners, heads]), corners, result)
    ground -= ground[: len(corners)].min(axis=0)
    extent = ground[: len(corners)].max(axis=0)
    outline, heads = Zone("floor", tuple(ground[: len(corners)] / extent)), ground[len(corners) :] / extent
    filled = max(outline.contains(_centres(np.array([64, 64]))).mean(), 1 / 64**2)
    sides = extent * math.sqrt(zone.area / (filled * extent.prod()))  # metres
    cells = np.ceil(sides * _CELLS_ACROSS_PATCH / math.sqrt(PATCH)).clip(1, _MOST_CELLS).astype(int)
    window = np.round(math.sqrt(PATCH) * cells / sides).clip(1, 2 * cells).astype(int)
    floor = outline.contains(_centres(cells)).reshape(cells) * (sides / cells).prod()
    people = np.histogram2d(*heads.clip(0, 1).T, cells, [(0, 1), (0, 1)])[0]
    people, floor = (uniform_filter(one, window, mode="constant") * window.prod() for one in (people, floor))
    # Only patches that lie about as fully in the zone as any does. Slivers at its edge would be noisy.
    return float((people / np.maximum(floor, max(_LEAST_FLOOR * PATCH, 0.9 * floor.max()))).max())


def _centres(cells: NDArray[np.int_]) -> NDArray[np.float64]:
    return (np.indices(cells.tolist()).reshape(2, -1).T + 0.5) / cells


def _from_above(
    shares: NDArray[np.float64], corners: NDArray[np.float64], result: Result
) -> NDArray[np.float64]:
    """On level ground, a head's size grows in step with its row. Dividing by it undoes the perspective."""
    pixels = (shares - corners.mean(axis=0)) * (result.width, result.height)
    if result.sizes is None or result.count < _FEWEST_SIZES:
        return pixels
    rows, sizes = result.shares[:, 1], result.sizes / result.sizes.mean(dtype=float)
    middle = rows.mean()
    slope = np.mean((rows - middle) * (sizes - 1)) / (rows.var() + _TELLING_SPREAD**2)
    slope = np.clip(slope, 0, (1 - _LEAST_SIZE) / max(middle - corners[:, 1].min(), 1e-3))
    return pixels / (1 + slope * (shares[:, 1:] - middle))
