"""Density maps and count classes, computed for each crop from its image's points."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from crowdzoo.models.config import STRIDE
from crowdzoo.training.labels.marks import Points
from crowdzoo.training.sampling.store import ImageStore, upload
from crowdzoo.training.sampling.window import Window

# UEPNet's (Wang et al., ICCV 2021), which TMTB uses for every dataset.
THRESHOLDS = (
    0.00016, 0.0048202635, 0.012098196, 0.021649221, 0.03357842, 0.04810527, 0.06570728, 0.086834565,
    0.11207923, 0.14223349, 0.17838052, 0.2216733, 0.27329165, 0.335561, 0.41080838, 0.50302696,
    0.61747617, 0.76219404, 0.95066917, 1.2056223, 1.5706152, 2.1385803, 3.2332199, 7.9148607,
)  # fmt: skip
_REACH = 4  # standard deviations
_NARROWEST = 0.1  # pixels; points that share a place would otherwise have no width


def count_classes(density: Tensor) -> Tensor:
    """How many thresholds each cell strictly exceeds. Class 0 is background."""
    return torch.bucketize(density, upload(np.array(THRESHOLDS, np.float32), density.device))


def adaptive_sigmas(points: Points, height: int, width: int) -> np.ndarray:
    """0.3 times the mean distance to a head's three nearest neighbours, or to as many as it has."""
    if len(points) < 2:
        return np.full(len(points), (height + width) / 8)
    neighbours = list(range(2, min(len(points), 4) + 1))
    return 0.3 * KDTree(points).query(points, k=neighbours)[0].mean(axis=1)


class DensityTargets:
    """Each head is a unit Gaussian, integrated over the cells. Heads just outside a crop add their share."""

    def __init__(self, sigmas: tuple[float, float]) -> None:
        self._limits = max(sigmas[0], _NARROWEST), sigmas[1]
        self._sigmas: dict[int, np.ndarray] = {}

    def __call__(
        self, store: ImageStore, windows: Sequence[Window], size: int, device: torch.device
    ) -> Tensor:
        heads = [self._heads_near(store, window, size) for window in windows]
        table = np.zeros((len(heads), max(1, *map(len, heads)), 3), np.float32)
        table[:] = (-size, -size, 1)  # rows that a crop does not need lie far outside it
        for rows, own in zip(table, heads, strict=True):
            rows[: len(own)] = own
        x, y, sigma = upload(table, device)[..., None].unbind(2)
        edges = torch.arange(0, size + 1, STRIDE, device=device)
        across, down = (_shares((edges - centre) / sigma) for centre in (x, y))
        return down.mT @ across

    def _heads_near(self, store: ImageStore, window: Window, size: int) -> np.ndarray:
        points = store.labels[window.image].points
        if window.image not in self._sigmas:
            sigmas = adaptive_sigmas(points, *store.images[window.image].shape[:2])
            self._sigmas[window.image] = sigmas.clip(*self._limits)
        points = window.place(store, size)
        sigmas = np.resize(self._sigmas[window.image], len(points)) * window.zoom(size)
        near = np.abs(points - size / 2).max(axis=1) < size / 2 + _REACH * sigmas
        return np.column_stack([points[near], sigmas[near]])


def _shares(edges: Tensor) -> Tensor:
    """Of a standard normal distribution cut at `_REACH`, between consecutive edges."""
    return (edges.clamp(-_REACH, _REACH) / math.sqrt(2)).erf().diff() / (2 * math.erf(_REACH / math.sqrt(2)))
