import json
from pathlib import Path
from typing import Annotated

import typer

from crowdzoo.serve.commands import options
from crowdzoo.serve.terminal import printable, say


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
    """Time a model on this machine, against the published P2PNet."""
    from crowdzoo.benchmark import run_benchmark

    say("Timing. This takes up to a minute, and wants an otherwise idle machine.")
    figures = run_benchmark(model, image=image, backend=backend, device=device, precision=precision)
    lines = [
        "{model}, {backend} on {device}, {precision}, {width} x {height}",
        "File to points, warm     {latency_ms:8.1f} ms (median; slowest {slowest_ms:.1f})",
        "Many files               {images_per_second:8.1f} images a second",
        "Process start to exit    {cold_start_ms:8.1f} ms",
    ]
    if figures["baseline_ms"]:
        lines[-1] += " ({cold_start_in_baselines:.2f} of a baseline pass)"
        lines += [
            "Baseline                 {baseline_ms:8.1f} ms (P2PNet's forward pass, eager float32 PyTorch)",
            "Speed                    {speedup:8.1f} times the baseline",
        ]
    else:
        say('The baseline needs PyTorch. In the crowdzoo checkout, run: pip install ".[export]"')
    print(json.dumps(figures) if as_json else "\n".join(printable(line.format(**figures)) for line in lines))
