"""Speed on this machine, as a ratio to the published P2PNet measured in the same run."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crowdzoo.errors import CrowdzooError, is_installed
from crowdzoo.images import Picture
from crowdzoo.model import load
from crowdzoo.scenes import draw_scene
from crowdzoo.tiling import aligned

_SECONDS_PER_FIGURE = 3.0


def run_benchmark(model: str | None = None, *, image: Path | None = None, **runtime: str) -> dict[str, Any]:
    """`runtime` is `load`'s backend, device and precision. The baseline is None where PyTorch is missing."""
    counter = load(model, **runtime)
    with tempfile.TemporaryDirectory() as scratch:
        if image is None:
            image = Path(scratch, "scene.jpg")
            draw_scene(200, 1024, 768)[0].save(image, quality=92)
        picture = Picture(image)
        latencies = timings(lambda: counter.predict(image), at_least=5)
        latency = statistics.median(latencies)
        batch = [image] * max(4, int(_SECONDS_PER_FIGURE / latency))
        started = time.perf_counter()
        streamed = sum(1 for _ in counter.stream(batch))
        throughput = streamed / (time.perf_counter() - started)
        options = {"model": model, **runtime}
        flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
        cold_start = statistics.median(
            timings(lambda: _in_new_process([*flags, "--", str(image)]), at_least=3)
        )
    baseline = baseline_seconds(picture.width, picture.height) if is_installed("timm") else None
    return {
        "model": counter.config.name,
        "backend": counter.backend.name,
        "device": counter.backend.device,
        "precision": counter.backend.precision,
        "width": picture.width,
        "height": picture.height,
        "latency_ms": round(1000 * latency, 2),
        "slowest_ms": round(1000 * max(latencies), 2),
        "images_per_second": round(throughput, 2),
        "cold_start_ms": round(1000 * cold_start, 1),
        "baseline_ms": baseline and round(1000 * baseline, 1),
        "speedup": baseline and round(baseline / latency, 2),
        "cold_start_in_baselines": baseline and round(cold_start / baseline, 3),
    }


def baseline_seconds(width: int = 1024, height: int = 768) -> float:
    """One forward pass of the published P2PNet's used layers in eager float32 PyTorch, on the CPU."""
    import torch

    from crowdzoo.nets import build_network

    network = build_network({"family": "p2pnet"}).eval()
    # A larger image would not fit in memory, and the time per pixel does not depend on the size.
    shown = (height, width) if width * height <= 1920 * 1088 else (768, 1024)
    normalised = torch.randn(1, 3, *map(aligned, shown))
    with torch.inference_mode():
        seconds = statistics.median(timings(lambda: network.head_map(normalised), at_least=3))
    return seconds * width * height / (shown[0] * shown[1])


def timings(work: Callable[[], object], *, at_least: int) -> list[float]:
    """Seconds per call, after one call to warm up."""
    work()
    seconds: list[float] = []
    while len(seconds) < at_least or sum(seconds) < _SECONDS_PER_FIGURE:
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return seconds


def _in_new_process(arguments: list[str]) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "crowdzoo", "predict", *arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise CrowdzooError(f"crowdzoo predict failed: {done.stderr.strip()}")
