"""From a selection of images to the samplers that a method draws its crops from."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from crowdzoo.config import Resolution
from crowdzoo.exposure import view
from crowdzoo.images import Pixels
from crowdzoo.resolution import first_scale
from crowdzoo.scenes import draw_scene
from crowdzoo.training.data.clutter import draw_clutter
from crowdzoo.training.data.crops import FEWEST_IN_A_CROWD, CropSampler
from crowdzoo.training.data.dataset import Sample
from crowdzoo.training.data.marks import Points
from crowdzoo.training.data.selection import Selection
from crowdzoo.training.data.store import ImageStore
from crowdzoo.training.recipe import DataSettings, Recipe

DRAWN_SCENES = 48
_FIRST_DRAWN_SEED = 1_000_000  # tests and the example picture use low seeds
_EMPTY_IMAGE_WEIGHT = 50  # with favour_crowds, as if it held this many people
_CLUTTER_PICTURES = 96
_NOBODY = np.empty((0, 2), np.float32)
_DECODED_AT_ONCE = 32


def build_samplers(
    selection: Selection, recipe: Recipe, device: torch.device, scratch: Path
) -> tuple[CropSampler, CropSampler | None]:
    """The labelled images' sampler, and the unlabelled images' if there are any."""
    data, seed = recipe.data, recipe.schedule.seed
    images = chain(
        _decoded(selection.labelled, recipe),
        _drawn() if data.drawn_share else (),
        ((draw_clutter(n), _NOBODY) for n in range(_CLUTTER_PICTURES if data.clutter_share else 0)),
    )
    store = ImageStore(images, device, scratch)
    weights = _chances(np.array([len(points) for points in store.points]), len(selection.labelled), data)
    labelled = CropSampler(store, recipe.crops, device, seed, weights)
    if not selection.unlabelled:
        return labelled, None
    # These images have no points, which does not make them sparse.
    crops = replace(
        recipe.crops, images=recipe.crops.unlabelled_images or recipe.crops.images, sparse_scale=()
    )
    store = ImageStore(_decoded(selection.unlabelled, recipe), device, scratch)
    return labelled, CropSampler(store, crops, device, seed + 1)


def _chances(counts: NDArray[np.int64], real: int, data: DataSettings) -> NDArray[np.float64] | None:
    """None gives each image its turn. The first `real` images are photos; drawn ones follow."""
    is_real = np.arange(len(counts)) < real
    weights = np.sqrt(counts * (is_real & data.favour_crowds) + _EMPTY_IMAGE_WEIGHT)
    reserved = [
        (share, members)
        for share, members in (
            (data.drawn_share, ~is_real & (counts > 0)),
            (data.clutter_share, ~is_real & (counts == 0)),
            (data.empty_share, is_real & (counts == 0)),
            (data.sparse_share, is_real & (counts > 0) & (counts < FEWEST_IN_A_CROWD)),
        )
        if members.any() and share > weights[members & is_real].sum() / weights[is_real].sum()
    ]
    if not reserved and not data.favour_crowds:
        return None
    others = is_real.copy()
    for share, members in reserved:
        weights[members] *= share / weights[members].sum()
        others &= ~members
    weights[others] *= (1 - sum(share for share, _ in reserved)) / weights[others].sum()
    return weights


def decode(sample: Sample, resolution: Resolution, brighten: bool) -> tuple[Pixels, Points]:
    picture = sample.open()
    scale = first_scale(picture, resolution)
    factor = np.divide(picture.size_at(scale), (picture.width, picture.height))
    points = _NOBODY if sample.points is None else sample.points
    return view(picture, scale, brighten=brighten), (points * factor).astype(np.float32)


def _decoded(samples: Sequence[Sample], recipe: Recipe) -> Iterator[tuple[Pixels, Points]]:
    work = partial(decode, resolution=recipe.resolution, brighten=recipe.model.brighten)
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as decoders:
        for first in range(0, len(samples), _DECODED_AT_ONCE):
            yield from decoders.map(work, samples[first : first + _DECODED_AT_ONCE])


def _drawn() -> Iterator[tuple[Pixels, Points]]:
    for number, people in enumerate(np.geomspace(3, 500, DRAWN_SCENES).astype(int).tolist()):
        image, heads = draw_scene(people, 768, 576, seed=_FIRST_DRAWN_SEED + number)
        yield np.asarray(image), heads
