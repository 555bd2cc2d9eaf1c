"""DINOv2-S (Oquab et al., 2023) in windows: as a trunk, or as the guide of a convolutional network."""

import timm
import torch
from torch import Tensor, nn

from crowdzoo.nets.backbones import create_model
from crowdzoo.nets.layers import NormedResidual, Residual, doubled, normed, starting_at_zero

NAME = "vit_small_patch14_dinov2.lvd142m"
WINDOW = 384
"""Attention stays within squares of this many pixels, so time is linear in a picture's area."""

_PATCH, _WIDTH = 16, 384
_GUIDE_WIDTH = 128
_TAPS = (2, 5, 8, 11)


class WindowedTransformer(timm.models.VisionTransformer):
    def __init__(self, side: int = WINDOW, *, pretrained: bool) -> None:
        super().__init__(
            side, _PATCH, num_classes=0, embed_dim=_WIDTH, num_heads=6, init_values=1.0, drop_path_rate=0.1
        )
        if pretrained:
            stretched = create_model(NAME, pretrained=True, img_size=side, patch_size=_PATCH)
            self.load_state_dict(stretched.state_dict())

    def forward(self, normalised: Tensor) -> list[Tensor]:  # type: ignore[override]
        """Four blocks' tokens, each as (batch, rows, columns, width) at stride 16."""
        grid = self.patch_embed.grid_size[0]
        rows, columns = (side // (grid * _PATCH) for side in normalised.shape[2:])
        patches = self.patch_embed.proj(normalised).permute(0, 2, 3, 1)
        windows = patches.reshape(-1, rows, grid, columns, grid, _WIDTH).transpose(2, 3)
        tokens, taps = self._pos_embed(windows.reshape(-1, grid**2, _WIDTH)), []
        for depth, block in enumerate(self.blocks):
            tokens = block(tokens)
            if depth in _TAPS:
                tap = self.norm(tokens) if depth == _TAPS[-1] else nn.functional.layer_norm(tokens, (_WIDTH,))
                tap = tap[:, 1:].reshape(-1, rows, columns, grid, grid, _WIDTH).transpose(2, 3)
                taps.append(tap.reshape(-1, rows * grid, columns * grid, _WIDTH))
        return taps


class DetailNeck(nn.Module):
    """A token covers four cells and a dozen tiny heads, so shallow convolutions tell where each one is."""

    alignment = WINDOW

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.widths = (width, _WIDTH)
        halvings = [normed(*widths, 3, stride=2) for widths in ((3, 32), (32, 64), (64, 128))]
        self.detail = nn.Sequential(
            *(layer for pair in halvings for layer in (*pair, nn.ReLU(inplace=True))), *normed(128, width, 3)
        )
        self.spread = nn.Linear(len(_TAPS) * _WIDTH, 4 * width)
        self.fine = nn.Sequential(
            nn.BatchNorm2d(width), nn.ReLU(inplace=True), *(NormedResidual(width) for _ in range(blocks))
        )

    def forward(self, normalised: Tensor, taps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The features at strides 8 and 16."""
        cells = _in_quarters(self.spread(torch.cat(taps, -1)))
        return self.fine(self.detail(normalised) + cells), taps[-1].permute(0, 3, 1, 2)


class Guide(nn.Module):
    """Tells a trained convolutional network what its heads belong to, from the picture at half size.

    It starts with no effect on the maps, so they lose nothing while the few layers here learn.
    """

    alignment = WINDOW

    def __init__(self, channels: int, outputs: int, *, pretrained: bool) -> None:
        super().__init__()
        self.backbone = WindowedTransformer(WINDOW // 2, pretrained=pretrained)
        self.spread = nn.Linear(len(_TAPS) * _WIDTH, 4 * _GUIDE_WIDTH)
        self.own = nn.Conv2d(channels, _GUIDE_WIDTH, 1)
        self.mix = nn.Sequential(nn.ReLU(inplace=True), Residual(_GUIDE_WIDTH), nn.ReLU(inplace=True))
        self.to_features = starting_at_zero(nn.Conv2d(_GUIDE_WIDTH, channels, 1))
        self.to_outputs = starting_at_zero(nn.Conv2d(_GUIDE_WIDTH, outputs, 3, padding=1))
        self.to_presence = starting_at_zero(nn.Conv2d(_GUIDE_WIDTH, 1, 3, padding=1))

    def forward(self, normalised: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The guided map at stride 16, what to add to the head's map, and presence logits."""
        taps = self.backbone(nn.functional.avg_pool2d(normalised, 2))
        # The trained map's values are ten times the tokens', and would drown them.
        level = (coarse.square().mean(1, keepdim=True) + 1e-3).sqrt()
        mixed = self.mix(_in_quarters(self.spread(torch.cat(taps, -1))) + self.own(coarse / level))
        guided = coarse + level * self.to_features(mixed)
        return guided, doubled(self.to_outputs(mixed)), doubled(self.to_presence(mixed))


def _in_quarters(tokens: Tensor) -> Tensor:
    """From (batch, rows, columns, 4 x width) to (batch, width, 2 x rows, 2 x columns)."""
    _, rows, columns, width = tokens.shape
    cells = tokens.reshape(-1, rows, columns, 2, width // 2).transpose(2, 3)
    return cells.reshape(-1, 2 * rows, 2 * columns, width // 4).permute(0, 3, 1, 2)
