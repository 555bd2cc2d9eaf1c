"""Lower the scores of a cell that repeats a surer neighbour's point.

A small network often marks one head from two cells. With a fixed number of points to keep, each such
repeat also costs another head its point.
"""

import torch
from torch import Tensor
from torch.nn import functional

from crowdzoo.models.config import STRIDE
from crowdzoo.models.decoding import Repeats

_NEIGHBOURS = [(row, column) for row in range(3) for column in range(3) if (row, column) != (1, 1)]


def demote_duplicates(scores: Tensor, x: Tensor, y: Tensor, sizes: Tensor | None, rules: Repeats) -> Tensor:
    """All are (batch, anchors, rows, columns). A cell's anchors share one size."""
    rows, columns = scores.shape[2:]
    weights = (scores * scores).clamp(min=1e-12)  # cells in the padding have no score at all
    total = weights.sum(1)
    own = [scores.amax(1), (weights * x).sum(1) / total, (weights * y).sum(1) / total]
    best, across, down = (plane[:, None] for plane in own)
    their_best, their_across, their_down = (
        torch.stack(
            [padded[:, row : row + rows, column : column + columns] for row, column in _NEIGHBOURS], 1
        )
        for padded in (functional.pad(plane, (1, 1, 1, 1)) for plane in own)
    )
    dx, dy = their_across - across, their_down - down
    radius = (
        best.new_full((), rules.radius)
        if sizes is None
        else (rules.radius_in_heads * sizes).clamp(min=rules.radius)
    )
    nearness = ((dx * dx + dy * dy) * (-1 / (radius * radius))).exp()
    if sizes is None:
        overlap = their_best * nearness * ((their_best - best) * rules.sharpness).sigmoid()
        return scores * (1 - rules.strength * overlap.amax(1, keepdim=True))
    # A large head's best score is low, so the ratio of two scores decides, not their size.
    unit = rules.sharpness / (best + 1e-3)
    overlap = (nearness * ((their_best - best) * unit).clamp(0, 1)).amax(1, keepdim=True)
    surest, covered = best, 0
    for reach in rules.reaches:
        surest = functional.max_pool2d(surest, 2 * (reach - covered) + 1, 1, reach - covered)
        within = (2 * radius / (STRIDE * reach) - 1).clamp(0, 1)
        overlap, covered = torch.maximum(overlap, within * ((surest - best) * unit).clamp(0, 1)), reach
    return scores * (1 - rules.strength * overlap)
