"""The teacher's proposals as targets: Position Aggregation and Instance-wise Uncertainty Calibration."""

import math

import torch
from torch import Tensor

from crowdzoo.nets.p2pnet import Proposals
from crowdzoo.training.data.crops import Heads

THRESHOLD = 0.5


def pseudo_points(teacher: Proposals, neighbours: int) -> tuple[Heads, Tensor]:
    """The positive proposals and their calibrated weights, (score - 0.5) / 0.5.

    Each moves to the mean predicted position of the `neighbours` anchors around it, whatever their scores.
    """
    scores = teacher.logits.sigmoid()
    crop, proposal = torch.nonzero(scores >= THRESHOLD, as_tuple=True)
    points = teacher.points[crop, proposal]
    if neighbours:
        points = teacher.points[crop[:, None], teacher.window(points, math.isqrt(neighbours))].mean(dim=1)
    return Heads(points, crop), (scores[crop, proposal] - THRESHOLD) / (1 - THRESHOLD)
