"""P2PNet (Song et al., ICCV 2021): four anchors per 8-pixel cell, each with a score and an offset.

A head's map has the channels: 4 person logits, 4 (x, y) offsets in pixels, the compact head's count, and
the logarithm of a head's size.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from crowdzoo.models.config import ALIGNMENT, ANCHORS_PER_CELL, STRIDE
from crowdzoo.models.decoding import Haze, Presence, Repeats
from crowdzoo.nets import dinov2
from crowdzoo.nets.backbones import build_backbone, pretrained_record
from crowdzoo.nets.base import CountingNetwork, unpadded, without_haze
from crowdzoo.nets.context import Context, credence
from crowdzoo.nets.duplicates import demote_duplicates
from crowdzoo.nets.layers import CompactNeck, doubled, tower_of
from crowdzoo.nets.pyramid import Pyramid, PyramidSettings

PITCH = STRIDE // 2
"""The anchors of all cells form one lattice. Node (row, column) is at PITCH * (column + 1/2, row + 1/2)."""

_POINT_CHANNELS = 3 * ANCHORS_PER_CELL
_SIZE_CHANNEL = _POINT_CHANNELS + 1
_USUAL_HEAD = 16  # pixels


@dataclass(frozen=True)
class P2PNetSettings:
    family: Literal["p2pnet"] = "p2pnet"
    backbone: str = "vgg16_bn.tv_in1k"
    head: Literal["published", "compact"] = "published"
    width: int = 256
    tower: tuple[int, ...] = ()
    """The compact head's 3 x 3 layers."""
    blocks: int = 0
    """Residual blocks before that tower."""
    pyramid: PyramidSettings | None = None
    """In place of `width` and `blocks`."""
    size_channel: bool = False
    """Heads get sizes. With a pyramid, or with DINOv2 as the backbone, they always do."""
    alignment: int = ALIGNMENT
    """Pictures are padded to a multiple of this, or of the neck's. Runtimes build kernels for each size."""
    threshold: float = 0.5
    """The published head counts the scores above this. The compact head has a count channel."""
    offset_pixels: float = 100.0
    """The published head's offsets are its outputs times this."""
    repeats: Repeats = field(default_factory=Repeats)
    haze: Haze = field(default_factory=Haze)
    context: bool = False
    """A second, frozen backbone sees the picture at half size."""
    guide: bool = False
    """DINOv2-S sees it at half size too, and takes over the check of presence."""
    presence: Presence = field(default_factory=Presence)
    sure_score: float = 0.0
    """Cells count for less where no point nearby scores this."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.alignment not in (16, 32, 64, 128):
            raise ValueError("alignment must be 16, 32, 64 or 128")
        if (self.context or self.blocks or self.sizes) and self.head != "compact":
            raise ValueError(f"blocks, sizes, a context and {dinov2.NAME} need the compact head")
        if self.guide and (not self.size_channel or self.pyramid or self.backbone == dinov2.NAME):
            raise ValueError("a guide needs size_channel, and a convolutional backbone with no pyramid")

    @property
    def has_presence(self) -> bool:
        return self.context or self.guide

    @property
    def sizes(self) -> bool:
        return self.size_channel or self.pyramid is not None or self.backbone == dinov2.NAME


class Proposals(NamedTuple):
    """Proposal 4 * (row * columns + column) + anchor belongs to the cell at (row, column)."""

    logits: Tensor  # (batch, M)
    points: Tensor  # (batch, M, 2)
    density: Tensor | None  # (batch, rows, columns)
    cells: tuple[int, int]  # rows, columns
    log_sizes: Tensor | None = None  # (batch, rows, columns)
    features: tuple[Tensor, ...] = ()  # at strides 8 and 16, of the pictures that the network ran
    presence: Tensor | None = None  # (batch, rows, columns), logits

    def of(self, crops: Tensor) -> "Proposals":
        return Proposals._make(
            part.index_select(0, crops) if isinstance(part, Tensor) else part for part in self
        )

    def window(self, points: Tensor, side: int) -> Tensor:
        """Indices of the side x side lattice nodes around each (x, y), slid inwards at the borders."""
        first = ((points - PITCH / 2) / PITCH).floor().long() - (side // 2 - 1)
        spans = []
        for start, cells in zip(first.unbind(-1)[::-1], self.cells, strict=True):
            length = min(side, 2 * cells)
            spans.append(
                start.clamp(0, 2 * cells - length)[:, None] + torch.arange(length, device=start.device)
            )
        rows, columns = spans
        by_row = ANCHORS_PER_CELL * self.cells[1] * (rows // 2) + 2 * (rows % 2)
        by_column = ANCHORS_PER_CELL * (columns // 2) + columns % 2
        return (by_row[:, :, None] + by_column[:, None, :]).flatten(1)


class P2PNet(CountingNetwork):
    family, settings_type = "p2pnet", P2PNetSettings
    settings: P2PNetSettings

    def __init__(self, settings: P2PNetSettings, *, imagenet: bool = False) -> None:
        is_transformer, compact = settings.backbone == dinov2.NAME, settings.head == "compact"
        record = pretrained_record(settings.backbone)
        settings = replace(settings, mean=settings.mean or record.mean, std=settings.std or record.std)
        super().__init__(settings.mean, settings.std)
        self.settings = settings
        neck: Pyramid | dinov2.DetailNeck | None = None
        if is_transformer:
            self.backbone = dinov2.WindowedTransformer(pretrained=imagenet)
            neck = dinov2.DetailNeck(settings.width, settings.blocks)
        else:
            strides = settings.pyramid.backbone_strides if settings.pyramid else (8, 16)
            self.backbone, channels = build_backbone(settings.backbone, imagenet=imagenet, strides=strides)
            neck = Pyramid(channels, settings.pyramid) if settings.pyramid else None
        self.neck = neck
        self.context = (
            Context(settings.backbone, channels[1], imagenet=imagenet) if settings.context else None
        )
        self.head: nn.Module
        if neck:
            self.alignment, self.head = neck.alignment, SizingHead((neck.widths[0], *settings.tower))
        else:
            self.head = (CompactHead if compact else PublishedHead)(channels, settings)
        self.guide = None
        if settings.guide:
            self.guide = dinov2.Guide(channels[1], _SIZE_CHANNEL + 1, pretrained=imagenet)
            self.alignment = self.guide.alignment
        self.alignment = max(self.alignment, settings.alignment)
        self.feature_widths = neck.widths if neck else tuple(channels)
        self.outputs = {"scores": "proposals", "points": "proposals", "count": "total"}
        if compact:
            self.outputs["density"] = "cells"
        if settings.sizes:
            self.outputs["sizes"] = "proposals"

    def head_map(self, normalised: Tensor) -> Tensor:
        return self._maps(normalised)[0]

    def _maps(self, normalised: Tensor) -> tuple[Tensor, ...]:
        """The head's map, and the two that it is made from."""
        maps = self.backbone(normalised)
        fine, coarse = self.neck(normalised, maps) if self.neck else maps
        presence = None
        if self.context:
            coarse, presence = self.context(normalised, coarse)
        if self.guide:
            coarse, correction, presence = self.guide(normalised, coarse)
        head = self.head(fine, coarse) + correction if self.guide else self.head(fine, coarse)
        return (head if presence is None else torch.cat([head, presence], dim=1)), fine, coarse

    def propose(self, images: Tensor, *, mosaic: bool = False) -> Proposals:
        """With `mosaic`, square crops that come in fours are run as one picture."""
        joined = mosaic and len(images) % 4 == 0
        images = _joined(images) if joined else images
        head, *features = (
            _cropped(cells, images.shape[1], images.shape[2], stride)
            for cells, stride in zip(self._maps(self.normalise(images)), (8, 8, 16), strict=True)
        )
        head = _quartered(head) if joined else head
        with torch.autocast(head.device.type, enabled=False):
            head = head.float()
            logits, across, down, density = _planes(head, *_anchors(head))
        log_sizes = head[:, _SIZE_CHANNEL] + math.log(_USUAL_HEAD) if self.settings.sizes else None
        cells = head.shape[2], head.shape[3]
        presence = head[:, -1] if self.settings.has_presence else None
        return Proposals(
            _in_order(logits), _as_points(across, down), density, cells, log_sizes, tuple(features), presence
        )

    def decode(self, head: Tensor, height: int, width: int) -> dict[str, Tensor]:
        head = _cropped(head, height, width) if self.alignment > ALIGNMENT else head
        x, y = _anchors(head)
        inside = (x - PITCH / 2 < width).float() * (y - PITCH / 2 < height).float()
        logits, across, down, density = _planes(head, x, y)
        scores = logits.sigmoid() * inside
        settings, outputs = self.settings, {"points": _as_points(across, down)}
        if density is None:
            count = (scores > settings.threshold).float().flatten(1).sum(1)
            return outputs | {"scores": _in_order(scores), "count": count}
        sizes = _USUAL_HEAD * head[:, _SIZE_CHANNEL, None].clamp(-3, 5).exp() if settings.sizes else None
        scores = demote_duplicates(scores, across, down, sizes, settings.repeats)
        if sizes is not None:
            outputs["sizes"] = _in_order(sizes.expand_as(scores))
        if settings.has_presence:
            kept = credence(head[:, -1], density, settings.presence)
            scores, density = scores * kept[:, None], density * kept
        if settings.sure_score:
            side = settings.presence.sure_cells
            nearby = nn.functional.max_pool2d(scores.amax(1, keepdim=True), side, 1, side // 2)[:, 0]
            density = density * (nearby / settings.sure_score).clamp(max=1).square()
        density = without_haze(unpadded(density, height, width), settings.haze)
        return outputs | {
            "scores": _in_order(scores),
            "count": density.sum(2).sum(1).round(),
            "density": density,
        }


class PublishedHead(nn.Module):
    """The authors' neck and two towers, less the layers that never affect the output."""

    def __init__(self, channels: list[int], settings: P2PNetSettings) -> None:
        super().__init__()
        width, self._offset_pixels = settings.width, settings.offset_pixels
        self.fine, self.coarse = (nn.Conv2d(inputs, width, 1) for inputs in channels)
        self.smooth = nn.Conv2d(width, width, 3, padding=1)
        self.regression, self.classification = (
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1),
                nn.ReLU(inplace=True),
                nn.Conv2d(width, width, 3, padding=1),
                nn.ReLU(inplace=True),
                nn.Conv2d(width, 2 * ANCHORS_PER_CELL, 3, padding=1),
            )
            for _ in range(2)
        )

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        features = self.smooth(self.fine(fine) + doubled(self.coarse(coarse)))
        classes = self.classification(features)
        # A softmax over background and person is the sigmoid of their difference.
        logits = classes[:, 1::2] - classes[:, 0::2]
        return torch.cat([logits, self._offset_pixels * self.regression(features)], dim=1)


