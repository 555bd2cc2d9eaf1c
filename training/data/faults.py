"""What cheap cameras do to a picture: few pixels, shake, poor light, hard compression and sharpening."""

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn import functional

from crowdzoo.training.data.colour import LUMA
from crowdzoo.training.data.store import upload

_BLOCK = 8
_COSINES = dct(np.eye(_BLOCK, dtype=np.float32), axis=0, norm="ortho")
_RED, _, _BLUE = np.eye(3) - LUMA
_TO_LUMA_AND_CHROMA = np.array([LUMA, _BLUE / (2 * _BLUE[2]), _RED / (2 * _RED[0])])
_TO_RGB = np.linalg.inv(_TO_LUMA_AND_CHROMA)
_FREQUENCIES = np.add.outer(np.arange(_BLOCK), np.arange(_BLOCK))
_ROUNDING_STEPS = np.multiply.outer([1, 2, 2], 10 + 7 * _FREQUENCIES)[:, None, None]


def add_faults(images: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """In place, on (batch, size, size, 3). Each fault befalls `share` of the crops."""
    if not share:
        return images
    for planes in images.permute(0, 3, 1, 2):
        for fault in (_tint, _lose_detail, _shake, _darken, _compress):
            if rng.random() < share:
                planes.copy_(fault(planes.clamp(0, 255), rng))
    return images.clamp_(0, 255)


def sharpen(images: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """In place. Every other change softens a crop, so without this, sharp pictures are overcounted."""
    for planes in images.permute(0, 3, 1, 2) if share else ():
        if rng.random() < share:
            side = int(rng.choice([3, 3, 5]))
            soft = functional.avg_pool2d(planes, side, 1, side // 2, count_include_pad=False)
            planes.add_(planes - soft, alpha=rng.uniform(0.3, 1.5)).clamp_(0, 255)
    return images


def _tint(planes: Tensor, rng: np.random.Generator) -> Tensor:
    gains = upload(rng.uniform(0.75, 1.25, (3, 1, 1)).astype(np.float32), planes.device)
    return 255 * gains * (planes / 255) ** rng.uniform(0.55, 1.4)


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
    dim = 255 * rng.uniform(0.25, 0.9) * (planes / 255) ** rng.uniform(1, 1.7)
    return dim + rng.uniform(0, 8) * torch.randn_like(dim)


def _compress(planes: Tensor, rng: np.random.Generator) -> Tensor:
    """JPEG's rounding of each block's frequencies, at qualities of about 15 to 60."""
    cosines, to_luma, to_rgb, steps = (
        upload(array.astype(np.float32), planes.device)
        for array in (_COSINES, _TO_LUMA_AND_CHROMA, _TO_RGB, rng.uniform(0.8, 3) * _ROUNDING_STEPS)
    )
    blocks = (to_luma @ planes.flatten(1)).view(3, -1, _BLOCK, planes.shape[2] // _BLOCK, _BLOCK)
    rounded = (cosines @ blocks.transpose(2, 3) @ cosines.T / steps).round() * steps
    return (to_rgb @ (cosines.T @ rounded @ cosines).transpose(2, 3).flatten(1)).view(planes.shape)
