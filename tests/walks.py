"""Heads that walk about, as a model would report them."""

import numpy as np

from crowdzoo import Result
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture

WIDTH, HEIGHT = 960, 540
_STEPS = 50  # a second
_CANVAS = np.zeros((HEIGHT, WIDTH, 3), np.uint8)


def result_of(points, feed=None, time=None, sizes=None):
    picture = Picture(_CANVAS, source="camera")
    picture.feed, picture.time = feed, time
    points = np.array(points, np.float32).reshape(-1, 2)
    sizes = None if sizes is None else np.broadcast_to(sizes, len(points)).astype(np.float32)
    return Result(picture, points, np.ones(len(points), np.float32), 1, sizes=sizes)


def walk(seed, people, head, seconds=12, both_ways=True):
    """(steps, walkers) of x + iy. About `people` are in view, and they sway, turn and change their pace."""
    rng = np.random.default_rng(seed)
    margin = 8 * head * seconds
    walkers = round(people * (1 + 2 * margin / WIDTH))
    starts = rng.uniform(-margin, WIDTH + margin, walkers) + 1j * rng.uniform(0, HEIGHT, walkers)
    times = np.arange(seconds * _STEPS)[:, None] / _STEPS

    def wave(period):
        return np.sin(2 * np.pi * (times / (period * rng.uniform(0.7, 1.4, walkers)) + rng.random(walkers)))

    ways = rng.choice([1, -1 if both_ways else 1], walkers)
    speeds = head * ways * rng.uniform(3, 9, walkers) * (1 + 0.3 * wave(4))
    return starts + np.cumsum(speeds * np.exp(0.5j * wave(6)), axis=0) / _STEPS + 0.15j * head * wave(0.55)


def seen(paths, head, rate, *, sized, seed=0):
    """With jitter, a tenth of the heads missed, stretches in hiding, and some heads that are not there."""
    rng, feed = np.random.default_rng(seed), Feed("camera")
    sizes, hiding = head * rng.uniform(0.85, 1.15, paths.shape[1]), rng.uniform(0, 10, paths.shape[1])
    for step in range(0, len(paths), round(_STEPS / rate)):
        time, places = step / _STEPS, paths[step]
        shown = in_view(places) & (rng.random(len(places)) > 0.1) & ((time - hiding) % 10 > 0.5)
        points = np.column_stack([places.real, places.imag])[shown] + rng.normal(
            0, head / 10, (shown.sum(), 2)
        )
        false = rng.random((rng.poisson(0.03 * len(points)), 2)) * (WIDTH, HEIGHT)
        measured = np.append(sizes[shown], [head] * len(false)) * rng.lognormal(
            0, 0.1, len(points) + len(false)
        )
        yield result_of(np.vstack([points, false]), feed, time, measured if sized else None)


def in_view(places):
    return (np.abs(places.real / WIDTH - 0.5) < 0.5) & (np.abs(places.imag / HEIGHT - 0.5) < 0.5)


def crossings(paths, share):
    """To the right and to the left, over an upright line at this share of the width."""
    turns = np.diff((paths.real > share * WIDTH).astype(int), axis=0) * in_view(paths[1:])
    return (turns > 0).sum(), (turns < 0).sum()
