"""What the exporter, the backends and the training loop ask of a network."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from crowdzoo.models.config import ALIGNMENT, STRIDE, Layout, ModelConfig
from crowdzoo.models.decoding import Haze


class CountingNetwork(nn.Module):
    """`forward` may run in reduced precision. `decode` makes coordinates and sums, always in float32."""

    family: str
    settings_type: type
    """A dataclass. A subclass is made from an instance of it, and from `imagenet`."""
    settings: Any
    alignment = ALIGNMENT
    """Images are padded to a multiple of this."""
    backbone: nn.Module
    outputs: dict[str, Layout]
    mean: Tensor
    inverse_std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("inverse_std", 1 / (255 * torch.tensor(std).view(1, 3, 1, 1)), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """RGB from 0 to 255, (batch, height, width, 3), to a map of (batch, channels, rows, columns)."""
        return self.head_map(self.normalise(images))

    def normalise(self, images: Tensor) -> Tensor:
        below, right = (
            (side + self.alignment - 1) // self.alignment * self.alignment - side
            for side in images.shape[1:3]
        )
        if torch.compiler.is_exporting():
            normalised = (images.float().permute(0, 3, 1, 2) - self.mean) * self.inverse_std
            return nn.functional.pad(normalised, (0, right, 0, below))
        # By whole rows: a processor is five times slower over an innermost axis of three.
        mean, inverse_std = (part.flatten().repeat(images.shape[2]) for part in (self.mean, self.inverse_std))
        normalised = (images.flatten(2) - mean).mul_(inverse_std).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
        return nn.functional.pad(normalised, (0, right, 0, below)) if right or below else normalised

    def head_map(self, normalised: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, head: Tensor, height: int, width: int) -> dict[str, Tensor]:
        """The exported graph's outputs, for images of this size before padding."""
        raise NotImplementedError

    def architecture(self) -> dict[str, Any]:
        """What `build_network` needs to make this network again."""
        return asdict(self.settings)

    def config(self, name: str, **settings: Any) -> ModelConfig:
        return ModelConfig(name, self.architecture(), self.outputs, **settings)

    def channels_last(self) -> Self:
        return self.to(memory_format=torch.channels_last)


def without_haze(density: Tensor, haze: Haze) -> Tensor:
    """Faint guesses all over an empty picture would add up to people."""
    if not haze.whole:
        return density
    around = nn.functional.avg_pool2d(density[:, None], haze.cells, 1, haze.cells // 2)[:, 0] * haze.cells**2
    return density * ((around - haze.none) / (haze.whole - haze.none)).clamp(0, 1)


def unpadded(cells: Tensor, height: int, width: int) -> Tensor:
    """The cells that hold some of an image of this size."""
    return cells[..., : (height + STRIDE - 1) // STRIDE, : (width + STRIDE - 1) // STRIDE]
