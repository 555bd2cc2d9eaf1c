"""What the student sees of an unlabelled crop."""

import math

import numpy as np
import torch
from torch import Tensor

from crowdzoo.models.config import STRIDE
from crowdzoo.training.sampling.colour import recolour
from crowdzoo.training.sampling.store import upload

PATCH = 32


def strong_view(images: Tensor, rng: np.random.Generator) -> Tensor:
    return recolour(images, 0.4, 0.2, rng, hue=0.1, share=0.8)


def hide_patches(
    images: Tensor, share: float, mean: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The crops with some patches in the mean colour, which normalises to 0, and the hidden cells."""
    batch, side = len(images), images.shape[1] // PATCH
    chosen = rng.random((batch, side * side)).argsort(axis=1) < math.ceil(share * side * side)
    patches = upload(chosen.reshape(batch, side, side), images.device)
    pixels, cells = (
        patches.repeat_interleave(n, 1).repeat_interleave(n, 2) for n in (PATCH, PATCH // STRIDE)
    )
    return torch.where(pixels[..., None], mean.flatten(), images), cells
