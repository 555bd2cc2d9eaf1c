"""A loss that keeps a density map's sums unbiased. It is in neither paper; the compact networks use it."""

import torch
from torch import Tensor
from torch.nn import functional

from crowdzoo.models.config import STRIDE
from crowdzoo.training.sampling.crops import Heads

_BLOCK_CELLS = 4
_REGION_CELLS = 10
_FEW = 4  # people; in a crop of more, a miscount of one matters less


def count_loss(density: Tensor, target: Tensor, cell_weight: float, total_weight: float) -> Tensor:
    """Poisson deviance per cell, of overlapping 32-pixel blocks and of the cells themselves.

    The deviance alone leaves a haze over empty ground, which adds up to people. The totals' term clears it.
    """
    blocks = _deviance(_blocks(density), _blocks(target)).mean()
    deviance = blocks / _BLOCK_CELLS**2 + cell_weight * _deviance(density, target).mean()
    miscount = (density - target).mean((1, 2)).abs() / (1 + target.sum((1, 2)) / _FEW).sqrt()
    return deviance + total_weight * miscount.mean()


def crop_count_losses(density: Tensor, target: Tensor, total_weight: float) -> Tensor:
    """For each crop: the same two deviances, and the miscounts of 80-pixel regions and of the whole."""
    misses = density - target
    regions = functional.avg_pool2d(misses[:, None], _REGION_CELLS, ceil_mode=True, divisor_override=1)
    maps = (_deviance(density, target), _deviance(_blocks(density), _blocks(target)), regions.abs())
    return sum((cells.flatten(1).sum(1) for cells in maps), total_weight * misses.sum((1, 2)).abs())


def heads_per_cell(heads: Heads, like: Tensor) -> Tensor:
    """Each head shared among the four nearest cells, so that a one-pixel shift changes little."""
    _, rows, columns = like.shape
    position = heads.points / STRIDE - 0.5
    x, y = position[:, 0].clamp(0, columns - 1), position[:, 1].clamp(0, rows - 1)
    cells = torch.zeros(like.numel(), device=like.device)
    for column, across in ((x.floor(), 1 - x.frac()), (x.ceil(), x.frac())):
        for row, down in ((y.floor(), 1 - y.frac()), (y.ceil(), y.frac())):
            cells.index_add_(0, (heads.crop * rows + row.long()) * columns + column.long(), across * down)
    return cells.view(like.shape)


def _blocks(cells: Tensor) -> Tensor:
    return functional.avg_pool2d(cells[:, None], _BLOCK_CELLS, _BLOCK_CELLS // 2, divisor_override=1)


def _deviance(predicted: Tensor, true: Tensor) -> Tensor:
    return predicted - true + torch.xlogy(true, true) - true * (predicted + 1e-6).log()
