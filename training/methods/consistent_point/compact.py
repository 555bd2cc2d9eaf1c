"""Matching and losses for a network with a count channel. No shape depends on a value, so a GPU never waits.

Each crop weighs by how few people it holds: one miss matters more among three than among three hundred.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from crowdzoo.models.config import ANCHORS_PER_CELL
from crowdzoo.nets.p2pnet import Proposals
from crowdzoo.training.methods.count_loss import crop_count_losses
from crowdzoo.training.sampling.crops import Heads

_WINDOW = 8  # anchors a side that a head chooses among
_ROUNDS = 6
_DISTANCE_COST = 0.06  # per pixel, against a score from 0 to 1
_PRECISE_HEAD = 24  # pixels; a larger head's distances count in proportion to its size
_FEW = 8  # people
_NEAR_CELLS = 4
_BACKGROUND_WEIGHT, _NEIGHBOUR_WEIGHT = 0.5, 0.1


class Targets(NamedTuple):
    heads: Heads
    weights: Tensor
    """Of each head. One of 0 is left out."""
    density: Tensor
    counted: Tensor
    """The cells, from 0 to 1, in which `density` holds."""
    background: Tensor
    """Likewise, those in which a proposal with no head is wrong."""


def match_greedily(proposals: Proposals, heads: Heads, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Each head's proposal in the whole batch, and whether it got one.

    In each round a head asks for its cheapest free proposal, and the cheapest asker gets it.
    """
    total, points = proposals.logits.numel(), proposals.points.detach().flatten(0, 1)
    near = _around(proposals, heads, _WINDOW)
    distances = (points[near] - heads.points[:, None]).norm(dim=2) / _looseness(heads)[:, None]
    costs = _DISTANCE_COST * distances - proposals.logits.detach().flatten()[near].sigmoid()
    # Whole numbers that end in the head's own, so that no two bids are equal.
    numbers = torch.arange(len(near), device=near.device)
    bids = (costs.nan_to_num().clamp(-1, 100) * 4096).long() * len(near) + numbers[:, None]
    never, spare = torch.iinfo(torch.long).max, total + numbers
    taken, chosen = torch.zeros(total + len(near), dtype=torch.bool, device=near.device), spare
    for _ in range(_ROUNDS):
        bid, place = bids.masked_fill(taken[near], never).min(1)
        asking = wanted & (chosen >= total) & (bid < never)
        wish = torch.where(asking, near.gather(1, place[:, None])[:, 0], spare)
        lowest = torch.full_like(taken, never, dtype=torch.long).scatter_reduce_(0, wish, bid, "amin")
        chosen = torch.where(asking & (lowest[wish] == bid), wish, chosen)
        taken.index_fill_(0, chosen, True)
    return chosen.clamp(max=total - 1), chosen < total


def compact_losses(proposals: Proposals, targets: Targets, total_weight: float) -> dict[str, Tensor]:
    """Each is a sum over the crops."""
    assert proposals.density is not None
    heads, logits, points = targets.heads, proposals.logits.flatten(), proposals.points.flatten(0, 1)
    share = crop_shares(targets.density * targets.counted)
    chosen, matched = match_greedily(proposals, heads, targets.weights > 0)
    weights = targets.weights * matched * share[heads.crop]
    free = 1 - torch.zeros_like(logits).index_add_(0, chosen, matched.float())
    wrong = (functional.softplus(logits) * free).view(*targets.background.shape, ANCHORS_PER_CELL).sum(3)
    background = (wrong * targets.background).sum((1, 2)) @ share

    def off_by(indices: Tensor) -> Tensor:
        found = points.index_select(0, indices.flatten()).view(*indices.shape, 2)
        errors = (found - heads.points[:, None]) / (_PRECISE_HEAD / 4 * _looseness(heads))[:, None, None]
        return functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.25, reduction="none").sum(2)

    # Position Aggregation averages the four anchors around a head, and matching alone trains one.
    around = _around(proposals, heads, 2)
    offsets = off_by(chosen[:, None])[:, 0] + _NEIGHBOUR_WEIGHT * (off_by(around) * free[around]).sum(1)
    counts = crop_count_losses(
        proposals.density * targets.counted, targets.density * targets.counted, total_weight
    )
    losses = {
        "classification": functional.softplus(-logits.index_select(0, chosen)) @ weights
        + _BACKGROUND_WEIGHT * background,
        "offset": offsets @ weights,
        "count": counts @ share,
    }
    if proposals.log_sizes is not None:
        found = proposals.log_sizes.flatten().index_select(0, chosen // ANCHORS_PER_CELL)
        losses["size"] = ((found - heads.sizes.clamp(min=2).log()).abs() * (heads.sizes > 0)) @ weights
    return losses


def presence_loss(logits: Tensor, targets: Targets) -> Tensor:
    """Of whether a head is near each cell. Every cell has a say, so it is learned quickly."""
    near = functional.max_pool2d((targets.density > 0).float(), 2 * _NEAR_CELLS + 1, 1, _NEAR_CELLS)
    return functional.binary_cross_entropy_with_logits(logits, near, near.maximum(targets.counted))


def crop_shares(density: Tensor) -> Tensor:
    return (density.sum((1, 2)) + _FEW).rsqrt() / _FEW


def _around(proposals: Proposals, heads: Heads, side: int) -> Tensor:
    return proposals.window(heads.points, side) + proposals.logits.shape[1] * heads.crop[:, None]


def _looseness(heads: Heads) -> Tensor:
    return (heads.sizes / _PRECISE_HEAD).clamp(min=1)
