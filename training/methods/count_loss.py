"""A loss that keeps a density map's sums unbiased. It is in neither paper; the compact networks use it."""

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK_CELLS = 4
_FEW = 4  # people; in a crop of more, a miscount of one matters less


def count_loss(density: Tensor, target: Tensor, cell_weight: float, total_weight: float) -> Tensor:
    """Poisson deviance per cell, of overlapping 32-pixel blocks and of the cells themselves.

    The deviance alone leaves a haze over empty ground, which adds up to people. The totals' term clears it.
    """
    blocks = (
        functional.avg_pool2d(cells[:, None], _BLOCK_CELLS, _BLOCK_CELLS // 2, divisor_override=1)
        for cells in (density, target)
    )
    deviance = _deviance(*blocks) / _BLOCK_CELLS**2 + cell_weight * _deviance(density, target)
    miscount = (density - target).mean((1, 2)).abs() / (1 + target.sum((1, 2)) / _FEW).sqrt()
    return deviance + total_weight * miscount.mean()


def _deviance(predicted: Tensor, true: Tensor) -> Tensor:
    return (predicted - true + torch.xlogy(true, true) - true * (predicted + 1e-6).log()).mean()
