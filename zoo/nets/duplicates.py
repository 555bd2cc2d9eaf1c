"""Lower the scores of a cell that repeats a surer neighbour's point.

A small network often marks one head from two adjacent cells. With a fixed number of points to keep,
each such repeat also costs another head its point.
"""

import torch
from torch import Tensor

from crowdzoo.decoding import Repeats

_NEIGHBOURS = [(row, column) for row in range(3) for column in range(3) if (row, column) != (1, 1)]


def demote_duplicates(scores: Tensor, x: Tensor, y: Tensor, sizes: Tensor | None, rules: Repeats) -> Tensor:
    """All are (batch, anchors, rows, columns)."""
    rows, columns = scores.shape[2:]
    weights = (scores * scores).clamp(min=1e-12)  # cells in the padding have no score at all
    total = weights.sum(1)
    own = [scores.amax(1), (weights * x).sum(1) / total, (weights * y).sum(1) / total]
    best, across, down = (plane[:, None] for plane in own)
    their_best, their_across, their_down = (
        torch.stack(
            [padded[:, row : row + rows, column : column + columns] for row, column in _NEIGHBOURS], 1
        )
        for padded in (torch.nn.functional.pad(plane, (1, 1, 1, 1)) for plane in own)
    )
    dx, dy = their_across - across, their_down - down
    nearness = ((dx * dx + dy * dy) * (-1 / rules.radius**2)).exp()
    overlap = their_best * nearness * ((their_best - best) * rules.sharpness).sigmoid()
    return scores * (1 - rules.strength * overlap.amax(1, keepdim=True))
