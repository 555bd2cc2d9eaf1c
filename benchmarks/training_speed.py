"""Training speed against a plain float32 loop, and where a step's time goes.

python benchmarks/training_speed.py [--data DIR] [--recipe NAME] [--device D]
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from crowdzoo.backends.torch import find_device
from crowdzoo.nets import build_network
from crowdzoo.scenes import draw_scene
from crowdzoo.training.cpu import keep_freed_memory
from crowdzoo.training.labels.dataset import find_dataset
from crowdzoo.training.labels.selection import select
from crowdzoo.training.loop import Loop
from crowdzoo.training.methods import base, consistent_point
from crowdzoo.training.methods.base import find_method
from crowdzoo.training.methods.consistent_point import compact
from crowdzoo.training.processes import Processes
from crowdzoo.training.recipe import load_recipe
from crowdzoo.training.sampling.crops import CropSampler
from crowdzoo.training.sampling.samplers import build_samplers

WARM_STEPS, TIMED_STEPS = 10, 40
ALONE = ["method.teacher=''", "schedule.compile=false", "crops.images=16"]
PLAIN = ["schedule.precision=fp32", "method.match_window=0", "optimizer.kind=adam", "optimizer.frozen=[]"]
PLAIN += ["schedule.average_decay=0"]


def measure(recipe_name, data, device_name):
    """Both loops see the same crops. The plain one goes first, before the allocator is tuned."""
    device = find_device(device_name)
    ours, plain = (load_recipe(recipe_name, [*ALONE, *more]) for more in ([], PLAIN))
    with tempfile.TemporaryDirectory() as scratch:
        dataset = find_dataset(data or drawn_dataset(Path(scratch)))
        selection = replace(select([dataset], ours.data, 0), unlabelled=[])
        sampler, _ = build_samplers(selection, ours, device, Path(scratch))
        plain_loop = build_loop(plain, sampler, device)
        plain_loop.method.to(memory_format=torch.contiguous_format)
        plain_seconds = step_seconds(plain_loop, device)
        keep_freed_memory()
        loop = build_loop(ours, sampler, device)
        seconds = step_seconds(loop, device)
        shares = time_shares(loop, device)
    crops = ours.crops.images * ours.crops.per_image
    return {
        "crops a second": crops / seconds,
        "plain loop, crops a second": crops / plain_seconds,
        "times the plain loop": plain_seconds / seconds,
        **{f"{part}, % of a step": 100 * share for part, share in shares.items()},
    }


def drawn_dataset(folder):
    for number, people in enumerate(np.geomspace(30, 1500, 24).astype(int)):
        image, heads = draw_scene(people, seed=number)
        image.save(folder / f"{number}.jpg")
        np.savetxt(folder / f"{number}.txt", heads)
    return folder


def build_loop(recipe, sampler, device):
    torch.manual_seed(0)
    method = find_method(recipe.method)(recipe.method, lambda: build_network(recipe.network))
    return Loop(recipe, method, sampler, None, Processes(device), len(sampler))


def timed(work, device):
    """`work`, wrapped to return its seconds as well."""

    def run(*arguments):
        wait_for(device)
        started = time.perf_counter()
        answer = work(*arguments)
        wait_for(device)
        return answer, time.perf_counter() - started

    return run


def wait_for(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def step_seconds(loop, device):
    step = timed(loop.take_step, device)
    return statistics.mean([step(loop.method, 0)[1] for _ in range(WARM_STEPS + TIMED_STEPS)][WARM_STEPS:])


def time_shares(loop, device):
    spent = Counter()

    def watched(part, work):
        def run(*arguments):
            answer, seconds = timed(work, device)(*arguments)
            spent[part] += seconds
            return answer

        return run

    parts = [
        ("crops", CropSampler, "draw"),
        ("crops", base.Step, "spoiled"),
        ("matching", consistent_point, "match"),
        ("matching", compact, "match_greedily"),
    ]
    with ExitStack() as patches:
        for part, owner, name in parts:
            patches.enter_context(mock.patch.object(owner, name, watched(part, getattr(owner, name))))
        total = sum(timed(loop.take_step, device)(loop.method, 0)[1] for _ in range(TIMED_STEPS))
    return {part: seconds / total for part, seconds in spent.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="by default, drawn scenes")
    parser.add_argument("--recipe", default="consistent-point-nano")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for name, value in measure(options.recipe, options.data, options.device).items():
        print(f"{name:32}{value:8.2f}")
