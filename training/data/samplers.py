"""From a selection of images to the samplers that a method draws its crops from."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch

from crowdzoo.images import Pixels
from crowdzoo.scenes import draw_scene
from crowdzoo.training.data.crops import CropSampler
from crowdzoo.training.data.dataset import Sample
from crowdzoo.training.data.marks import Points
from crowdzoo.training.data.selection import Selection
from crowdzoo.training.data.store import ImageStore
from crowdzoo.training.recipe import Recipe

DRAWN_SCENES = 48
_FIRST_DRAWN_SEED = 1_000_000  # tests and the example picture use low seeds
_EMPTY_IMAGE_WEIGHT = 50  # with favour_crowds, as if it held this many people
_DECODED_AT_ONCE = 32


def build_samplers(
    selection: Selection, recipe: Recipe, device: torch.device, scratch: Path
) -> tuple[CropSampler, CropSampler | None]:
    """The labelled images' sampler, and the unlabelled images' if there are any."""
    data, seed, real = recipe.data, recipe.schedule.seed, len(selection.labelled)
    images = chain(_decoded(selection.labelled, data.max_side), _drawn() if data.drawn_share else ())
    store = ImageStore(images, device, scratch)
    weights = None
    if data.favour_crowds or data.drawn_share:
        counts = np.array([len(points) for points in store.points], float)
        weights = np.sqrt(counts * data.favour_crowds + _EMPTY_IMAGE_WEIGHT)
        weights[:real] *= (1 - data.drawn_share) / weights[:real].sum()
        weights[real:] = data.drawn_share / DRAWN_SCENES
    labelled = CropSampler(store, recipe.crops, device, seed, weights)
    if not selection.unlabelled:
        return labelled, None
    crops = replace(recipe.crops, images=recipe.crops.unlabelled_images or recipe.crops.images)
    store = ImageStore(_decoded(selection.unlabelled, data.max_side), device, scratch)
    return labelled, CropSampler(store, crops, device, seed + 1)


def decode(sample: Sample, max_side: int) -> tuple[Pixels, Points]:
    picture = sample.open()
    scale = min(1, max_side / max(picture.width, picture.height)) if max_side else 1
    factor = np.divide(picture.size_at(scale), (picture.width, picture.height))
    points = np.empty((0, 2)) if sample.points is None else sample.points
    return picture.pixels(scale), (points * factor).astype(np.float32)


def _decoded(samples: Sequence[Sample], max_side: int) -> Iterator[tuple[Pixels, Points]]:
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as decoders:
        for first in range(0, len(samples), _DECODED_AT_ONCE):
            yield from decoders.map(decode, samples[first : first + _DECODED_AT_ONCE], repeat(max_side))


def _drawn() -> Iterator[tuple[Pixels, Points]]:
    for number, people in enumerate(np.geomspace(3, 500, DRAWN_SCENES).astype(int).tolist()):
        image, heads = draw_scene(people, 768, 576, seed=_FIRST_DRAWN_SEED + number)
        yield np.asarray(image), heads
