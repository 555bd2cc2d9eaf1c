"""The size at which the network sees a picture.

A count should not depend on the camera's megapixels. `auto` starts from a size like that of the training
images, and looks again only where the heads turn out too large or too small.
"""

import math
from collections.abc import Callable

import numpy as np

from crowdzoo.inputs.picture import MAX_SIDE, Picture
from crowdzoo.models.config import Resolution
from crowdzoo.models.decoding import ByScores, BySizes, Decoding
from crowdzoo.results.result import Result

type CountAt = Callable[[float], Result]


def first_scale(picture: Picture, resolution: Resolution, decoding: Decoding) -> float:
    if resolution == "native":
        return 1.0
    if resolution == "auto":
        scale = _halvings(math.sqrt(picture.width * picture.height / decoding.first_look_pixels))
        return decoding.zoom if scale == 1 and max(picture.size_at(decoding.zoom)) <= MAX_SIDE else scale
    return min(1.0, resolution / max(picture.width, picture.height))


def best_look(first: Result, count_at: CountAt, decoding: Decoding, *, has_chances: bool) -> Result:
    """From `auto`'s first look. A density model's scores are no chances: shrinking raises them."""
    if first.sizes is not None:
        return _glance(first, count_at, decoding.by_sizes) or _approach(first, count_at, decoding.by_sizes)
    rules = decoding.by_scores
    further = _step_back(first, count_at, rules) if has_chances else first
    return (
        further if further is not first else _enlarge(_step_closer(first, count_at, rules), count_at, rules)
    )


def _halvings(excess: float) -> float:
    """The largest of 1, 1/2, 1/4 and so on that divides a length by at least this."""
    return 0.5 ** max(0, math.ceil(math.log2(excess)))


def _glance(first: Result, count_at: CountAt, rules: BySizes) -> Result | None:
    """The picture shrunk, if that shows a head too large for the first look, and loses no crowd."""
    scale = _halvings(min(first.width, first.height) / rules.glance_side)
    if scale >= first.scale or first.scores.sum() >= rules.few or _confidence(first) >= rules.sure:
        return None
    glance = count_at(scale)
    assert glance.sizes is not None
    large = (glance.sizes * first.scale > rules.largest) & (glance.scores >= rules.credible)
    distances = np.linalg.norm(first.points[:, None] - glance.points[large], axis=2)
    elsewhere = (distances > glance.sizes[large]).all(axis=1)
    return glance if large.any() and first.scores[elsewhere].sum() < glance.scores.sum() else None


def _approach(result: Result, count_at: CountAt, rules: BySizes) -> Result:
    """Twice the size, while the heads are too small for the network and that finds more of them."""
    scale = result.scale
    while scale < 1 or (scale < 2 and 4 * result.width * result.height <= rules.enlarged_pixels):
        assert result.sizes is not None
        quantile = rules.shrunk_quantile if scale < 1 else rules.enlarged_quantile
        are_small = result.count and np.quantile(result.sizes, quantile) * scale < rules.smallest
        seems_empty = not (result.scores >= rules.credible).any()
        if not are_small and not (seems_empty and scale < rules.searched_scale):
            break
        scale *= 2
        closer = count_at(scale)
        if closer.count > rules.worthwhile_gain * result.count and (closer.scores >= rules.credible).any():
            result = closer
        elif not seems_empty:
            break
    return result


def _step_back(result: Result, count_at: CountAt, rules: ByScores) -> Result:
    """A large head makes a few unsure points, or none. An unsure answer gives way only to a credible one."""

    def evidence(result: Result) -> float:
        return float((result.scores - rules.break_even).sum())

    for scale in [result.scale / 2 ** (step + 1) for step in range(rules.steps_back)]:
        if _confidence(result) >= rules.settled or min(result.picture.size_at(scale)) < rules.shortest_side:
            break
        further = count_at(scale)
        if _confidence(further) >= rules.credible and evidence(further) > evidence(result):
            result = further
    return result


def _step_closer(result: Result, count_at: CountAt, rules: ByScores) -> Result:
    """Towards the picture's own size, while that can show more people."""
    scale = result.scale
    while scale < 1 and not (
        _confidence(result) >= rules.sure
        and _crowding(result, rules.block, rules.roomy_quantile) <= rules.roomy
    ):
        scale *= 2
        closer = count_at(scale)
        gains = closer.scores.sum() > rules.worthwhile_gain * result.scores.sum()
        if gains and _confidence(closer) >= rules.credible:
            result = closer
        elif _confidence(result) >= rules.credible or (scale >= 0.5 and not closer.count):
            break
    return result


def _enlarge(result: Result, count_at: CountAt, rules: ByScores) -> Result:
    """A small picture of a packed crowd gains no detail by it, but its heads get cells of their own."""
    for scale in rules.enlargements:
        is_small = result.width * result.height * scale**2 <= rules.enlarged_pixels
        if is_small and _crowding(result, rules.block, rules.packed_quantile) >= rules.packed:
            larger = count_at(scale)
            if larger.count < rules.worthwhile_gain * result.count:
                break
            result = larger
    return result


def _confidence(result: Result) -> float:
    return float(result.scores.mean()) if result.count else 0.0


def _crowding(result: Result, block: int, quantile: float) -> int:
    """How many heads are in a head's block, at this quantile of the heads."""
    x, y = (result.points * (result.scale / block)).astype(np.int64).T
    blocks = y * (x.max(initial=0) + 1) + x
    return int(np.sort(np.bincount(blocks)[blocks])[int(quantile * result.count)]) if result.count else 0
