"""Points from a density map: as many as it sums to, each at the centre of one person's share of it."""

import numpy as np
from numpy.typing import NDArray

from crowdzoo.models.config import STRIDE
from crowdzoo.models.decoding import Placing


def points_from_density(
    density: NDArray[np.float32], count: int, rules: Placing = Placing()
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """(count, 2) x and y in the network's pixels, and their scores, surest first."""
    if count == 0:
        return np.empty((0, 2), np.float32), np.empty(0, np.float32)
    from scipy.spatial import KDTree

    rows, columns = np.nonzero(density > rules.faintest * min(1.0, float(density.max())))
    centres, masses = STRIDE * (np.column_stack([columns, rows]) + 0.5), density[rows, columns].astype(float)
    points = _first_guess(centres, masses, _hills(density, rows, columns), count)
    # Optimal transport of the cells' mass to points of equal weight, alternating with moving the points.
    nearest = KDTree(points).query(centres, k=list(range(1, min(rules.nearest, count) + 1)))[1].T.copy()
    owners, pull = nearest.ravel(), np.ones(count)
    for _ in range(rules.rounds):
        squared = sum((points[:, axis][nearest] - centres[:, axis]) ** 2 for axis in (0, 1))
        closeness = np.exp(np.maximum(squared / (-2 * rules.spread**2), -30))
        shares = closeness * pull[nearest]
        shares *= masses / (shares.sum(axis=0) + 0.01)
        held = np.bincount(owners, shares.ravel(), count) + 1e-30
        moved = [np.bincount(owners, (shares * centres[:, axis]).ravel(), count) for axis in (0, 1)]
        points = (np.column_stack(moved) + 1e-30 * points) / held[:, None]
        pull = (pull / held).clip(*rules.pull)
    scores = np.bincount(owners, (shares * closeness).ravel(), count) / rules.full_score
    order = np.argsort(-scores, kind="stable")
    return points[order].astype(np.float32), scores[order].clip(0, 1).astype(np.float32)


def _hills(
    density: NDArray[np.float32], rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> NDArray[np.intp]:
    """For each listed cell, the number of the peak that it reaches by always stepping uphill."""
    padded, width = np.pad(density, 1), density.shape[1] + 2
    own = (rows + 1) * width + columns + 1
    steps = np.array([0, -1, 1, -width, width, -width - 1, -width + 1, width - 1, width + 1])
    uphill = np.searchsorted(own, own + steps[padded.ravel()[own[:, None] + steps].argmax(axis=1)])
    while not np.array_equal(further := uphill[uphill], uphill):
        uphill = further
    return np.unique(uphill, return_inverse=True)[1]


def _first_guess(centres: np.ndarray, masses: np.ndarray, hills: NDArray[np.intp], count: int) -> np.ndarray:
    """Share the points among the hills by mass, then halve each hill's cells until every part has one."""
    totals = np.bincount(hills, masses)
    totals *= min(1, count / totals.sum())
    seats = np.floor(totals).astype(int)
    each, extra = divmod(count - seats.sum(), len(seats))
    seats[np.argsort(seats - totals, kind="stable")[:extra]] += 1
    seats += each
    seated = seats[hills] > 0
    centres, masses, parts = centres[seated], masses[seated], (np.cumsum(seats > 0) - 1)[hills[seated]]
    seats = seats[seats > 0]
    while seats.max() > 1:
        centres, masses, parts, seats = _halved(centres, masses, parts, seats)
    return _means(centres, masses, parts)


def _halved(
    centres: np.ndarray, masses: np.ndarray, parts: np.ndarray, seats: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Cut each part that has several points across its longer axis. The cell on the cut is shared."""
    axis = _means((centres - _means(centres, masses, parts)[parts]) ** 2, masses, parts).argmax(axis=1)
    along = np.eye(2)[axis[parts]]
    order = np.lexsort(((centres * along).sum(axis=1), parts))
    centres, masses, parts, along = centres[order], masses[order], parts[order], along[order]
    totals, first_seats = np.bincount(parts, masses), seats // 2
    cuts = np.cumsum(totals) - totals * (1 - first_seats / seats)
    before = ((cuts[parts] - np.cumsum(masses)) / masses + 1).clip(0, 1)[:, None] * (
        first_seats[parts, None] > 0
    )
    reach = STRIDE / 2 * along / np.sqrt(np.sqrt(seats.max()))
    centres = np.concatenate([centres - reach * (1 - before), centres + reach * before])
    masses = np.concatenate([masses * before[:, 0], masses * (1 - before[:, 0])])
    parts, seats = (
        np.concatenate([2 * parts, 2 * parts + 1]),
        np.column_stack([first_seats, seats - first_seats]).ravel(),
    )
    kept = masses > 0
    return centres[kept], masses[kept], (np.cumsum(seats > 0) - 1)[parts[kept]], seats[seats > 0]


def _means(values: np.ndarray, masses: np.ndarray, parts: np.ndarray) -> np.ndarray:
    sums = [np.bincount(parts, masses * values[:, axis]) for axis in (0, 1)]
    return np.column_stack(sums) / np.bincount(parts, masses)[:, None]
