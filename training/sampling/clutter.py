"""Drawn pictures of nobody: blank frames, noise, print, and heaps of shapes that pass for distant heads."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from crowdzoo.inputs.picture import Pixels
from crowdzoo.training.calibration import compressed

_SIDE = 512


def draw_clutter(seed: int) -> Pixels:
    rng = np.random.default_rng(seed)
    kinds = (_blank, _print, _lattice, *[_noise] * 2, *[_heap] * 3, *[_dark_noise, _brightened_noise] * 2)
    return np.asarray(kinds[seed % len(kinds)](rng))


def _colour(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple((rng.uniform(-40, 295) + rng.normal(0, 30, 3)).clip(0, 255).astype(int).tolist())


def _blank(rng: np.random.Generator) -> Image.Image:
    return Image.new("RGB", (_SIDE, _SIDE), _colour(rng))


def _noise(rng: np.random.Generator) -> Image.Image:
    grains, channels = _SIDE // rng.choice([1, 1, 2, 4]), rng.choice([1, 3])
    values = _colour(rng) + rng.normal(0, rng.uniform(10, 100), (grains, grains, channels))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8)).resize((_SIDE, _SIDE))


def _dark_noise(rng: np.random.Generator) -> Image.Image:
    """A camera at night. A network that knows only dark crowds takes this for one."""
    grains, channels = int(_SIDE / rng.uniform(1, 14)), rng.choice([1, 3])
    values = rng.normal(rng.uniform(3, 45, 1), rng.uniform(1.5, 8), (grains, grains, channels)) + np.zeros(3)
    image = Image.fromarray(values.clip(0, 255).astype(np.uint8)).resize((_SIDE, _SIDE))
    return compressed(image, int(rng.integers(30, 90)))


def _brightened_noise(rng: np.random.Generator) -> Image.Image:
    """As a model that brightens dark pictures sees that camera."""
    dark = np.asarray(_dark_noise(rng))
    return Image.fromarray((dark * rng.uniform(1.5, 8)).clip(0, 255).astype(np.uint8))


def _print(rng: np.random.Generator) -> Image.Image:
    image, size = _blank(rng), int(rng.integers(9, 40))
    letters = rng.choice(list(string.ascii_letters + string.digits + " " * 12), (_SIDE // size, 120))
    text = "\n".join("".join(line) for line in letters)
    ImageDraw.Draw(image).text((0, 0), text, _colour(rng), ImageFont.load_default(size))
    return image


def _lattice(rng: np.random.Generator) -> Image.Image:
    image, pitch, colour = _blank(rng), int(rng.integers(8, 48)), _colour(rng)
    pen, size = ImageDraw.Draw(image), pitch * rng.uniform(0.3, 0.8)
    shape = pen.ellipse if rng.random() < 0.6 else pen.rectangle
    for x in range(0, _SIDE, pitch):
        for y in range(0, _SIDE, pitch):
            shape((x, y, x + size, y + size), colour)
    return image


def _heap(rng: np.random.Generator) -> Image.Image:
    image = _blank(rng).resize((2 * _SIDE, 2 * _SIDE))
    pen, palette = ImageDraw.Draw(image), np.array([_colour(rng) for _ in range(rng.integers(2, 9))])
    smallest = rng.uniform(6, 30)
    for size in smallest * (1 + rng.pareto(2.5, int(rng.uniform(0.1, 1) * (2 * _SIDE / smallest) ** 2))):
        corner = rng.uniform(-size, 2 * _SIDE, 2)
        colour = (rng.choice(palette) * rng.uniform(0.6, 1.2)).clip(0, 255).astype(int)
        pen.ellipse([*corner, *(corner + size * rng.uniform(0.6, 1.4, 2))], tuple(colour))
    return image.reduce(2)
