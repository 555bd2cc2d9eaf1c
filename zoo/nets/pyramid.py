"""The fast models' neck: down to stride 32, which tells heads from objects, and back up to stride 8.

It has only plain convolutions, and a ReLU after every sum, because those run best in int8.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from crowdzoo.nets.layers import NormedResidual, doubled, normed


@dataclass(frozen=True)
class PyramidSettings:
    widths: tuple[int, int, int] = (64, 128, 192)
    """At strides 8, 16 and 32."""
    blocks: tuple[int, int, int] = (1, 1, 2)
    """Residual blocks at those strides, on the way up."""
    own_descent: bool = False
    """Leave the backbone at stride 8. Its later layers know ImageNet, but are slow for their arithmetic."""

    def __post_init__(self) -> None:
        if not all(0 < width <= 2048 for width in self.widths) or not all(0 <= n <= 32 for n in self.blocks):
            raise ValueError("widths must be from 1 to 2048, and blocks from 0 to 32")

    @property
    def backbone_strides(self) -> tuple[int, ...]:
        return (8,) if self.own_descent else (8, 16, 32)


class Pyramid(nn.Module):
    alignment = 64  # 32 would do, but runtimes build kernels for each size that they meet

    def __init__(self, channels: list[int], settings: PyramidSettings) -> None:
        super().__init__()
        fine, middle, deep = settings.widths
        self.widths, self.descent = (fine, middle), nn.ModuleList()
        if settings.own_descent:
            self.descent.append(nn.Sequential(*_halving(channels[0], middle), NormedResidual(middle)))
            self.descent.append(nn.Sequential(*_halving(middle, deep)))
            channels = [channels[0], middle, deep]
        self.fine_side, self.middle_side = _mixing(channels[0], fine), _mixing(channels[1], middle)
        self.deep_side = (
            nn.Identity() if channels[2] == deep else _mixing(channels[2], deep).append(nn.ReLU())
        )
        self.fine, self.middle, self.deep = (
            nn.Sequential(*(NormedResidual(width) for _ in range(blocks)))
            for width, blocks in zip(settings.widths, settings.blocks, strict=True)
        )
        self.from_deep, self.from_middle = _mixing(deep, middle), _mixing(middle, fine)

    def forward(self, normalised: Tensor, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The features at strides 8 and 16."""
        for stage in self.descent:
            maps = [*maps, stage(maps[-1])]
        deep = self.deep(self.deep_side(maps[2]))
        middle = self.middle((self.middle_side(maps[1]) + doubled(self.from_deep(deep))).relu())
        return self.fine((self.fine_side(maps[0]) + doubled(self.from_middle(middle))).relu()), middle


def _halving(inputs: int, outputs: int) -> tuple[nn.Module, ...]:
    return *normed(inputs, outputs, 3, stride=2), nn.ReLU(inplace=True)


def _mixing(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*normed(inputs, outputs, 1))
