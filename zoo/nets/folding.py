"""Fold batch norms into the convolutions before them, which spares inference a pass over each map."""

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from crowdzoo.nets.base import CountingNetwork


@torch.no_grad()
def fold_batch_norms(network: CountingNetwork) -> None:
    """In place, for a network in eval mode. The pairs are found by watching one small picture go through."""
    made: list[tuple[nn.Module, Tensor]] = []
    pairs: dict[nn.Module, nn.Module] = {}

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            made[:] = [(layer, output)]
        elif made and inputs[0] is made[0][1]:
            pairs[layer] = made[0][0]

    layers = {name: m for name, m in network.named_modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)}
    hooks = [layer.register_forward_hook(watch) for layer in layers.values()]
    network(torch.zeros(1, 64, 64, 3, device=network.mean.device))
    for hook in hooks:
        hook.remove()
    for name, norm in layers.items():
        if isinstance(norm, nn.BatchNorm2d) and isinstance(convolution := pairs.get(norm), nn.Conv2d):
            assert norm.running_mean is not None and norm.running_var is not None
            convolution.weight, convolution.bias = fuse_conv_bn_weights(
                convolution.weight,
                convolution.bias,
                norm.running_mean,
                norm.running_var,
                norm.eps,
                norm.weight,
                norm.bias,
            )
            network.set_submodule(
                name, getattr(norm, "act", nn.Identity())
            )  # timm's norms hold their activation
