"""Counting and localization errors, by the NWPU-Crowd protocol at fixed radii."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

RADII = (4, 8)


@dataclass(frozen=True)
class ImageScore:
    source: str
    group: str
    true_count: int
    count: int
    matched: dict[int, int]
    """By radius."""
    range: tuple[int, int] | None = None


def count_matches(predicted: ArrayLike, true: ArrayLike, radius: float) -> int:
    """The most one-to-one pairs that can be made of points at most `radius` apart."""
    ours, theirs = KDTree(np.reshape(predicted, (-1, 2))), KDTree(np.reshape(true, (-1, 2)))
    links = ours.sparse_distance_matrix(theirs, radius, output_type="ndarray")
    graph = csr_array((np.ones(len(links), bool), (links["i"], links["j"])), shape=(ours.n, theirs.n))
    return int((maximum_bipartite_matching(graph) >= 0).sum())


def summarise(scores: Sequence[ImageScore]) -> dict[str, Any]:
    """Matches are summed over the images before any ratio. A ratio of nothing to nothing is None."""
    errors = np.array([score.count - score.true_count for score in scores], float)
    predicted, true = sum(score.count for score in scores), sum(score.true_count for score in scores)
    summary: dict[str, Any] = {
        "images": len(scores),
        "mae": round(float(np.abs(errors).mean()), 3),
        "rmse": round(float(np.sqrt(np.square(errors).mean())), 3),
        "bias": round(float(errors.mean()), 3),
    }
    for radius in RADII:
        matched = sum(score.matched[radius] for score in scores)
        for name, total in (("precision", predicted), ("recall", true), ("f1", (predicted + true) / 2)):
            summary[f"{name}_{radius}"] = round(100 * matched / total, 2) if total else None
    ranges = [(score, *score.range) for score in scores if score.range]
    held = [low <= score.true_count <= high for score, low, high in ranges]
    widths = [(high - low) / score.count for score, low, high in ranges if score.count]
    summary["coverage"] = round(100 * float(np.mean(held)), 1) if held else None
    summary["width"] = round(100 * float(np.median(widths)), 1) if widths else None
    return summary