class CompactHead(CompactNeck):
    """With a count channel whose sum says how many of the best points to keep."""

    gain: Tensor

    def __init__(self, channels: list[int], settings: P2PNetSettings) -> None:
        super().__init__(channels, settings.width, settings.tower, settings.blocks)
        self.output, gain = _output_layer(self.outputs, sizes=settings.size_channel)
        self.register_buffer("gain", gain, persistent=False)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.output(self.fuse(fine, coarse)) * self.gain


class SizingHead(nn.Module):
    """The compact head's channels and a size, for a neck whose fine map already holds the coarse one."""

    gain: Tensor

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.tower = tower_of(widths)
        self.output, gain = _output_layer(widths[-1], sizes=True)
        self.register_buffer("gain", gain, persistent=False)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.output(self.tower(fine)) * self.gain


def _output_layer(inputs: int, *, sizes: bool) -> tuple[nn.Conv2d, Tensor]:
    """The layer, and the factors that turn its offsets into pixels."""
    layer = nn.Conv2d(inputs, _SIZE_CHANNEL + sizes, 3, padding=1)
    nn.init.normal_(layer.weight, std=0.004 if sizes else 0.01)
    # Starting at "almost nobody" spares the first steps from unlearning a head on every anchor.
    layer.bias = nn.Parameter(torch.tensor([-4.0] * 4 + [0.0] * 8 + [-3.0] + [0.0] * sizes))
    return layer, torch.tensor([1.0] * 4 + [STRIDE] * 8 + [1.0] * (1 + sizes)).view(1, -1, 1, 1)


