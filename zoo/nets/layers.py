"""Layers that the compact networks of both families share."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn


class CompactNeck(nn.Module):
    """Adds a backbone's maps at strides 8 and 16, and runs one narrow tower of 3 x 3 layers over the sum."""

    def __init__(self, channels: list[int], width: int, tower: Sequence[int]) -> None:
        super().__init__()
        widths = (width, *tower)
        self.fine, self.coarse = (nn.Sequential(*normed(inputs, width, 1)) for inputs in channels)
        layers = [
            (*normed(inputs, outputs, 3), nn.ReLU(inplace=True)) for inputs, outputs in pairwise(widths)
        ]
        self.tower = nn.Sequential(*(module for layer in layers for module in layer))
        self.outputs = widths[-1]

    def fuse(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.tower(self.fine(fine) + doubled(self.coarse(coarse)))


def normed(inputs: int, outputs: int, size: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs)


def doubled(features: Tensor) -> Tensor:
    return nn.functional.interpolate(features, scale_factor=2.0, mode="nearest")
