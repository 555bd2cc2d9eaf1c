"""VMamba (Liu et al., NeurIPS 2024) with a state of size 1 and no gate, under its authors' tensor names.

Maps are (batch, rows, columns, channels) throughout.
"""

import math
from typing import NamedTuple

import torch
from timm.layers import DropPath, Mlp
from torch import Tensor, nn
from torchvision.ops import Permute

from crowdzoo.nets.scan import selective_scan, softplus

_DIRECTIONS = 4
_ALONG_ROWS, _ALONG_COLUMNS = (2, 0, 1, 3), (1, 0, 2, 3)  # to (place in line, batch, line, channel)


class Variant(NamedTuple):
    width: int
    depths: tuple[int, ...]
    expansion: int
    drop_path: float
    imagenet_file: str


VARIANTS = {
    "vmamba_base_s2l15": Variant(128, (2, 2, 15, 2), 2, 0.6, "vssm_base_0229_ckpt_epoch_237.pth"),
    "vmamba_small_s2l15": Variant(96, (2, 2, 15, 2), 2, 0.3, "vssm_small_0229_ckpt_epoch_222.pth"),
    "vmamba_tiny_s2l5": Variant(96, (2, 2, 5, 2), 2, 0.2, "vssm_tiny_0230_ckpt_epoch_262.pth"),
    "vmamba_tiny_s1l8": Variant(96, (2, 2, 8, 2), 1, 0.2, "vssm1_tiny_0230s_ckpt_epoch_264.pth"),
}


class SS2D(nn.Module):
    """Scans a map row by row and column by column, both ways, and adds the four results."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        inner, rank = expansion * width, math.ceil(width / 16)
        self.in_proj = nn.Linear(width, inner, bias=False)
        self.conv2d = nn.Conv2d(inner, inner, 3, padding=1, groups=inner, bias=False)
        self.x_proj_weight = _uniform(inner**-0.5, _DIRECTIONS, rank + 2, inner)
        self.dt_projs_weight = _uniform(rank**-0.5, _DIRECTIONS, inner, rank)
        steps = torch.empty(_DIRECTIONS, inner).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.dt_projs_bias = nn.Parameter(steps.expm1().log())
        self.A_logs = nn.Parameter(torch.zeros(_DIRECTIONS * inner, 1))
        self.Ds = nn.Parameter(torch.ones(_DIRECTIONS * inner))
        self.out_norm = nn.LayerNorm(inner)
        self.out_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        z = nn.functional.silu(self.conv2d(self.in_proj(x).permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
        rows = self._both_ways(z.permute(_ALONG_ROWS).contiguous(), 0).permute(1, 2, 0, 3)
        columns = self._both_ways(z.permute(_ALONG_COLUMNS).contiguous(), 1).permute(1, 0, 2, 3)
        skipped = z * self.Ds.view(_DIRECTIONS, -1).sum(0)
        return self.out_proj(self.out_norm(skipped + columns + rows))

    def _both_ways(self, u: Tensor, first_direction: int) -> Tensor:
        rates = -self.A_logs.view(_DIRECTIONS, -1).exp()
        scans = []
        for direction in (first_direction, first_direction + 2):
            projected = nn.functional.linear(u, self.x_proj_weight[direction])
            steps = nn.functional.linear(
                projected[..., :-2], self.dt_projs_weight[direction], self.dt_projs_bias[direction]
            )
            b, c = projected[..., -2:-1], projected[..., -1:]
            delta = softplus(steps.float())
            scans.append(selective_scan(u, delta, rates[direction], b, c, reverse=direction >= 2))
        return scans[0] + scans[1]


class Block(nn.Module):
    def __init__(self, width: int, expansion: int, drop_path: float = 0.0, mlp_ratio: int = 4) -> None:
        super().__init__()
        self.norm, self.op = nn.LayerNorm(width), SS2D(width, expansion)
        self.norm2, self.mlp = nn.LayerNorm(width), Mlp(width, mlp_ratio * width)
        self.drop = DropPath(drop_path)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.op(self.norm(x)))
        return x + self.drop(self.mlp(self.norm2(x)))


class VMamba(nn.Module):
    """Normalised images, channels first, to the last stage's map at stride 32, channels first."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        width, half = variant.width, variant.width // 2
        self.patch_embed = nn.Sequential(*_halving(3, half)[1:], *_halving(half, width, nn.GELU()))
        drops = iter(variant.drop_path * n / (sum(variant.depths) - 1) for n in range(sum(variant.depths)))
        self.layers = nn.ModuleList()
        for stage, depth in enumerate(variant.depths):
            layer = nn.Sequential()
            layer.blocks = nn.Sequential(
                *(Block(width, variant.expansion, next(drops)) for _ in range(depth))
            )
            if stage < len(variant.depths) - 1:
                layer.downsample = nn.Sequential(*_halving(width, 2 * width))
                width *= 2
            self.layers.append(layer)
        self.norm = nn.LayerNorm(width)
        self.channels = width

    def forward(self, normalised: Tensor) -> Tensor:
        x = self.patch_embed(normalised)
        for layer in self.layers:
            x = layer(x)
        return self.norm(x).permute(0, 3, 1, 2)


def _halving(inputs: int, outputs: int, *before: nn.Module) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
    return [Permute([0, 3, 1, 2]), *before, convolution, Permute([0, 2, 3, 1]), nn.LayerNorm(outputs)]


def _uniform(bound: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
