"""Changes of colour, drawn for each crop and applied to the batch as one matrix product."""

import numpy as np
import torch
from torch import Tensor

from crowdzoo.training.sampling.store import upload

LUMA = np.array([0.299, 0.587, 0.114])
_MID_GREY = 115
_ABOUT_GREY_AXIS = np.cross(np.eye(3), np.ones(3) / np.sqrt(3))


def recolour(
    images: Tensor,
    strength: float,
    grey_share: float,
    rng: np.random.Generator,
    *,
    hue: float = 0.0,
    share: float = 1.0,
) -> Tensor:
    """Brightness, contrast and saturation change by up to `strength`, and hue by up to `hue` of a turn.

    That happens to `share` of the crops. Apart from it, `grey_share` of them lose their colour.
    """
    if not strength and not grey_share:
        return images
    batch, height, width, _ = images.shape
    changed = rng.random((batch, 1, 1)) < share
    brightness, contrast, saturation = 1 + changed * rng.uniform(-strength, strength, (3, batch, 1, 1))
    saturation = saturation * (rng.random((batch, 1, 1)) >= grey_share)
    angle = changed * 2 * np.pi * rng.uniform(-hue, hue, (batch, 1, 1))
    turn = np.cos(angle) * np.eye(3) + (1 - np.cos(angle)) / 3 + np.sin(angle) * _ABOUT_GREY_AXIS
    mixing = brightness * contrast * (saturation * turn + (1 - saturation) * LUMA)
    shift = brightness * (1 - contrast) * _MID_GREY
    planes = images.permute(0, 3, 1, 2).flatten(2)
    offsets, matrices = (upload(array.astype(np.float32), images.device) for array in (shift, mixing))
    mixed = torch.baddbmm(offsets, matrices, planes)
    return mixed.clamp_(0, 255).view(batch, 3, height, width).permute(0, 2, 3, 1)
