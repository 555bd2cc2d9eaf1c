import json
from pathlib import Path
from typing import Annotated

import typer

from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import print_table, printable, say

_COLUMNS = {
    "backend": "Backend",
    "device": "Device",
    "precision": "Precision",
    "cold_start_ms": "Cold ms",
    "latency_ms": "Median ms",
    "p99_ms": "p99 ms",
    "images_per_second": "Images/s",
    "peak_mb": "Peak MB",
    "count_drift_percent": "Drift %",
    "speedup": "x baseline",
}


def bench(
    model: options.Model = None,
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default a drawn scene, as a 1024 x 768 JPEG.")
    ] = None,
    as_json: options.Json = False,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Time a model in every backend and precision that you do not fix, against the published P2PNet."""
    from crowdzoo.predictor.benchmark import run_benchmark

    say("This wants an otherwise idle machine.")
    figures = run_benchmark(model, image=image, backend=backend, device=device, precision=precision, say=say)
    if as_json:
        print(json.dumps(figures))
    else:
        print(printable("{model}, {width} x {height}. The first row is what predict uses.".format(**figures)))
        print_table(list(_COLUMNS.values()), [[run[key] for key in _COLUMNS] for run in figures["runs"]])
        if figures["baseline_ms"]:
            print(
                f"Baseline: {figures['baseline_ms']} ms (P2PNet's forward pass, eager float32 PyTorch, CPU)"
            )
        if figures["skipped"]:
            say("The other choices cannot run here. --json gives the reasons.")
    if not figures["baseline_ms"]:
        say('The baseline needs PyTorch. In the crowdzoo checkout, run: pip install ".[export]"')