def _cropped(cells: Tensor, height: int, width: int, stride: int = STRIDE) -> Tensor:
    """To the padding that every network has, where this one needed more."""
    rows, columns = ((side + ALIGNMENT - 1) // ALIGNMENT * (ALIGNMENT // stride) for side in (height, width))
    return cells[..., :rows, :columns]


def _joined(images: Tensor) -> Tensor:
    side = images.shape[1]
    return images.unflatten(0, (-1, 2, 2)).transpose(2, 3).reshape(-1, 2 * side, 2 * side, 3)


def _quartered(head: Tensor) -> Tensor:
    return head.unflatten(3, (2, -1)).unflatten(2, (2, -1)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


def _anchors(head: Tensor) -> tuple[Tensor, Tensor]:
    """The anchors' x as (1, 4, 1, columns) and y as (1, 4, rows, 1)."""
    rows, columns = (STRIDE * torch.arange(side, device=head.device).float() for side in head.shape[2:])
    anchor = torch.arange(ANCHORS_PER_CELL, device=head.device).view(1, -1, 1, 1)
    return columns + PITCH * (anchor % 2 + 0.5), rows[:, None] + PITCH * (anchor // 2 + 0.5)


def _planes(head: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Logits, x and y, each (batch, 4, rows, columns), and the density if there is one."""
    offsets = head[:, ANCHORS_PER_CELL:_POINT_CHANNELS]
    density = nn.functional.softplus(head[:, _POINT_CHANNELS]) if head.shape[1] > _POINT_CHANNELS else None
    return head[:, :ANCHORS_PER_CELL], offsets[:, 0::2] + x, offsets[:, 1::2] + y, density


def _in_order(plane: Tensor) -> Tensor:
    return plane.permute(0, 2, 3, 1).flatten(1)


def _as_points(x: Tensor, y: Tensor) -> Tensor:
    # Joined as planes: runtimes join along the last axis one number at a time.
    return _in_order(torch.stack([x, y], dim=2).flatten(1, 2)).reshape(x.shape[0], -1, 2)
