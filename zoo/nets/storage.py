"""A network's tensors as a file holds them: whole, in float16, or in 8 bits with a scale for each row."""

from typing import Literal

import torch
from torch import Tensor

Storage = Literal["fp32", "fp16", "int8"]

_SCALE = ".scale"
_SMALLEST_IN_8_BITS = 2**15


def packed(tensors: dict[str, Tensor], storage: Storage) -> dict[str, Tensor]:
    stored: dict[str, Tensor] = {}
    for name, value in tensors.items():
        if storage == "int8" and value.ndim in (2, 4) and value.numel() >= _SMALLEST_IN_8_BITS:
            scale = value.abs().amax(tuple(range(1, value.ndim)), keepdim=True).clamp(min=1e-12) / 127
            stored |= {name: (value / scale).round().to(torch.int8), name + _SCALE: scale}
        else:  # vectors stay float32: a small batch variance would round to zero
            stored[name] = value.half() if storage != "fp32" and value.ndim > 1 else value
    return {name: value.contiguous() for name, value in stored.items()}


def unpacked(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    scales = {name + _SCALE for name, value in stored.items() if value.dtype == torch.int8}
    return {
        name: value * stored[name + _SCALE] if name + _SCALE in scales else value
        for name, value in stored.items()
        if name not in scales
    }
