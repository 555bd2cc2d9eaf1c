"""The size at which the network sees a picture.

A count should not depend on the camera's megapixels. `auto` starts from a size like that of the training
images, and looks again only where the heads turn out too large or too small.
"""

import math
from collections.abc import Callable

import numpy as np

from crowdzoo.config import Resolution
from crowdzoo.decoding import ByScores, BySizes, Decoding
from crowdzoo.images import Picture
from crowdzoo.result import Result

type CountAt = Callable[[float], Result]


def first_scale(picture: Picture, resolution: Resolution, decoding: Decoding) -> float:
    if resolution == "native":
        return 1.0
    if resolution == "auto":
        return _halved_to(decoding.first_look_pixels, picture)
    return min(1.0, resolution / max(picture.width, picture.height))


def best_look(first: Result, count_at: CountAt, decoding: Decoding, *, has_chances: bool) -> Result:
    """From `auto`'s first look. A density model's scores are no chances: shrinking raises them."""
    if first.sizes is not None:
        return _by_sizes(first, count_at, decoding.by_sizes)
    rules = decoding.by_scores
    further = _step_back(first, count_at, rules) if has_chances else first
    return (
        further if further is not first else _enlarge(_step_closer(first, count_at, rules), count_at, rules)
    )


def _halved_to(pixels: int, picture: Picture) -> float:
    return 0.5 ** max(0, math.ceil(math.log(picture.width * picture.height / pixels, 4)))


def _by_sizes(first: Result, count_at: CountAt, rules: BySizes) -> Result:
    return first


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
