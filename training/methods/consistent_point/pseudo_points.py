"""The teacher's proposals as targets: Position Aggregation and Instance-wise Uncertainty Calibration."""

import math

import torch
from torch import Tensor

from crowdzoo.nets.duplicates import demote_duplicates
from crowdzoo.nets.p2pnet import Proposals
from crowdzoo.training.data.crops import Heads

THRESHOLD = 0.5


def pseudo_points(teacher: Proposals, neighbours: int) -> tuple[Heads, Tensor]:
    """The heads that the teacher would predict, and their calibrated weights.

    Each moves to the mean predicted position of the `neighbours` anchors around it, whatever their scores.
    """
    chosen, weights = (
        _above_threshold(teacher) if teacher.density is None else _best(teacher, teacher.density)
    )
    crop, proposal = torch.nonzero(chosen, as_tuple=True)
    points = teacher.points[crop, proposal]
    if neighbours:
        points = teacher.points[crop[:, None], teacher.window(points, math.isqrt(neighbours))].mean(dim=1)
    return Heads(points, crop), weights[crop, proposal]


def mirrored(heads: Heads, size: int) -> Heads:
    x, y = heads.points.unbind(1)
    return Heads(torch.stack([size - x, y], 1), heads.crop)


def _above_threshold(teacher: Proposals) -> tuple[Tensor, Tensor]:
    scores = teacher.logits.sigmoid()
    return scores >= THRESHOLD, (scores - THRESHOLD) / (1 - THRESHOLD)


def _best(teacher: Proposals, density: Tensor) -> tuple[Tensor, Tensor]:
    """As many as the count channel sums to. There is no threshold, so a weight is the score itself."""
    planes = (
        values.unflatten(1, (*teacher.cells, -1)).permute(0, 3, 1, 2)
        for values in (teacher.logits.sigmoid(), *teacher.points.unbind(2))
    )
    scores = demote_duplicates(*planes).permute(0, 2, 3, 1).flatten(1)
    ranks = scores.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return ranks < density.sum((1, 2)).round()[:, None], scores
