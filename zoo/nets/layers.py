"""Layers that the compact networks of both families share."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn


class CompactNeck(nn.Module):
    """Adds a backbone's maps at strides 8 and 16, and runs one narrow tower of 3 x 3 layers over the sum."""

    def __init__(self, channels: list[int], width: int, tower: Sequence[int], blocks: int = 0) -> None:
        super().__init__()
        widths = (width, *tower)
        self.fine, self.coarse = (nn.Sequential(*normed(inputs, width, 1)) for inputs in channels)
        self.blocks = nn.Sequential(*(Residual(width) for _ in range(blocks)))
        self.tower = tower_of(widths)
        self.outputs = widths[-1]

    def fuse(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.tower(self.blocks(self.fine(fine) + doubled(self.coarse(coarse))))


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(first, nn.ReLU(inplace=True), starting_at_zero(second))

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class NormedResidual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(*normed(width, width, 3), nn.ReLU(inplace=True), *normed(width, width, 3))
        nn.init.constant_(self.get_parameter("4.weight"), 0.2)

    def forward(self, input: Tensor) -> Tensor:
        return (input + super().forward(input)).relu()


def starting_at_zero(layer: nn.Conv2d) -> nn.Conv2d:
    """For a branch that is added to trained layers, so that they start undisturbed."""
    for tensor in layer.parameters():
        nn.init.zeros_(tensor)
    return layer


def normed(inputs: int, outputs: int, size: int, stride: int = 1) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def tower_of(widths: Sequence[int]) -> nn.Sequential:
    layers = [(*normed(inputs, outputs, 3), nn.ReLU(inplace=True)) for inputs, outputs in pairwise(widths)]
    return nn.Sequential(*(module for layer in layers for module in layer))


def doubled(features: Tensor) -> Tensor:
    return nn.functional.interpolate(features, scale_factor=2.0, mode="nearest")


def add_doubled(fine: Tensor, coarse: Tensor) -> Tensor:
    """Where `fine` has an odd side, `coarse` reaches past it."""
    return fine + doubled(coarse)[..., : fine.shape[2], : fine.shape[3]]
