"""From a selection of images to the samplers that a method draws its crops from."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from pathlib import Path

import numpy as np
import torch

from crowdzoo.inputs.picture import Pixels
from crowdzoo.models.config import Resolution
from crowdzoo.models.decoding import Decoding
from crowdzoo.predictor.resolution import first_scale
from crowdzoo.scenes import draw_scene_with_sizes
from crowdzoo.training.labels.sample import Sample
from crowdzoo.training.labels.selection import Selection
from crowdzoo.training.recipe import Recipe
from crowdzoo.training.sampling.clutter import draw_clutter
from crowdzoo.training.sampling.crops import CropSampler
from crowdzoo.training.sampling.odds import CLUTTER, DRAWN, Odds, takes_turns
from crowdzoo.training.sampling.store import ImageStore, Labels
from crowdzoo.training.sampling.workers import spare_cores

DRAWN_SCENES = 48
_FIRST_DRAWN_SEED = 1_000_000  # tests and the example picture use low seeds
_CLUTTER_PICTURES = 240
_NOBODY = np.empty((0, 2), np.float32)
_DECODED_AT_ONCE = 64
_MOST_WORKERS = 16


def build_samplers(
    selection: Selection, recipe: Recipe, device: torch.device, scratch: Path, processes: int = 1
) -> tuple[CropSampler, CropSampler | None]:
    """The labelled images' sampler, and the unlabelled images' if there are any."""
    data, seed = recipe.data, recipe.schedule.seed
    images = chain(
        _decoded(selection.labelled, recipe),
        _drawn() if data.drawn_share else (),
        _clutter() if data.clutter_share else (),
    )
    store = ImageStore(images, scratch)
    counts = [len(labels.points) for labels in store.labels]
    counts[: len(selection.labelled)] = [max(len(s.heads), s.people) for s in selection.labelled]
    odds = None if takes_turns(data) else Odds(counts, [labels.group for labels in store.labels], data)
    workers = min(spare_cores() // processes, _MOST_WORKERS) if device.type == "cuda" else 0
    labelled = CropSampler(store, recipe.crops, device, seed, odds, data.sets, workers)
    if not selection.unlabelled:
        return labelled, None
    # These images have no points, which does not make them sparse.
    crops = replace(
        recipe.crops, images=recipe.crops.unlabelled_images or recipe.crops.images, sparse_scale=()
    )
    store = ImageStore(_decoded(selection.unlabelled, recipe), scratch)
    return labelled, CropSampler(store, crops, device, seed + 1, sets=data.sets, workers=workers)


def decode(sample: Sample, resolution: Resolution) -> tuple[Pixels, Labels]:
    picture = sample.open()
    scale = first_scale(picture, resolution, Decoding())
    factor = np.divide(picture.size_at(scale), (picture.width, picture.height), dtype=np.float32)
    points = _NOBODY if sample.points is None else sample.points
    sizes = (
        np.zeros(len(points), np.float32) if sample.points is None or sample.sizes is None else sample.sizes
    )
    labels = Labels(
        points * factor,
        sizes * scale,
        sample.ignored * np.tile(factor, 2),
        sample.group,
        sample.least_scale / scale,
    )
    return picture.pixels(scale), labels


def _decoded(samples: Sequence[Sample], recipe: Recipe) -> Iterator[tuple[Pixels, Labels]]:
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as decoders:
        for some in batched(samples, _DECODED_AT_ONCE):
            yield from decoders.map(partial(decode, resolution=recipe.resolution), some)


def _drawn() -> Iterator[tuple[Pixels, Labels]]:
    for number, people in enumerate(np.geomspace(3, 2400, DRAWN_SCENES).astype(int).tolist()):
        image, points, sizes = draw_scene_with_sizes(people, 768, 576, seed=_FIRST_DRAWN_SEED + number)
        yield np.asarray(image), Labels(points, sizes, group=DRAWN)


def _clutter() -> Iterator[tuple[Pixels, Labels]]:
    for number in range(_CLUTTER_PICTURES):
        yield draw_clutter(number), Labels.of_points(_NOBODY)._replace(group=CLUTTER)
