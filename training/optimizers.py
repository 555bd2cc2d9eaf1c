"""Adam as the papers use it, or Muon, which takes the compact networks further in a short run."""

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
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                directions = _orthogonalised(torch.stack([self._look_ahead(weight) for weight in weights]))
                size = 0.2 * group["lr"] * max(directions.shape[1:]) ** 0.5
                for weight, direction in zip(weights, directions, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                        direction.view_as(weight), alpha=size
                    )

    def _look_ahead(self, weight: Any) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        state["momentum"].lerp_(weight.grad, 1 - self.MOMENTUM)
        return weight.grad.lerp(state["momentum"], self.MOMENTUM).flatten(1)


def build_optimizers(module: nn.Module, settings: OptimizerSettings) -> list[torch.optim.Optimizer]:
    """Each parameter group keeps its peak learning rate as `peak`."""
    groups: dict[tuple[bool, float], list[Tensor]] = defaultdict(list)
    for name, weight in module.named_parameters():
        if weight.requires_grad:
            is_matrix = weight.ndim > 1 and min(weight.shape[:2]) >= _NARROWEST_MATRIX
            rate = settings.backbone_rate if ".backbone." in name else settings.rate
            groups[is_matrix and settings.kind == "muon", rate].append(weight)

    def chosen(muon: bool) -> list[dict[str, Any]]:
        return [
            {"params": ws, "lr": rate, "peak": rate} for (kind, rate), ws in groups.items() if kind == muon
        ]

    betas = (0.9, 0.99 if settings.kind == "muon" else 0.999)
    adam = torch.optim.AdamW(chosen(False), betas=betas, weight_decay=settings.weight_decay, fused=True)
    return [adam, Muon(chosen(True), settings.weight_decay)] if chosen(True) else [adam]


def _orthogonalised(matrices: Tensor) -> Tensor:
    """A Newton-Schulz iteration that brings every singular value near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-9)
    # The steps are multiplied up as small square matrices, and applied to the wide one once.
    gram, product = x @ x.mT, None
    for left in reversed(range(4)):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        product = factor if product is None else factor @ product
        gram = factor @ gram @ factor if left else gram
    x = product @ x
    return x.mT.contiguous() if tall else x
