"""For the ablation: Consistent-Point's pseudo-points against the labels that training was not given."""

import json
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from scipy.spatial import KDTree

from crowdzoo.training.methods.consistent_point import ConsistentPoint
from crowdzoo.training.methods.consistent_point.pseudo_points import pseudo_points
from crowdzoo.training.metrics import count_matches

COLUMNS = ("Precision, %", "Recall, %", "Distance to the head, px", "Drift in an epoch, px")
_IMAGES, _SIDE, _RADIUS = 48, 256, 8
_REPORTED = (0.45, 0.7, 1.0)  # shares of the run


@contextmanager
def followed(withheld, log):
    """Meanwhile, each epoch's end adds a line to the log."""
    after_step, last = ConsistentPoint.after_step, []
    images, truths = zip(*map(_centre, withheld[:: max(1, len(withheld) // _IMAGES)]), strict=True)

    def look(method, step):
        after_step(method, step)
        if (step.index + 1) % step.steps_per_epoch:
            return
        found = [_taught(method, image) for image in images]
        matched = sum(count_matches(*pair, _RADIUS) for pair in zip(found, truths, strict=True))
        shares = [100 * matched / max(1, sum(map(len, points))) for points in (found, truths)]
        figures = [*shares, _distance(found, truths), _distance(found, last or found)]
        with log.open("a") as file:
            print(json.dumps([step.progress, *figures]), file=file)
        last[:] = found

    with patch.object(ConsistentPoint, "after_step", look):
        yield


def read(log):
    """For each column, its course over the run."""
    if not log.exists():
        return []
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    looks = [min(lines, key=lambda line: abs(line[0] - share))[1:] for share in _REPORTED]
    return [", ".join(f"{value:.1f}" for value in course) for course in zip(*looks, strict=True)]


def _centre(sample):
    pixels = sample.open().pixels()
    top, left = (max(0, (side - _SIDE) // 2) for side in pixels.shape[:2])
    heads = sample.heads - (left, top)
    image = torch.tensor(pixels[None, top : top + _SIDE, left : left + _SIDE]).float()
    return image, heads[((heads >= 0) & (heads < _SIDE)).all(1)]


@torch.no_grad()
def _taught(method, image):
    proposals = method.partner.eval().propose(image.to(method.partner.mean.device))
    everywhere = proposals.logits.new_ones(1, *proposals.cells)
    heads, weights = pseudo_points(proposals, method.settings.neighbours, everywhere)
    return heads.points[weights > 0].cpu().numpy()


def _distance(found, others):
    """The mean distance to the nearest other point, where one is within the radius."""
    gaps = np.concatenate(
        [KDTree(other).query(points)[0] for points, other in zip(found, others, strict=True)]
    )
    return float(gaps[gaps <= _RADIUS].mean()) if (gaps <= _RADIUS).any() else 0.0
