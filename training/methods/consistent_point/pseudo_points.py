"""The teacher's proposals as targets: Position Aggregation and Instance-wise Uncertainty Calibration."""

import math

import torch
from torch import Tensor

from crowdzoo.models.config import ANCHORS_PER_CELL
from crowdzoo.nets.p2pnet import Proposals
from crowdzoo.training.sampling.crops import Heads

THRESHOLD = 0.5
_CELLS_PER_HEAD = 4  # a crop is seldom more packed than this with heads that the teacher is sure of


def pseudo_points(teacher: Proposals, neighbours: int, region: Tensor) -> tuple[Heads, Tensor]:
    """The heads that the teacher is sure of in these cells, and their calibrated weights.

    Each moves to the mean predicted position of the `neighbours` anchors around it, whatever their scores.
    A teacher with a count channel gives the same number for each crop, and the spare ones weigh 0.
    """
    scores = teacher.logits.sigmoid() * region.flatten(1).repeat_interleave(ANCHORS_PER_CELL, 1)
    if teacher.density is None:
        crop, proposal = torch.nonzero(scores >= THRESHOLD, as_tuple=True)
    else:
        best = scores.topk(math.prod(teacher.cells) // _CELLS_PER_HEAD).indices
        crop = torch.arange(len(best), device=best.device)[:, None].expand_as(best).flatten()
        proposal = best.flatten()
    points = teacher.points[crop, proposal]
    if neighbours:
        points = teacher.points[crop[:, None], teacher.window(points, math.isqrt(neighbours))].mean(dim=1)
    sizes = torch.zeros_like(points[:, 0])
    if teacher.log_sizes is not None:
        sizes = teacher.log_sizes.flatten(1)[crop, proposal // ANCHORS_PER_CELL].exp()
    return Heads(points, crop, sizes), ((scores[crop, proposal] - THRESHOLD) / (1 - THRESHOLD)).clamp(min=0)


def mirrored(heads: Heads, size: int) -> Heads:
    x, y = heads.points.unbind(1)
    return heads._replace(points=torch.stack([size - x, y], 1))
