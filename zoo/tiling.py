"""Run an image of any size in bounded memory, with the outputs that one pass would have given."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crowdzoo.backends import Backend, Outputs
from crowdzoo.config import ALIGNMENT, ANCHORS_PER_CELL, STRIDE
from crowdzoo.images import Pixels

_SEAM_GRID = 64  # the coarsest stride of any network, so that its maps line up between tiles


class _Span(NamedTuple):
    """Along one axis: the pixels a tile is shown, and the cells it answers for."""

    pixels: slice
    cells: slice
    cells_in_tile: slice


def run_in_tiles(backend: Backend, pixels: Pixels, tile: int, margin: int) -> Outputs:
    """The graph's outputs for one image, without the batch axis.

    Each cell is taken from exactly one tile, so no head is dropped or doubled at a seam.
    """
    height, width = pixels.shape[:2]
    if fits_whole(backend, pixels, tile):
        return {name: value[0] for name, value in backend.shortlist(pixels[None]).items()}

    tile = min(tile, backend.max_side - _SEAM_GRID)  # seams are rounded, so a tile can come out larger
    grid = (aligned(height) // STRIDE, aligned(width) // STRIDE, ANCHORS_PER_CELL)
    scores, sizes, points = (np.zeros(shape, np.float32) for shape in (grid, grid, (*grid, 2)))
    density = np.zeros((math.ceil(height / STRIDE), math.ceil(width / STRIDE)), np.float32)
    count = 0.0
    for rows, columns in product(_spans(height, tile, margin), _spans(width, tile, margin)):
        window = pixels[rows.pixels, columns.pixels]
        outputs = {name: value[0] for name, value in backend.run(window[None]).items()}
        here, there = (rows.cells_in_tile, columns.cells_in_tile), (rows.cells, columns.cells)
        if "density" in outputs:
            density[there] = outputs["density"][here]
            count += density[there].sum(dtype=np.float64)
        if "scores" not in outputs:
            continue
        tile_grid = (-1, aligned(window.shape[1]) // STRIDE, ANCHORS_PER_CELL)
        origin = np.array([columns.pixels.start, rows.pixels.start], np.float32)
        scores[there] = outputs["scores"].reshape(tile_grid)[here]
        points[there] = outputs["points"].reshape(*tile_grid, 2)[here] + origin
        if "sizes" in outputs:
            sizes[there] = outputs["sizes"].reshape(tile_grid)[here]
        if "density" not in outputs:
            is_head = np.zeros(outputs["scores"].size, bool)
            is_head[best(outputs["scores"], int(outputs["count"]))] = True
            count += is_head.reshape(tile_grid)[here].sum()
    whole = {
        "scores": scores.ravel(),
        "points": points.reshape(-1, 2),
        "sizes": sizes.ravel(),
        "density": density,
    }
    whole["count"] = np.array(count, np.float32).round()
    return {name: value for name, value in whole.items() if name in outputs}


def fits_whole(backend: Backend, pixels: Pixels, tile: int) -> bool:
    height, width = pixels.shape[:2]
    return aligned(height) * aligned(width) <= tile * tile and max(height, width) <= backend.max_side


def best(scores: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """Indices of the `count` highest scores, highest first."""
    count = min(count, scores.size)
    if count == 0:
        return np.empty(0, np.intp)
    chosen = np.argpartition(scores, -count)[-count:]
    return chosen[np.lexsort((chosen, -scores[chosen]))]


def aligned(length: float, multiple: int = ALIGNMENT) -> int:
    """A side's length once a network has padded it."""
    return math.ceil(length / multiple) * multiple


def _spans(length: int, tile: int, margin: int) -> Iterator[_Span]:
    parts = 1 if length <= tile else math.ceil((length - 2 * margin) / (tile - 2 * margin))
    # The outer tiles need a margin on one side only, so they answer for more.
    seams = [aligned(margin + (length - 2 * margin) * part / parts, _SEAM_GRID) for part in range(1, parts)]
    for start, end in pairwise([0, *seams, aligned(length)]):
        first = max(0, start - margin)
        yield _Span(
            slice(first, end + margin),
            slice(start // STRIDE, end // STRIDE),
            slice((start - first) // STRIDE, (end - first) // STRIDE),
        )
