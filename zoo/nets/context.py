"""A second look at the picture, at half size, through an ImageNet network that training leaves alone.

A trunk trained on crowds forgets what else the world holds, and sees too little of a nearby person.
"""

import math
from typing import Self

import torch
from torch import Tensor, nn

from crowdzoo.nets.backbones import build_backbone
from crowdzoo.nets.layers import Residual, doubled, starting_at_zero

PRESENCE_CELLS = 4
"""The side of a presence cell, in the head's cells."""
PRESENCE_REACH = 12
"""How far past its own edge a presence cell answers for, likewise."""
PRESENCE_WINDOW = PRESENCE_CELLS + 2 * PRESENCE_REACH

_WIDTH = 128
# The rest were set on validation images.
_DOUBT = -2.0  # the presence logit at which heads count half
_STEEPNESS = 2.0
_DOUBT_OF_MANY = 3.0
# Heads within reach, over which that extra doubt comes, and over which it goes: few textures yield so many.
_MANY, _PACKED = (2.0, 20.0), (60.0, 150.0)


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
        mixed = self.mix(_add_doubled(self.own(coarse) + self.middle(middle), self.deep(deep)))
        presence = nn.functional.interpolate(self.presence(middle, deep), scale_factor=float(PRESENCE_CELLS))
        rows, columns = coarse.shape[2:]
        return self.refine(_add_doubled(coarse, mixed)), presence[..., : 2 * rows, : 2 * columns]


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
        return self.output(_add_doubled(self.middle(middle), self.deep(deep)))


def credence(presence: Tensor, density: Tensor) -> Tensor:
    """Prediction multiplies scores and counts by this. Training does not, or the trunk would adapt.

    A texture can pass for dozens of heads, so that many need surer presence than a few, or a packed crowd.
    """
    planes = torch.stack([density, presence, torch.ones_like(presence)], dim=1)
    planes = nn.functional.pad(planes, (PRESENCE_REACH, PRESENCE_REACH + PRESENCE_CELLS) * 2)
    heads, logits, area = nn.functional.avg_pool2d(planes, PRESENCE_WINDOW, PRESENCE_CELLS).split(1, dim=1)
    heads = heads * PRESENCE_WINDOW**2
    around = logits / area - _DOUBT_OF_MANY * (_ramp(heads, *_MANY) - _ramp(heads, *_PACKED))
    around = nn.functional.interpolate(around, scale_factor=float(PRESENCE_CELLS))
    least = torch.minimum(presence, around[:, 0, : presence.shape[1], : presence.shape[2]])
    return torch.sigmoid(_STEEPNESS * (least - _DOUBT))


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    """From 0 to 1, evenly in the logarithm."""
    return (values.clamp(start, end) / start).log() / math.log(end / start)


def _add_doubled(fine: Tensor, coarse: Tensor) -> Tensor:
    return fine + doubled(coarse)[..., : fine.shape[2], : fine.shape[3]]
