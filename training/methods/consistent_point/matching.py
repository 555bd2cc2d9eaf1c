"""P2PNet's one-to-one matching of heads to proposals, at a cost of weight x distance - score."""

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
from crowdzoo.training.sampling.crops import Heads
from crowdzoo.training.sampling.store import upload

_CANDIDATES = (12, 32, 144)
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
    over the windows. A crop in which one does is tried with more candidates, and in the end densely.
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
    nearby = (proposals.window(heads.points, window) + scores.shape[1] * heads.crop[:, None]).int()
    across, down = (_taken(points[..., axis], nearby).sub_(heads.points[:, axis, None]) for axis in (0, 1))
    costs = across.square_().addcmul_(down, down).sqrt_().mul_(distance_weight).sub_(_taken(scores, nearby))
    if costs.shape[1] > _CANDIDATES[-1]:
        costs, order = costs.topk(_CANDIDATES[-1], largest=False, sorted=False)
        nearby = nearby.gather(1, order)
    steps = costs.add_(2).clamp_(max=2e4).mul_(_COST_STEPS).int()  # positive: zero would mean "no link"
    # One copy for the whole batch, because each one waits for the device.
    table = torch.cat([heads.crop[:, None].int(), steps, nearby], dim=1).cpu().numpy()
    crop, (whole_costs, candidates) = table[:, 0].astype(np.int64), np.hsplit(table[:, 1:], 2)
    ranked = np.sort(whole_costs.astype(np.int64) << 32 | candidates, axis=1)
    chosen = np.full(len(crop), -1)
    for width in _CANDIDATES:
        (rows,) = np.nonzero(np.isin(crop, crop[chosen < 0]))
        cuts = np.unique(np.searchsorted(crop[rows], crop[rows[::_HEADS_PER_SOLVE]]))
        for part in np.split(rows, cuts)[1:]:
            chosen[part] = _solve(*np.divmod(ranked[part, :width], 2**32))
    return crop, chosen


def _taken(values: Tensor, indices: Tensor) -> Tensor:
    return values.flatten().index_select(0, indices.flatten()).view(indices.shape)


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
