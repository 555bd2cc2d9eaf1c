"""TMTB's losses, as its released code computes them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from crowdzoo.nets.tmtb import Estimate

_DENSE_CELL = 1e-3
_SSIM_LEVELS = 3
_AGREEING_CLASSES = 3


def structure_loss(density: Tensor, target: Tensor) -> Tensor:
    """1 - SSIM where the target has people, averaged over the full, half and quarter size."""
    pair = torch.stack([density, target], 1) * (target > _DENSE_CELL)[:, None]
    levels = [_ssim(*functional.avg_pool2d(pair, 2**level).unbind(1)) for level in range(_SSIM_LEVELS)]
    return 1 - torch.stack(levels).mean()


def total_variation_loss(density: Tensor, target: Tensor) -> Tensor:
    """The distance between the two maps as distributions. It is not a smoothness penalty."""
    ours, theirs = (cells / (cells.sum((1, 2), keepdim=True) + 1e-6) for cells in (density, target))
    return (ours - theirs).abs().sum((1, 2)).mean()


def disagreement(student: Estimate, teacher: Estimate, weights: Tensor) -> Tensor:
    """The weighted mean over cells of the L1 distances between densities and between class probabilities."""
    classes = (student.logits.softmax(1) - teacher.logits.softmax(1)).abs().sum(1)
    return (weights * ((student.density - teacher.density).abs() + classes)).sum() / (weights.sum() + 1e-5)


def inconsistency_weights(weak_logits: Tensor, strong_logits: Tensor, time: float) -> Tensor:
    """Trust a cell less the further apart its classes in the two views are, and more so as `time` grows."""
    apart = (weak_logits.argmax(1) - strong_logits.argmax(1)).abs()
    total = sum(math.exp(-level * time) for level in range(_AGREEING_CLASSES))
    return (-time * apart).exp() / total * (apart < _AGREEING_CLASSES)


def ramp(share: float) -> float:
    return math.exp(-5 * (1 - min(share, 1)) ** 2)


def _ssim(a: Tensor, b: Tensor) -> Tensor:
    line = (torch.arange(-1, 2, device=a.device).square() / (-2 * 1.5**2)).softmax(0)
    planes = torch.stack([a, b, a * a, b * b, a * b], 1)
    window = line.outer(line).expand(5, 1, 3, 3)
    mean_a, mean_b, aa, bb, ab = functional.conv2d(planes, window, padding=1, groups=5).unbind(1)
    product, squares = mean_a * mean_b, mean_a.square() + mean_b.square()
    return (
        (2 * product + 1e-4) * (2 * (ab - product) + 9e-4) / ((squares + 1e-4) * (aa + bb - squares + 9e-4))
    ).mean()
