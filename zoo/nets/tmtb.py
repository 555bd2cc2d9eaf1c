"""TMTB's network (Yang et al., CVPR 2025): a density and a count class for every 8-pixel cell."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from crowdzoo.models.decoding import Haze, Presence
from crowdzoo.nets import vmamba
from crowdzoo.nets.backbones import build_backbone, pretrained_record
from crowdzoo.nets.base import CountingNetwork, unpadded, without_haze
from crowdzoo.nets.checkpoints import load_vmamba_imagenet
from crowdzoo.nets.context import Context, credence
from crowdzoo.nets.layers import CompactNeck, doubled, normed, starting_at_zero

CLASSES = 25


@dataclass(frozen=True)
class TMTBSettings:
    family: Literal["tmtb"] = "tmtb"
    backbone: str = "vmamba_base_s2l15"
    """A VMamba variant, which takes the published heads, or a timm network, which takes the compact ones."""
    width: int = 64
    tower: tuple[int, ...] = ()
    scan_width: int = 96
    scan_blocks: int = 2
    blocks: int = 0
    """These five size the compact heads."""
    context: bool = False
    """For those too: a second, frozen backbone sees the picture at half size."""
    presence: Presence = field(default_factory=Presence)
    class_output: bool = False
    """The exported graph also gives `class_probabilities`."""
    haze: Haze = field(default_factory=Haze)
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.context and self.backbone in vmamba.VARIANTS:
            raise ValueError("a context needs a timm backbone")


class Estimate(NamedTuple):
    density: Tensor  # (batch, rows, columns)
    logits: Tensor  # (batch, CLASSES, rows, columns)


class TMTB(CountingNetwork):
    family, settings_type = "tmtb", TMTBSettings
    settings: TMTBSettings
    alignment = 32

    def __init__(self, settings: TMTBSettings, *, imagenet: bool = False) -> None:
        variant = vmamba.VARIANTS.get(settings.backbone)
        record = None if variant else pretrained_record(settings.backbone)
        mean, std = (record.mean, record.std) if record else (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        settings = replace(settings, mean=settings.mean or mean, std=settings.std or std)
        super().__init__(settings.mean, settings.std)
        self.settings = settings
        self.head: PublishedHeads | CompactHeads
        if variant:
            self.backbone = trunk = vmamba.VMamba(variant)
            if imagenet:
                load_vmamba_imagenet(trunk, variant.imagenet_file)
            self.head = PublishedHeads(trunk.channels)
        else:
            self.backbone, channels = build_backbone(settings.backbone, imagenet=imagenet)
            self.head = CompactHeads(channels, settings)
        self.context = (
            Context(settings.backbone, channels[1], imagenet=imagenet) if settings.context else None
        )
        self.outputs = {"density": "cells", "count": "total"}
        if settings.class_output:
            self.outputs["class_probabilities"] = "cells"

    def head_map(self, normalised: Tensor) -> Tensor:
        """The density before its activation, any class logits that are exported, and any presence logits."""
        features, presence = self._features(normalised)
        classes = [self.head.classes(features)] if self.settings.class_output else []
        planes = [self.head.density(features), *classes, *presence]
        return torch.cat(planes, 1) if planes[1:] else planes[0]

    def _features(self, normalised: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = self.backbone(normalised)
        if not self.context:
            return self.head(maps), []
        coarse, presence = self.context(normalised, maps[1])
        return self.head([maps[0], coarse]), [presence]

    def estimate(self, images: Tensor) -> Estimate:
        features, _ = self._features(self.normalise(images))
        density, logits = self.head.density(features), self.head.classes(features)
        return Estimate(self.head.activation(density[:, 0].float()), logits.float())

    def decode(self, head: Tensor, height: int, width: int) -> dict[str, Tensor]:
        head = unpadded(head, height, width)
        density = self.head.activation(head[:, 0])
        if self.context:
            density = density * credence(head[:, -1], density, self.settings.presence)
        density = without_haze(density, self.settings.haze)
        outputs = {"density": density, "count": density.sum(2).sum(1).round()}
        return (
            outputs | {"class_probabilities": head[:, 1 : 1 + CLASSES].softmax(1)}
            if self.settings.class_output
            else outputs
        )


class PublishedHeads(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.density = nn.Sequential(
            _upsampling(2),
            *normed(channels, 64, 3),
            nn.ReLU(inplace=True),
            *normed(64, 32, 3),
            nn.ReLU(inplace=True),
            _upsampling(2),
            *normed(32, 16, 3),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 1, 1, bias=False),
        )
        self.activation = nn.ReLU()
        # The authors upsample first. A 1 x 1 convolution commutes with that, and is 16 times cheaper here.
        self.classes = nn.Sequential(
            nn.Conv2d(channels, 512, 1), _upsampling(4), nn.ReLU(inplace=True), nn.Conv2d(512, CLASSES, 1)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.01)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> Tensor:
        return features


class CompactHeads(CompactNeck):
    """SS2D blocks at stride 32 add the whole picture's context to a convolutional trunk's maps."""

    def __init__(self, channels: list[int], settings: TMTBSettings) -> None:
        super().__init__(channels, settings.width, settings.tower, settings.blocks)
        self.narrow = nn.Sequential(nn.AvgPool2d(2), *normed(channels[1], settings.scan_width, 1))
        self.scans = nn.Sequential(
            *(vmamba.Block(settings.scan_width, 1, mlp_ratio=2) for _ in range(settings.scan_blocks)),
            nn.LayerNorm(settings.scan_width),
        )
        self.widen = starting_at_zero(nn.Conv2d(settings.scan_width, channels[1], 1))
        self.density = nn.Conv2d(self.outputs, 1, 3, padding=1)
        self.activation = nn.Softplus()  # a ReLU that starts below zero everywhere never recovers
        self.classes = nn.Conv2d(self.outputs, CLASSES, 1)
        nn.init.normal_(self.density.weight, std=0.01)
        self.density.bias = nn.Parameter(torch.tensor([-3.0]))

    def forward(self, maps: list[Tensor]) -> Tensor:
        fine, coarse = maps
        context = self.scans(self.narrow(coarse).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.fuse(fine, coarse + doubled(self.widen(context)))


def _upsampling(factor: int) -> nn.Module:
    return nn.Upsample(scale_factor=factor, mode="bilinear")
