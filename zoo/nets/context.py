"""The default model's second look: a frozen ImageNet backbone that sees the picture at half size."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from crowdzoo.models.decoding import Presence
from crowdzoo.nets.backbones import build_backbone
from crowdzoo.nets.layers import Residual, add_doubled, starting_at_zero

_WIDTH = 128
_PRESENCE_STRIDE = 4.0  # in the head's cells


class Context(nn.Module):
    def __init__(self, backbone: str, channels: int, *, imagenet: bool) -> None:
        super().__init__()
        self.backbone, (middle, deep) = build_backbone(backbone, imagenet=imagenet, strides=(16, 32))
        self.backbone.requires_grad_(False).eval()
        # A few hundred training images are easily told apart by these features.
        self.dropout = nn.Dropout(0.2)
        self.deep = nn.Sequential(nn.Conv2d(deep, _WIDTH, 1), Residual(_WIDTH))
        self.middle = nn.Conv2d(middle, _WIDTH, 1)
        self.own = nn.Conv2d(channels, _WIDTH, 3, stride=2, padding=1)
        self.mix = nn.Sequential(
            nn.ReLU(inplace=True), Residual(_WIDTH), starting_at_zero(nn.Conv2d(_WIDTH, channels, 1))
        )
        self.refine = Residual(channels)
        self.presence = _Presence(middle, deep)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, normalised: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        """The trunk's map at stride 16 with the context added, and the presence logits at stride 8."""
        middle, deep = self.backbone(nn.functional.avg_pool2d(normalised, 2))
        deep = self.dropout(deep)
        mixed = self.mix(add_doubled(self.own(coarse) + self.middle(middle), self.deep(deep)))
        presence = nn.functional.interpolate(self.presence(middle, deep), scale_factor=_PRESENCE_STRIDE)
        rows, columns = coarse.shape[2:]
        return self.refine(add_doubled(coarse, mixed)), presence[..., : 2 * rows, : 2 * columns]


class _Presence(nn.Module):
    """Whether anybody is near. It reads the ImageNet features alone, so it errs apart from the trunk."""

    def __init__(self, middle: int, deep: int) -> None:
        super().__init__()
        self.middle, self.deep = (nn.Conv2d(inputs, 48, 1) for inputs in (middle, deep))
        self.output = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Conv2d(48, 16, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 1, 3, padding=1),
        )

    def forward(self, middle: Tensor, deep: Tensor) -> Tensor:
        return self.output(add_doubled(self.middle(middle), self.deep(deep)))


def credence(presence: Tensor, density: Tensor, rules: Presence) -> Tensor:
    """Prediction multiplies scores and counts by this."""
    window = rules.cells + 2 * rules.reach
    planes = torch.stack([density, presence, torch.ones_like(presence)], dim=1)
    planes = nn.functional.pad(planes, (rules.reach, rules.reach + rules.cells) * 2)
    heads, logits, area = nn.functional.avg_pool2d(planes, window, rules.cells).split(1, dim=1)
    heads = heads * window**2
    around = logits / area - rules.doubt_of_many * (_ramp(heads, *rules.many) - _ramp(heads, *rules.packed))
    around = nn.functional.interpolate(around, scale_factor=float(rules.cells))
    least = torch.minimum(presence, around[:, 0, : presence.shape[1], : presence.shape[2]])
    return torch.sigmoid(rules.steepness * (least - rules.doubt))


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    """From 0 to 1, evenly in the logarithm."""
    return (values.clamp(start, end) / start).log() / math.log(end / start)
