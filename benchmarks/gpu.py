"""Every GPU check and timing, as one Markdown table.

python benchmarks/gpu.py [--out table.md] [--device cuda] [--only CHECK...]

`--device cpu` rehearses it. It needs no data and no download, and exits with 1 if a check fails.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
import traceback
from itertools import product
from pathlib import Path

import numpy as np
import torch
import training_speed

import crowdzoo
from crowdzoo._util.text import markdown_table
from crowdzoo.backends import GPU_BACKENDS
from crowdzoo.backends.torch import find_device
from crowdzoo.errors import is_installed
from crowdzoo.export.folder import can_export, complete_folder, write_folder
from crowdzoo.nets import build_network
from crowdzoo.nets.scan import ParallelScan, selective_scan
from crowdzoo.predictor.benchmark import timings
from crowdzoo.scenes import draw_scene
from crowdzoo.training.metrics import count_matches
from crowdzoo.training.run import Run, train

BUNDLED = [entry.name for entry in crowdzoo.list_models() if entry.status == "bundled"]
# The targets. A smaller card will miss the first.
H100_FRAMES = {"consistent-point-small": 1000, "consistent-point-nano": 2000}
P2PNET_GAIN = 3


def prediction(device):
    """From host memory to points, in every backend that is installed."""
    image = np.asarray(draw_scene(400, 1920, 1080)[0])
    runtimes = product(GPU_BACKENDS, ["fp16", "fp32"]) if device.type == "cuda" else [("torch", "fp32")]
    for (backend, precision), name in product(runtimes, BUNDLED):
        title = f"{name}, {backend}, {precision}"
        try:
            model = crowdzoo.load(name, backend=backend, device=str(device), precision=precision)
        except crowdzoo.CrowdzooError as error:
            yield (
                f"{title}: {' '.join(str(error).split())}",
                math.nan,
                False if is_installed(backend) else None,
            )
            continue
        expected, result = (
            crowdzoo.load(name, backend="torch", device="cpu", precision="fp32").predict(image),
            model.predict(image),
        )
        same = count_matches(result.points, expected.points, 1) / max(result.count, expected.count)
        yield f"{title}: % of points within 1 px of the CPU's", 100 * same, same >= 0.95
        rate, target = frames_a_second(model, image), H100_FRAMES.get(name) if precision == "fp16" else None
        yield f"{title}: 1080p frames a second", rate, rate >= target if target else None


def frames_a_second(model, image):
    frames = [image] * (25 * model.backend.batch * model.backend.lanes if model.backend.lanes > 1 else 1)
    return len(frames) / statistics.median(timings(lambda: sum(1 for _ in model.stream(frames)), at_least=2))


def published_p2pnet(device):
    width, height = (1430, 910) if device.type == "cuda" else (160, 112)
    image, network = (
        np.asarray(draw_scene(width // 8, width, height)[0]),
        build_network({"family": "p2pnet"}).eval(),
    )
    # Random weights would find a head on half of the anchors.
    network.head.classification[-1].bias.data[0::2] += 5
    with tempfile.TemporaryDirectory() as scratch:
        stored = write_folder(Path(scratch), network, network.config("p2pnet", tile=2048))
        if can_export():
            complete_folder(stored, [])
        normalised = network.to(device).normalise(torch.tensor(image[None], device=device)).contiguous()
        with torch.inference_mode():
            eager = statistics.median(timings(lambda: network.head_map(normalised).sum().item(), at_least=5))
        yield f"P2PNet at {width} x {height}: eager float32 passes a second", 1 / eager, None
        for backend in filter(
            is_installed, GPU_BACKENDS if can_export() and device.type == "cuda" else ["torch"]
        ):
            try:
                model = crowdzoo.load(scratch, backend=backend, device=str(device))
            except crowdzoo.CrowdzooError as error:
                yield f"P2PNet, {backend}: {' '.join(str(error).split())}", math.nan, False
                continue
            gain = eager * frames_a_second(model, image)
            yield (
                f"P2PNet, {backend}, {model.backend.precision}: times that",
                gain,
                gain >= P2PNET_GAIN if device.type == "cuda" else None,
            )


def scan(device):
    shape = (128, 4, 128, 256) if device.type == "cuda" else (16, 1, 16, 8)
    sizes = [shape, shape, shape[3:], (*shape[:3], 1), (*shape[:3], 1)]
    inputs = [
        (torch.rand(size, device=device) * (-1 if len(size) == 1 else 1)).requires_grad_() for size in sizes
    ]
    answers, seconds = [], []
    for form in (selective_scan, ParallelScan.apply):

        def both_passes(form=form):
            y = form(*inputs, True)
            return y, *torch.autograd.grad(y.square().mean(), inputs)

        answers.append(both_passes())
        seconds.append(statistics.median(timings(lambda: both_passes()[-1].sum().item(), at_least=3)))
    gap = max(
        ((ours - plain).abs().max() / plain.abs().max()).item() for ours, plain in zip(*answers, strict=True)
    )
    yield (
        "The scan against its parallel form: largest error in values and gradients, ppm",
        1e6 * gap,
        gap < 1e-3,
    )
    yield "The scan: times as fast as its parallel form", seconds[1] / seconds[0], None


def training(device):
    """Short semi-supervised runs that are stopped and resumed."""
    for name in BUNDLED:
        with tempfile.TemporaryDirectory() as scratch:
            data, out = Path(scratch, "data"), Path(scratch, "model")
            data.mkdir()
            training_speed.drawn_dataset(data)
            for steps in (25, 50):
                settings = [f"schedule.steps={steps}", "method.burn_in=0", "data.labelled_share=0.5"]
                train(
                    Run(
                        name,
                        [data],
                        start_from=name,
                        out=out,
                        resume=True,
                        settings=settings,
                        device=str(device),
                    )
                )
            last = json.loads((out / "training/metrics.jsonl").read_text().splitlines()[-1])
        yield f"{name}, trained and resumed: validation F1 at 8 px", last["f1_8"], last["f1_8"] >= 80


def training_speeds(device):
    recipes = (
        ["consistent-point-nano", "consistent-point-sha"]
        if device.type == "cuda"
        else ["consistent-point-nano"]
    )
    for recipe in recipes:
        for name, value in training_speed.measure(recipe, None, str(device)).items():
            yield f"training {recipe}: {name}", value, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path)
    checks = {own.__name__: own for own in (prediction, published_p2pnet, scan, training_speeds, training)}
    parser.add_argument("--only", nargs="+", choices=checks, default=checks)
    options = parser.parse_args()
    try:
        device = find_device(options.device)
    except crowdzoo.CrowdzooError as error:
        sys.exit(str(error))
    rows = []
    for check in map(checks.get, options.only):
        try:
            for name, value, passed in check(device):
                rows.append((name, f"{value:.2f}", {True: "pass", False: "FAIL", None: ""}[passed]))
                print(*rows[-1], file=sys.stderr)
        except Exception as error:  # time on a GPU is dear, so the other checks still run
            traceback.print_exc()
            rows.append((check.__name__, " ".join(repr(error).split())[:200], "FAIL"))
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    table = markdown_table([f"{hardware}, PyTorch {torch.__version__}", "Figure", "Check"], rows) + "\n"
    print(table, end="")
    if options.out:
        options.out.write_text(table)
    sys.exit(any(row[2] == "FAIL" for row in rows))


if __name__ == "__main__":
    main()
