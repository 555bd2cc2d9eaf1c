"""P2PNet's one-to-one matching of heads to proposals, at a cost of weight x distance - score."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial.distance import cdist
from torch import Tensor

from crowdzoo.nets.p2pnet import Proposals
from crowdzoo.training.data.crops import Heads, upload

_CANDIDATES = 16
_HEADS_PER_SOLVE = 150  # the solver's time grows with heads x proposals, and each call has a price
_COST_STEPS = 1e5  # it can cycle for ever on near-equal fractions, so it gets whole numbers


class Matches(NamedTuple):
    head: Tensor
    proposal: Tensor
    """Index into the whole batch's proposals."""


def match(proposals: Proposals, heads: Heads, distance_weight: float, window: int) -> Matches:
    """Each head chooses among the `window` x `window` anchors around it. 0 solves the dense problem.

    Only each head's cheapest candidates go to the solver, with an escape that costs as much as the
    next one. If no head escapes, no dearer candidate could have helped, so the result is the optimum
    over the windows. A crop in which one does is solved densely.
    """
    with torch.no_grad():
        scores, points = proposals.logits.sigmoid().nan_to_num(), proposals.points.nan_to_num(0, 0, 0)
        if window and len(heads.crop):
            crop, chosen = _match_sparsely(proposals, scores, points, heads, distance_weight, window)
        else:
            crop, chosen = heads.crop.cpu().numpy(), np.full(len(heads.crop), -1)
        for number in np.unique(crop[chosen < 0]).tolist():
            first, end = np.searchsorted(crop, [number, number + 1])
            distances = cdist(heads.points[first:end].cpu().numpy(), points[number].cpu().numpy())
            rows, columns = linear_sum_assignment(distance_weight * distances - scores[number].cpu().numpy())
            chosen[first:end] = -1
            chosen[first + rows] = number * scores.shape[1] + columns
    matched = np.flatnonzero(chosen >= 0)
    return Matches(upload(matched, scores.device), upload(chosen[matched], scores.device))


def _match_sparsely(
    proposals: Proposals, scores: Tensor, points: Tensor, heads: Heads, distance_weight: float, window: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    nearby = proposals.window(heads.points, window) + scores.shape[1] * heads.crop[:, None]
    across, down = (points[..., axis].take(nearby) - heads.points[:, axis, None] for axis in (0, 1))
    costs = distance_weight * torch.hypot(across, down) - scores.take(nearby)
    costs, order = costs.topk(min(_CANDIDATES, costs.shape[1]), largest=False)
    steps = ((costs + 2).clamp(max=1e6) * _COST_STEPS).round().long()  # positive: zero would mean "no link"
    # One copy for the whole batch, because each one waits for the device.
    table = torch.cat([heads.crop[:, None], steps, nearby.gather(1, order)], dim=1).cpu().numpy()
    crop, (whole_costs, candidates) = table[:, 0], np.hsplit(table[:, 1:], 2)
    cuts = np.unique(np.searchsorted(crop, crop[::_HEADS_PER_SOLVE]))
    parts = [_solve(whole_costs[a:b], candidates[a:b]) for a, b in pairwise([*cuts, len(crop)])]
    return crop, np.concatenate(parts)


def _solve(costs: NDArray[np.int64], candidates: NDArray[np.int64]) -> NDArray[np.int64]:
    """The proposal of each row, or a negative number where it took the escape."""
    rows, width = costs.shape
    costs, candidates = costs.astype(float), candidates.copy()
    costs[:, -1] += 1
    candidates[:, -1] = -1 - np.arange(rows)
    proposals, columns = np.unique(candidates, return_inverse=True)
    starts = np.arange(rows + 1, dtype=np.int32) * width
    graph = csr_array((costs.ravel(), columns.ravel().astype(np.int32), starts), shape=(rows, len(proposals)))
    return proposals[min_weight_full_bipartite_matching(graph)[1]]
