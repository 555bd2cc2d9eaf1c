"""Adam as the papers use it, or Muon, which takes the compact networks further in a short run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from crowdzoo.training.recipe import OptimizerSettings

_NARROWEST_MATRIX = 16


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised per layer (Jordan et al., 2024) and scaled to the size of Adam's steps.

    PyTorch's own takes no convolution kernels, and works in bfloat16, which most CPUs only emulate.
    """

    MOMENTUM = 0.93

    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            directions = self._look_ahead(weights)
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            # Zeros that lengthen a matrix change nothing, so those of one short side go together.
            by_short_side = defaultdict(list)
            for weight, direction in zip(weights, directions, strict=True):
                matrix = direction.flatten(1)
                by_short_side[min(matrix.shape)].append((weight, matrix if _is_tall(weight) else matrix.T))
            for pairs in by_short_side.values():
                together = nn.utils.rnn.pad_sequence([matrix for _, matrix in pairs], batch_first=True)
                for (weight, matrix), wide in zip(pairs, _orthogonalised(together.mT), strict=True):
                    wide = wide[:, : len(matrix)]
                    change = (wide.T if _is_tall(weight) else wide).unflatten(1, weight.shape[1:])
                    weight.sub_(change, alpha=0.2 * group["lr"] * len(matrix) ** 0.5)

    def _look_ahead(self, weights: list[Any]) -> list[Tensor]:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - self.MOMENTUM)
        return list(torch._foreach_lerp(gradients, momenta, self.MOMENTUM))


def build_optimizers(module: nn.Module, settings: OptimizerSettings) -> list[torch.optim.Optimizer]:
    """Each parameter group keeps its peak learning rate as `peak`."""
    groups: dict[tuple[bool, float], list[Tensor]] = defaultdict(list)
    weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    for name, weight in weights.items():
        is_matrix = weight.ndim > 1 and min(weight.shape[:2]) >= _NARROWEST_MATRIX
        rate = settings.backbone_rate if ".backbone." in name else settings.rate
        if ".backbone." in name and settings.block_decay < 1:
            is_matrix = False
            rate *= settings.block_decay ** (max(map(_block_of, weights)) - _block_of(name))
        groups[is_matrix and settings.kind == "muon", rate].append(weight)

    def chosen(muon: bool) -> list[dict[str, Any]]:
        return [
            {"params": ws, "lr": rate, "peak": rate} for (kind, rate), ws in groups.items() if kind == muon
        ]

    betas = (0.9, 0.99 if settings.kind == "muon" else 0.999)
    adam = torch.optim.AdamW(chosen(False), betas=betas, weight_decay=settings.weight_decay, fused=True)
    return [adam, Muon(chosen(True), settings.weight_decay)] if chosen(True) else [adam]


def _block_of(name: str) -> int:
    """Layers outside the blocks count as the first."""
    found = re.search(r"\.backbone\.blocks\.(\d+)", name)
    return int(found[1]) if found else 0


def _is_tall(weight: Tensor) -> bool:
    return len(weight) ** 2 > weight.numel()


def _orthogonalised(wide: Tensor) -> Tensor:
    """A Newton-Schulz iteration that brings every singular value near 1."""
    x = wide / (torch.linalg.matrix_norm(wide, keepdim=True) + 1e-9)
    # The steps are multiplied up as small square matrices, and applied to the wide one once.
    gram, product = x @ x.mT, None
    for left in reversed(range(4)):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        product = factor if product is None else factor @ product
        gram = factor @ gram @ factor if left else gram
    return product @ x
