"""Labels for images that have none: the heads on which a teacher's mirrored and rescaled views agree.

This is Consistent-Point's idea, once for each image. A head's place is the mean over the views. Where the
views disagree, the image is left to the method's own pseudo-points, which weigh by their certainty.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from crowdzoo.predictor.model import Model
from crowdzoo.results.matching import assign, nearest
from crowdzoo.training.labels.sample import Sample

type _Heads = NDArray[np.floating]
"""x, y and size."""

_ZOOMS = (0.8, 1.0, 1.2, 1.45)
"""Of the scale that the teacher would choose. Each is seen plain and mirrored."""
_AGREEING, _DOUBTFUL = 0.5, 0.3  # shares of the views
_REACH = 0.6  # of a head's size
_USUAL_SIZE, _LEAST_SIZE = 16, 8  # pixels, as the network sees them


def taught(sample: Sample, teacher: Model) -> Sample:
    views = list(_views(sample, teacher))
    sums, votes = np.empty((0, 3)), np.empty(0)
    for heads in views:
        known, own = _pairs(sums / votes[:, None], heads)
        sums[known] += heads[own]
        votes[known] += 1
        new = np.delete(heads, own, axis=0)
        sums, votes = np.vstack([sums, new]), np.append(votes, np.ones(len(new)))
    heads, shares = (sums / votes[:, None]).astype(np.float32), votes / len(views)
    sure, unsure = heads[shares >= _AGREEING], heads[(shares >= _DOUBTFUL) & (shares < _AGREEING)]
    reach = unsure[:, 2:] / 2
    return replace(
        sample,
        points=sure[:, :2].copy(),
        sizes=sure[:, 2].copy() if "sizes" in teacher.config.outputs else None,
        ignored=np.hstack([unsure[:, :2] - reach, unsure[:, :2] + reach]),
        training_only=True,
    )


def _views(sample: Sample, teacher: Model) -> Iterator[_Heads]:
    picture = sample.open()
    usual = teacher.predict(picture).scale
    for zoom in _ZOOMS:
        pixels = picture.pixels(usual * zoom)
        to_original = np.divide((picture.width, picture.height), pixels.shape[1::-1], dtype=np.float32)
        for mirrored in (False, True):
            found = teacher.predict(np.ascontiguousarray(pixels[:, ::-1]) if mirrored else pixels, scale=1)
            x, y = found.points.T
            points = np.column_stack([found.width - x if mirrored else x, y]) * to_original
            sizes = np.full_like(x, _USUAL_SIZE) if found.sizes is None else found.sizes.clip(_LEAST_SIZE)
            yield np.column_stack([points, sizes * to_original.mean()])


def _pairs(known: _Heads, seen: _Heads) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    if not len(known) or not len(seen):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    distances, near = nearest(known[:, 0] + 1j * known[:, 1], seen[:, 0] + 1j * seen[:, 1], 3)
    return assign(near, 1 - distances / (_REACH * seen[:, 2:]))[::-1]
