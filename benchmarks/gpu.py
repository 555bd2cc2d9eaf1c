"""Every GPU check and timing, as one Markdown table.

python benchmarks/gpu.py [--out table.md] [--device cuda]

`--device cpu` rehearses it. It needs no data and no download, and exits with 1 if a check fails.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import training_speed

import crowdzoo
from crowdzoo.backends.torch import fastest_precision, find_device
from crowdzoo.benchmark import timings
from crowdzoo.scenes import draw_scene
from crowdzoo.training.metrics import count_matches
from crowdzoo.training.run import Run, train


def prediction(device):
    image = np.asarray(draw_scene(400, 1920, 1080)[0])
    expected = crowdzoo.load(backend="torch", device="cpu", precision="fp32").predict(image)
    for precision in dict.fromkeys(["fp32", fastest_precision(device)]):
        model = crowdzoo.load(backend="torch", device=str(device), precision=precision)
        result = model.predict(image)
        same = count_matches(result.points, expected.points, 1) / max(result.count, expected.count)
        yield f"nano in {precision}: % of points within 1 px of the CPU's", 100 * same, same >= 0.95
        seconds = statistics.median(timings(lambda model=model: model.predict(image), at_least=10))
        yield f"nano in {precision}: 1080p arrays a second", 1 / seconds, None


def training(device):
    """A short semi-supervised run that is stopped and resumed."""
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "data"), Path(scratch, "model")
        data.mkdir()
        training_speed.drawn_dataset(data)
        for steps in (25, 50):
            settings = [f"schedule.steps={steps}", "method.burn_in=0", "data.labelled_share=0.5"]
            name = "consistent-point-nano"
            train(
                Run(
                    name, [data], start_from=name, out=out, resume=True, settings=settings, device=str(device)
                )
            )
        last = json.loads((out / "training/metrics.jsonl").read_text().splitlines()[-1])
    yield "Consistent-Point, resumed: validation F1 at 8 px", last["f1_8"], last["f1_8"] >= 85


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
    options = parser.parse_args()
    try:
        device = find_device(options.device)
    except crowdzoo.CrowdzooError as error:
        sys.exit(str(error))
    rows = []
    for check in (prediction, training_speeds, training):
        try:
            for name, value, passed in check(device):
                rows.append((name, f"{value:.2f}", {True: "pass", False: "FAIL", None: ""}[passed]))
        except Exception as error:  # time on a GPU is dear, so the other checks still run
            rows.append((check.__name__, " ".join(repr(error).split())[:200], "FAIL"))
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    lines = [(f"{hardware}, PyTorch {torch.__version__}", "Figure", "Check"), ("---",) * 3, *rows]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    print(table, end="")
    if options.out:
        options.out.write_text(table)
    sys.exit(any(row[2] == "FAIL" for row in rows))


if __name__ == "__main__":
    main()
