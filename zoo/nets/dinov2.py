"""The large model's trunk: DINOv2-S (Oquab et al., 2023) in windows, and a branch that keeps the detail."""

import timm
import torch
from torch import Tensor, nn

from crowdzoo.nets.backbones import create_model
from crowdzoo.nets.layers import NormedResidual, normed

NAME = "vit_small_patch14_dinov2.lvd142m"
WINDOW = 384
"""Attention stays within squares of this many pixels, so time is linear in a picture's area."""

_PATCH, _WIDTH = 16, 384
_GRID = WINDOW // _PATCH
_TAPS = (2, 5, 8, 11)


class WindowedTransformer(timm.models.VisionTransformer):
    def __init__(self, *, pretrained: bool) -> None:
        super().__init__(
            WINDOW, _PATCH, num_classes=0, embed_dim=_WIDTH, num_heads=6, init_values=1.0, drop_path_rate=0.1
        )
        if pretrained:
            stretched = create_model(NAME, pretrained=True, img_size=WINDOW, patch_size=_PATCH)
            self.load_state_dict(stretched.state_dict())

    def forward(self, normalised: Tensor) -> list[Tensor]:  # type: ignore[override]
        """Four blocks' tokens, each as (batch, rows, columns, width) at stride 16."""
        rows, columns = (side // WINDOW for side in normalised.shape[2:])
        patches = self.patch_embed.proj(normalised).permute(0, 2, 3, 1)
        windows = patches.reshape(-1, rows, _GRID, columns, _GRID, _WIDTH).transpose(2, 3)
        tokens, taps = self._pos_embed(windows.reshape(-1, _GRID**2, _WIDTH)), []
        for depth, block in enumerate(self.blocks):
            tokens = block(tokens)
            if depth in _TAPS:
                tap = self.norm(tokens) if depth == _TAPS[-1] else nn.functional.layer_norm(tokens, (_WIDTH,))
                tap = tap[:, 1:].reshape(-1, rows, columns, _GRID, _GRID, _WIDTH).transpose(2, 3)
                taps.append(tap.reshape(-1, rows * _GRID, columns * _GRID, _WIDTH))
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
        _, rows, columns, _ = taps[0].shape
        cells = self.spread(torch.cat(taps, -1)).reshape(-1, rows, columns, 2, 2 * self.widths[0])
        cells = cells.transpose(2, 3).reshape(-1, 2 * rows, 2 * columns, self.widths[0])
        return self.fine(self.detail(normalised) + cells.permute(0, 3, 1, 2)), taps[-1].permute(0, 3, 1, 2)
