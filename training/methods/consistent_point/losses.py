"""P2PNet's two losses, and one that Position Aggregation needs."""

import torch
from torch import Tensor
from torch.nn import functional

from crowdzoo.nets.p2pnet import Proposals
from crowdzoo.training.methods.consistent_point.matching import Matches
from crowdzoo.training.sampling.crops import Heads


def classification_loss(
    proposals: Proposals, matches: Matches, background: float | Tensor, head_weights: Tensor | None = None
) -> Tensor:
    """-(1/M) [ sum over matched of w ln c + background x sum over the rest of ln(1 - c) ]."""
    logits = proposals.logits.flatten()
    targets = torch.zeros_like(logits).index_fill_(0, matches.proposal, 1)
    weights = (torch.ones_like(proposals.logits) * background).flatten()
    weights[matches.proposal] = (
        targets[matches.proposal] if head_weights is None else head_weights[matches.head]
    )
    return functional.binary_cross_entropy_with_logits(logits, targets, weights)


def location_loss(proposals: Proposals, matches: Matches, heads: Heads) -> Tensor:
    """The mean squared distance, in pixels, from a head to its proposal."""
    errors = proposals.points.flatten(0, 1)[matches.proposal] - heads.points[matches.head]
    return errors.square().sum() / max(len(errors), 1)


def neighbour_loss(proposals: Proposals, matches: Matches, heads: Heads) -> Tensor:
    """The location loss of the unmatched among the four anchors around each head.

    Position Aggregation averages these anchors' points, and one-to-one matching alone never trains them.
    """
    around = proposals.window(heads.points, 2) + proposals.logits.shape[1] * heads.crop[:, None]
    free = torch.ones_like(proposals.logits).flatten().index_fill_(0, matches.proposal, 0)
    errors = (
        proposals.points.flatten(0, 1).index_select(0, around.flatten()).view(-1, 4, 2)
        - heads.points[:, None]
    )
    return (errors.square().sum(2) * free[around]).sum() / max(around.numel(), 1)
