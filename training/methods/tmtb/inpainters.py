"""Ways to paint a new background. Each returns a whole picture; the caller keeps the people's pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.picture import Pixels
from crowdzoo.training.recipe import require_within

Inpainter = Callable[[Pixels, NDArray[np.bool_], np.random.Generator], Pixels]
"""From a picture and the mask of its background."""

_PLACES = (
    "city square", "railway platform", "shopping street", "stadium stand", "beach", "park lawn",
    "airport hall", "market with closed stalls", "temple courtyard", "forest clearing", "harbour quay",
    "concert hall", "car park", "underpass", "mountain road", "school yard",
)  # fmt: skip
_CONDITIONS = (
    "at noon", "at sunrise", "at dusk", "at night under street lamps", "in heavy rain", "in thick fog",
    "in falling snow", "under an overcast sky", "in harsh backlight", "lit by coloured spotlights",
)  # fmt: skip
_NEGATIVE_PROMPT = "people, faces, deformed limbs, text, illustration"
_SIDE_MULTIPLE = 64


@dataclass(frozen=True)
class InpaintingSettings:
    kind: Literal["diffusion", "mix", "none"] = "diffusion"
    model: str = "diffusers/stable-diffusion-xl-1.0-inpainting-0.1"
    """A Hub repository or a folder, with safetensors weights."""
    variant: str = "fp16"
    """The weights' file variant, or "" for the plain files."""
    steps: int = 30
    guidance: float = 7.0
    device: str = ""
    """By default, the training device."""
    workers: int = 1
    refresh: float = 0.08
    """All images are painted anew after each such share of the run."""
    crops: int = 2
    """The most inpainted crops in a step."""

    def __post_init__(self) -> None:
        require_within(self, 1, 1000, "steps", "workers", "crops")
        require_within(self, 1e-4, 1, "refresh")

    @property
    def model_name(self) -> str:
        """For the card, which must not give away its owner's folders."""
        return Path(self.model).name


def diffusion_inpainter(settings: InpaintingSettings, device: torch.device) -> Inpainter:
    from diffusers import AutoPipelineForInpainting

    pipeline = AutoPipelineForInpainting.from_pretrained(
        settings.model,
        variant=settings.variant or None,
        use_safetensors=True,
        torch_dtype=torch.float16 if device.type == "cuda" else torch.float32,
    ).to(device)
    pipeline.set_progress_bar_config(disable=True)
    denoiser = pipeline.components.get("unet") or pipeline.transformer
    trained_side = denoiser.config.sample_size * pipeline.vae_scale_factor

    def paint(pixels: Pixels, background: NDArray[np.bool_], rng: np.random.Generator) -> Pixels:
        scale = trained_side / math.sqrt(background.size) / _SIDE_MULTIPLE
        height, width = (_SIDE_MULTIPLE * max(1, round(scale * side)) for side in background.shape)
        output = pipeline(
            prompt=f"a photograph of a deserted {rng.choice(_PLACES)} {rng.choice(_CONDITIONS)}",
            negative_prompt=_NEGATIVE_PROMPT,
            image=Image.fromarray(pixels),
            mask_image=Image.fromarray(background).convert("L"),
            height=height,
            width=width,
            num_inference_steps=settings.steps,
            guidance_scale=settings.guidance,
            generator=torch.Generator().manual_seed(int(rng.integers(2**62))),
            output_type="np",
        )
        if any(getattr(output, "nsfw_content_detected", None) or ()):
            return pixels  # its safety checker has blacked the picture out
        if not np.isfinite(output.images).all():
            raise CrowdzooError(f"{settings.model} gave values that are not numbers")
        return _resized((255 * output.images[0]).round().astype(np.uint8), pixels)

    return paint


def mixing_inpainter(other_picture: Callable[[np.random.Generator], Pixels]) -> Inpainter:
    """The paper's background-only Mixup, with another training image."""

    def paint(pixels: Pixels, background: NDArray[np.bool_], rng: np.random.Generator) -> Pixels:
        other = _resized(other_picture(rng), pixels)
        return np.asarray(Image.blend(Image.fromarray(pixels), Image.fromarray(other), rng.uniform(0.3, 1)))

    return paint


def _resized(pixels: Pixels, like: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize(like.shape[1::-1], Image.Resampling.BICUBIC))
