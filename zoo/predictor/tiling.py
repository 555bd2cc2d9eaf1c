"""Run an image of any size in bounded memory, with the outputs that one pass would have given."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crowdzoo.backends import Backend, Outputs
from crowdzoo.inputs.picture import Pixels
from crowdzoo.models.config import ANCHORS_PER_CELL, STRIDE, ModelConfig, aligned

_SEAM_GRID = 64  # the coarsest stride of any network, so that its maps line up between tiles


class _Span(NamedTuple):
    """Along one axis: the pixels a tile is shown, and the cells it answers for."""

    pixels: slice
    cells: slice
    cells_in_tile: slice


def run_in_tiles(backend: Backend, pixels: Pixels, config: ModelConfig) -> Outputs:
    """The graph's outputs for one image, without the batch axis.

    Each cell is taken from exactly one tile, so no head is dropped or doubled at a seam.
    """
    height, width = pixels.shape[:2]
    if fits_whole(backend, pixels, config.tile):
        return {name: value[0] for name, value in backend.shortlist(pixels[None]).items()}

    tile = min(config.tile, backend.max_side - _SEAM_GRID)  # seams are rounded, so a tile can come out larger
    spans = (_spans(side, tile, config.decoding.tile_margin) for side in (height, width))
    whole: Outputs = {}
    count = 0.0
    for rows, columns in product(*spans):
        window = pixels[rows.pixels, columns.pixels]
        outputs = {name: value[0] for name, value in backend.run(window[None]).items()}
        here, there = (rows.cells_in_tile, columns.cells_in_tile), (rows.cells, columns.cells)
        grid = (aligned(window.shape[0]) // STRIDE, aligned(window.shape[1]) // STRIDE, ANCHORS_PER_CELL)
        if config.has_points:
            outputs["points"] = outputs["points"] + np.array(
                [columns.pixels.start, rows.pixels.start], np.float32
            )
        for name, layout in config.outputs.items():
            values = outputs[name]
            if layout == "proposals":
                shape = (aligned(height) // STRIDE, aligned(width) // STRIDE, grid[2], *values.shape[1:])
                part = values.reshape(*grid, *values.shape[1:])[here]
                whole.setdefault(name, np.zeros(shape, np.float32))[there] = part
            elif layout == "cells":
                shape = (*values.shape[:-2], math.ceil(height / STRIDE), math.ceil(width / STRIDE))
                whole.setdefault(name, np.zeros(shape, np.float32))[..., *there] = values[..., *here]
        if "density" in config.outputs:
            count += outputs["density"][here].sum(dtype=np.float64)
        else:
            is_head = np.zeros(outputs["scores"].size, bool)
            is_head[best(outputs["scores"], int(outputs["count"]))] = True
            count += is_head.reshape(grid)[here].sum()
    return {
        name: values.reshape(-1, *values.shape[3:]) if config.outputs[name] == "proposals" else values
        for name, values in whole.items()
    } | {"count": np.array(count, np.float32).round()}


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
