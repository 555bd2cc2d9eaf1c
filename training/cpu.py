"""Ways round what makes a training step slow on a CPU."""

import ctypes
import platform

import torch
from torch import Tensor, nn


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and faulting them in again costs a fifth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**30)
        libc.mallopt(trim_threshold, 2**31 - 1)


def exempt_slow_layers_from_autocast(network: nn.Module) -> None:
    """oneDNN has no fast bf16 gradient for depthwise layers that stride, nor for their kernels over 3 x 3."""
    for layer in network.modules():
        if type(layer) is not nn.Conv2d or layer.groups == 1:
            continue
        if max(layer.stride) > 1 or (max(layer.kernel_size) > 3 and layer.weight.requires_grad):
            layer.__class__ = _Float32Convolution


class _Float32Convolution(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not (input.requires_grad and torch.is_autocast_enabled("cpu")):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)
