"""Fit a model's ranges by conformalised quantile regression (Romano et al., NeurIPS 2019)."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageFilter
from scipy.optimize import linprog

from crowdzoo.models.calibration import CLUES, Calibration
from crowdzoo.predictor.model import Model
from crowdzoo.results.ranges import clues
from crowdzoo.training.labels.sample import Sample

COVERAGE = 0.9
FEWEST_PHOTOS = 20
"""With fewer, only a starting model's ranges can be checked and widened."""

_MOST_PHOTOS = 400
_FOLDS = 8
_SHRINKING = 3e-4  # of the weights towards zero, against the mean pinball loss


def compressed(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


SPOILS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "halved": lambda image: compressed(image.reduce(2), 50),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "dark": lambda image: compressed(ImageEnhance.Brightness(image).enhance(0.2), 80),
}


class Observation(NamedTuple):
    group: str
    photo: int
    counted: int
    true_count: int
    clues: list[float]


def calibrate(
    model: Model, samples: Sequence[Sample], start: Calibration | None = None
) -> Calibration | None:
    """`samples` must not have been trained on. `start` is that of the model it was adapted from."""
    if len(samples) < FEWEST_PHOTOS and not (start and samples):
        return None
    seen = observe(model, samples[:: math.ceil(len(samples) / _MOST_PHOTOS)], start or Calibration({}, {}))
    if start is None or len(samples) >= FEWEST_PHOTOS:
        return fit(seen, start or Calibration({}, {}))
    # A few photos can show that a range is too narrow, but hardly that it is too wide.
    ends = np.array([[weights.get(name, 0) for name in CLUES] for weights in (start.low, start.high)])
    table, errors = _arrays(seen, start)
    return _widened(start, ends, _margins(table @ ends.T, errors).clip(0), start.photos)


def observe(model: Model, samples: Sequence[Sample], rules: Calibration) -> list[Observation]:
    """Each photo as it is, and in each spoiled form."""
    seen = []
    for number, sample in enumerate(samples):
        photo = Image.fromarray(sample.open().pixels())
        for image in (photo, *(spoil(photo) for spoil in SPOILS.values())):
            result = model.predict(image)
            assert result.quality is not None
            # People in ignored regions are no error.
            spared = result.count - len(sample.to_score(result.points * (photo.width / image.width)))
            found = clues(result.scores, result.sizes_in_detail, result.quality, rules)
            row = [found[name] for name in CLUES]
            seen.append(Observation(sample.group, number, result.count, len(sample.heads) + spared, row))
    return seen


def fit(seen: Sequence[Observation], rules: Calibration) -> Calibration:
    """The margins come from photos that the weights were not fitted on."""
    table, errors = _arrays(seen, rules)
    photos = np.array([one.photo for one in seen])
    folds = photos % _FOLDS
    unseen = np.empty((len(seen), 2))
    for fold in np.unique(folds):
        unseen[folds == fold] = table[folds == fold] @ _ends(table[folds != fold], errors[folds != fold]).T
    # A picture of nobody is nearly always right, and would make up for ranges that miss crowds.
    peopled = np.array([one.true_count > 0 or one.counted > 0 for one in seen])
    margins = _margins(unseen[peopled], errors[peopled]) if peopled.any() else np.zeros(2)
    return _widened(rules, _ends(table, errors), margins, len(set(photos)))


def _arrays(
    seen: Sequence[Observation], rules: Calibration
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    errors = [math.log((one.true_count + rules.few) / (one.counted + rules.few)) for one in seen]
    return np.array([one.clues for one in seen]), np.array(errors)


def _ends(table: NDArray[np.float64], errors: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array([_quantile_weights(table, errors, (1 + side * COVERAGE) / 2) for side in (-1, 1)])


def _quantile_weights(
    table: NDArray[np.float64], errors: NDArray[np.float64], share: float
) -> NDArray[np.float64]:
    """From the dual of the pinball loss with an L1 penalty, which has only two constraints for each clue."""
    penalties = np.where(np.array(CLUES) == "always", 0, _SHRINKING * len(errors))
    solution = linprog(
        -errors, np.vstack([table.T, -table.T]), np.tile(penalties, 2), bounds=(share - 1, share)
    )
    upper, lower = np.split(solution.ineqlin.marginals, 2)
    return lower - upper


def _margins(ends: NDArray[np.float64], errors: NDArray[np.float64]) -> NDArray[np.float64]:
    """How far each end must move outwards for it to miss one count in twenty."""
    misses = np.column_stack([ends[:, 0] - errors, errors - ends[:, 1]])
    return np.quantile(misses, min(1, (1 + COVERAGE) / 2 * (1 + 1 / len(misses))), axis=0, method="higher")


def _widened(
    rules: Calibration, ends: NDArray[np.float64], margins: NDArray[np.float64], photos: int
) -> Calibration:
    ends = ends + np.outer(margins * (-1, 1), np.array(CLUES) == "always")
    low, high = (dict(zip(CLUES, weights.round(4).tolist(), strict=True)) for weights in ends)
    return replace(rules, low=low, high=high, photos=photos)
