"""Drawn crowd scenes with known head positions, for tests, parity checks and benchmarks."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from crowdzoo.errors import CrowdzooError

_OVERSAMPLE = 2
_SKIN = [(244, 208, 177), (224, 172, 130), (190, 134, 94), (141, 92, 60), (96, 62, 42)]
_HAIR = [(22, 18, 16), (45, 32, 24), (84, 56, 34), (150, 112, 60), (170, 168, 165)]


def draw_scene(
    people: int, width: int = 1024, height: int = 768, *, seed: int = 0
) -> tuple[Image.Image, NDArray[np.float32]]:
    """A square seen from above at a slant, and the (x, y) of each head in it."""
    return draw_scene_with_sizes(people, width, height, seed=seed)[:2]


def draw_scene_with_sizes(
    people: int, width: int = 1024, height: int = 768, *, seed: int = 0
) -> tuple[Image.Image, NDArray[np.float32], NDArray[np.float32]]:
    """The same, and each head's diameter."""
    rng = np.random.default_rng(seed)
    heads = _place_heads(rng, people, width, height)
    image = _ground(rng, width * _OVERSAMPLE, height * _OVERSAMPLE)
    pen = ImageDraw.Draw(image)
    for x, y, radius in heads[np.argsort(heads[:, 1])] * _OVERSAMPLE:
        _draw_person(pen, rng, x, y, radius)
    return image.reduce(_OVERSAMPLE), heads[:, :2].astype(np.float32), 2 * heads[:, 2].astype(np.float32)


def _place_heads(rng: np.random.Generator, people: int, width: int, height: int) -> NDArray[np.float64]:
    """Rows of x, y and radius. Heads never overlap, so that each one can be seen."""
    room = np.sqrt(width * height / max(people, 1))
    nearest_radius = np.clip(room * rng.uniform(0.12, 0.2), 4, 14)
    heads = np.empty((people, 3))
    placed = 0
    for _ in range(100 * people):
        depth = rng.random() ** 1.2
        radius = nearest_radius * (0.55 + 0.45 * depth)
        x = 1.5 * radius + rng.random() * (width - 3 * radius)
        y = 1.5 * radius + depth * (height - 4 * radius)
        others = heads[:placed]
        if np.all(np.hypot(others[:, 0] - x, others[:, 1] - y) > 1.4 * (others[:, 2] + radius)):
            heads[placed] = x, y, radius
            placed += 1
            if placed == people:
                break
    if placed < people:
        raise CrowdzooError(f"{people} people do not fit in a scene of {width} x {height}")
    return heads


def _ground(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    tone = rng.uniform(120, 205) + rng.uniform(-14, 14, 3)
    patches = (tone + rng.normal(0, 7, (6, 8, 1))).astype(np.uint8)
    image = Image.fromarray(patches).resize((width, height), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    joint = tuple(int(value) for value in tone * 0.88)
    for share in np.linspace(0, 1, rng.integers(8, 20)):
        pen.line([0, height * share**1.4, width, height * share**1.4], joint, 2)
        pen.line([width * share, 0, width * (2 * share - 0.5), height], joint, 2)
    return image


def _draw_person(pen: ImageDraw.ImageDraw, rng: np.random.Generator, x: float, y: float, r: float) -> None:
    def box(left: float, top: float, right: float, bottom: float) -> list[float]:
        return [x + left * r, y + top * r, x + right * r, y + bottom * r]

    shirt = rng.uniform(30, 200) + rng.uniform(-30, 55, 3)
    trousers = tuple(int(value) for value in rng.uniform(25, 80) + rng.uniform(0, 25, 3))
    skin, hair = _SKIN[rng.integers(len(_SKIN))], _HAIR[rng.integers(len(_HAIR))]
    for side in (-1, 1):
        leg, arm = 0.6 * side, 1.55 * side
        pen.rounded_rectangle(box(leg - 0.52, 4.5, leg + 0.52, rng.uniform(8, 9)), 0.4 * r, trousers)
        pen.rounded_rectangle(box(arm - 0.4, 1.5, arm + 0.4, 5), 0.4 * r, tuple(int(v) for v in shirt * 0.8))
    pen.rounded_rectangle(box(-1.4, 1, 1.4, 5.2), 0.8 * r, tuple(int(value) for value in shirt))
    pen.ellipse(box(-0.9, -1, 0.9, 1.15), skin)
    if rng.random() < 0.35:
        pen.ellipse(box(-0.95, -1.1, 0.95, 0.85), hair)
        return
    pen.chord(box(-0.95, -1.1, 0.95, 0.7), 175, 365, hair)
    for eye in (-0.35, 0.35):
        pen.ellipse(box(eye - 0.11, 0.1, eye + 0.11, 0.32), (40, 30, 28))
