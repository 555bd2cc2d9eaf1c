"""Pair the heads of two frames, in time near linear in their number. A place is x + iy."""

import math

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.complex128]

_STEPS = 1000  # of a gain: whole numbers, since the solver can circle on rounding errors
_VOTERS, _SHIFTS = 16, 20
_MOST_POLLS = 64
_TOLERANCE = 0.15  # of the gap between heads
_MAJORITY = 0.45


def nearest(places: Places, to: Places, count: int) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The distances and numbers of those nearest to each of `to`, along a new last axis."""
    from scipy.spatial import KDTree

    tree = KDTree(np.stack([places.real, places.imag], -1), balanced_tree=False)
    return tree.query(np.stack([to.real, to.imag], -1), range(1, min(count, len(places)) + 1))


def assign(
    candidates: NDArray[np.intp], gains: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows, and a candidate of each, with the largest total gain. No candidate is taken twice."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    rows, columns = np.nonzero(gains > 0)
    each, unmatched = np.arange(len(gains)), candidates.max() + 1  # every row has a way out of its own
    weights = np.concatenate([np.ceil(_STEPS * gains[rows, columns]) + 1, np.ones(len(each))])
    edges = np.concatenate([rows, each]), np.concatenate([candidates[rows, columns], unmatched + each])
    rows, taken = min_weight_full_bipartite_matching(csr_array((weights, edges)), maximize=True)
    return rows[taken < unmatched], taken[taken < unmatched]


def shared_shifts(
    before: Places, asked: NDArray[np.bool_], after: Places, gaps: NDArray[np.float64]
) -> Places:
    """For the `asked` of `before`, the shift that takes the heads around it onto heads, or else NaN.

    In a packed crowd the nearest head is often a neighbour, but the crowd's pattern moves as one.
    """
    wanted, unknown = before[asked], np.full(asked.sum(), np.nan, complex)
    if not len(wanted) or min(len(before), len(after)) < _VOTERS // 2:
        return unknown
    polls = wanted[:: math.ceil(len(wanted) / _MOST_POLLS)]
    voters = before[nearest(before, polls, _VOTERS)[1]]
    shifts = after[nearest(after, polls, _SHIFTS)[1]] - polls[:, None]
    misses, landed = nearest(after, voters[:, None, 1:] + shifts[:, :, None], 1)
    votes = np.exp(-((misses / (_TOLERANCE * gaps[landed])) ** 2) / 2).mean(axis=(2, 3))
    if not (is_clear := votes.max(axis=1) >= _MAJORITY).any():
        return unknown
    winners = shifts[np.arange(len(polls)), votes.argmax(axis=1)][is_clear]
    distances, poll = (found[:, 0] for found in nearest(polls[is_clear], wanted, 1))
    reach = 2 * np.abs(voters[:, -1] - polls)[is_clear]
    return np.where(distances <= reach[poll], winners[poll], unknown)
