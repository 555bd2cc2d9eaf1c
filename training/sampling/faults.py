"""What cheap cameras do to a picture: few pixels, blur, haze, night, noise and hard compression."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn import functional

from crowdzoo.training.sampling.colour import LUMA
from crowdzoo.training.sampling.crops import log_uniform
from crowdzoo.training.sampling.store import upload

_PACKED_PIXELS = 700  # to a head
_BLOCK = 8
_COSINES = dct(np.eye(_BLOCK, dtype=np.float32), axis=0, norm="ortho")
_RED, _, _BLUE = np.eye(3) - LUMA
_TO_LUMA_AND_CHROMA = np.array([LUMA, _BLUE / (2 * _BLUE[2]), _RED / (2 * _RED[0])])
_TO_RGB = np.linalg.inv(_TO_LUMA_AND_CHROMA)
_FREQUENCIES = np.add.outer(np.arange(_BLOCK), np.arange(_BLOCK))
_ROUNDING_STEPS = np.multiply.outer([1, 2, 2], 10 + 7 * _FREQUENCIES)[:, None, None]


def add_faults(images: Tensor, share: float, counts: Sequence[int], rng: np.random.Generator) -> Tensor:
    """In place, on (batch, size, size, 3). Each fault befalls `share` of the crops, and night twice that.

    A packed crop is not blurred: with its heads gone, it would teach that any smear is a crowd.
    """
    if not share:
        return images
    for planes, count in zip(images.permute(0, 3, 1, 2), counts, strict=True):
        packed = count * _PACKED_PIXELS > planes[0].numel()
        blurs = () if packed else (_lose_detail, _defocus, _shake)
        for fault in (_tint, _swap_red_and_blue, *blurs, _haze, _darken, _add_noise, _compress):
            if rng.random() < share * (2 if fault is _darken else 1):
                planes.copy_(fault(planes, rng).clamp_(0, 255).round_())
    return images


def sharpen(images: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """In place. Every other change softens a crop, so without this, sharp pictures are overcounted."""
    for planes in images.permute(0, 3, 1, 2) if share else ():
        if rng.random() < share:
            side = int(rng.choice([3, 3, 5]))
            soft = _blurred(planes, np.ones(side))
            planes.add_(planes - soft, alpha=rng.uniform(0.3, 1.5)).clamp_(0, 255)
    return images


def _tint(planes: Tensor, rng: np.random.Generator) -> Tensor:
    gains = upload(rng.uniform(0.75, 1.25, (3, 1, 1)).astype(np.float32), planes.device)
    return 255 * gains * (planes / 255) ** rng.uniform(0.55, 1.4)


def _swap_red_and_blue(planes: Tensor, rng: np.random.Generator) -> Tensor:
    return planes.flip(0)


def _defocus(planes: Tensor, rng: np.random.Generator) -> Tensor:
    return _blurred(planes, np.exp(-0.5 * (np.arange(-4, 5) / rng.uniform(0.6, 2)) ** 2))


def _blurred(planes: Tensor, weights: np.ndarray) -> Tensor:
    """Along both axes."""
    padded = functional.pad(planes, (len(weights) // 2,) * 4, mode="replicate")
    for axis in (1, 2):
        total = torch.zeros_like(padded.narrow(axis, 0, planes.shape[axis]))
        for place, weight in enumerate(weights / weights.sum()):
            total.add_(padded.narrow(axis, place, planes.shape[axis]), alpha=weight)
        padded = total
    return padded


def _haze(planes: Tensor, rng: np.random.Generator) -> Tensor:
    contrast, planes = rng.uniform(0.3, 0.75), _defocus(planes, rng) if rng.random() < 0.3 else planes
    return contrast * planes + (1 - contrast) * rng.uniform(130, 240)


def _add_noise(planes: Tensor, rng: np.random.Generator) -> Tensor:
    return planes + rng.uniform(2, 12) * torch.randn_like(planes[: rng.choice([1, 3])])


def _lose_detail(planes: Tensor, rng: np.random.Generator) -> Tensor:
    side = planes.shape[1]
    small = functional.interpolate(
        planes[None], round(side * rng.uniform(0.35, 0.75)), mode="bilinear", antialias=True
    )
    return functional.interpolate(small, side, mode="bilinear")[0]


def _shake(planes: Tensor, rng: np.random.Generator) -> Tensor:
    length = int(rng.choice([3, 5, 7]))
    rows, columns = (1, length) if rng.random() < 0.5 else (length, 1)
    return functional.avg_pool2d(
        planes, (rows, columns), 1, (rows // 2, columns // 2), count_include_pad=False
    )


def _darken(planes: Tensor, rng: np.random.Generator) -> Tensor:
    dim = 255 * log_uniform((0.1, 0.6), rng) * (planes / 255) ** rng.uniform(0.9, 1.3)
    dim += max(0, rng.uniform(-4, 4)) * torch.randn_like(dim[:1])
    if rng.random() < 0.3:  # a lamp or a caption
        (top, left), (height, width) = rng.integers(planes.shape[1], size=2), rng.integers(4, 50, 2)
        dim[:, top : top + height, left : left + width] += rng.uniform(100, 255)
    return _compress(dim, rng, 0.2) if rng.random() < 0.4 else dim


def _compress(planes: Tensor, rng: np.random.Generator, strength: float = 1) -> Tensor:
    """JPEG's rounding of each block's frequencies, at qualities of about 15 to 60."""
    cosines, to_luma, to_rgb, steps = (
        upload(array.astype(np.float32), planes.device)
        for array in (
            _COSINES,
            _TO_LUMA_AND_CHROMA,
            _TO_RGB,
            strength * rng.uniform(0.8, 3) * _ROUNDING_STEPS,
        )
    )
    blocks = (to_luma @ planes.flatten(1)).view(3, -1, _BLOCK, planes.shape[2] // _BLOCK, _BLOCK)
    rounded = (cosines @ blocks.transpose(2, 3) @ cosines.T / steps).round() * steps
    return (to_rgb @ (cosines.T @ rounded @ cosines).transpose(2, 3).flatten(1)).view(planes.shape)
