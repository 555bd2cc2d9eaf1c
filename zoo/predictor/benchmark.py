"""Speed on this machine in each backend and precision, as a ratio to the published P2PNet in the same run."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from crowdzoo.backends import BACKENDS, PRECISIONS, gpu
from crowdzoo.errors import CrowdzooError, is_installed
from crowdzoo.inputs.picture import Picture
from crowdzoo.models.config import aligned
from crowdzoo.predictor.model import load
from crowdzoo.scenes import draw_scene

_SECONDS_PER_FIGURE = 3.0
_RUNTIME = ("backend", "device", "precision")


def run_benchmark(
    model: str | None = None,
    *,
    image: Path | None = None,
    backend: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    say: Callable[[str], object] = lambda line: None,
) -> dict[str, Any]:
    """The figures of what `load` would choose, and under `runs` those of each choice that `auto` leaves.

    The baseline is None where PyTorch is missing.
    """
    chosen = load(model, backend=backend, device=device, precision=precision)
    with tempfile.TemporaryDirectory() as scratch:
        if image is None:
            image = Path(scratch, "scene.jpg")
            draw_scene(200, *chosen.config.export.size or (1024, 768))[0].save(image, quality=92)
        picture, runs, skipped = Picture(image), [], []
        first = tuple(getattr(chosen.backend, name) for name in _RUNTIME[1:])
        for runtime in dict.fromkeys([(chosen.backend.name, *first), *_choices(backend, device, precision)]):
            try:
                load(model, **dict(zip(_RUNTIME, runtime, strict=True)))
                say("Timing {} on {}, {}.".format(*runtime))
                runs.append(_in_own_process(model, image, runtime))
            except CrowdzooError as error:
                if not runs:
                    raise
                skipped.append(dict(zip(_RUNTIME, runtime, strict=True), reason=str(error)))
    baseline = baseline_seconds(picture.width, picture.height) if is_installed("timm") else None
    exact = next((run["count"] for run in runs if (run["device"], run["precision"]) == ("cpu", "fp32")), None)
    for run in runs:
        run["count_drift_percent"] = round(100 * (run["count"] / exact - 1), 2) if exact else None
        run["speedup"] = baseline and round(1000 * baseline / run["latency_ms"], 2)
        run["cold_start_in_baselines"] = baseline and round(run["cold_start_ms"] / baseline / 1000, 3)
    about = {"model": chosen.config.name, "width": picture.width, "height": picture.height}
    return (
        about
        | runs[0]
        | {"baseline_ms": baseline and round(1000 * baseline, 1), "runs": runs, "skipped": skipped}
    )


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


def _choices(backend: str, device: str, precision: str) -> Iterator[tuple[str, ...]]:
    devices = (
        ["cpu", *["cuda:0"] * gpu.is_present()]
        if device == "auto"
        else [device if device != "cuda" else "cuda:0"]
    )
    backends, precisions = (
        (BACKENDS if backend == "auto" else [backend]),
        (PRECISIONS if precision == "auto" else [precision]),
    )
    for choice in product(backends, devices, precisions):
        # PyTorch emulates these on most processors, and one image can then take an hour.
        if choice[:2] != ("torch", "cpu") or choice[2] == "fp32" or precision != "auto":
            yield choice


def _in_own_process(model: str | None, image: Path, runtime: tuple[str, ...]) -> dict[str, Any]:
    """So that each has its own peak memory."""
    options: dict[str, Any] = {"model": model, **dict(zip(_RUNTIME, runtime, strict=True))}
    figures = json.loads(_python("crowdzoo.predictor.benchmark", json.dumps(options), str(image)))
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    started = time.perf_counter()
    _python("crowdzoo", "predict", *flags, "--", str(image))
    cold_start = {"cold_start_ms": round(1000 * (time.perf_counter() - started), 1)}
    return dict(zip(_RUNTIME, runtime, strict=True)) | figures | cold_start


def _python(module: str, *arguments: str) -> str:
    done = subprocess.run([sys.executable, "-P", "-m", module, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise CrowdzooError((done.stderr.strip().splitlines() or ["The process was killed"])[-1])
    return done.stdout


def _measure(options: dict[str, Any], image: Path) -> dict[str, Any]:
    model = load(**options)
    latencies = timings(lambda: model.predict(image), at_least=3)
    latency = statistics.median(latencies)
    started = time.perf_counter()
    counts = [result.count for result in model.stream([image] * max(2, int(_SECONDS_PER_FIGURE / latency)))]
    return {
        "latency_ms": round(1000 * latency, 2),
        "p99_ms": round(1000 * float(np.percentile(latencies, 99)), 2),
        "images_per_second": round(len(counts) / (time.perf_counter() - started), 2),
        "peak_mb": _peak_megabytes(),
        "count": counts[0],
    }


def _peak_megabytes() -> int | None:
    """Of host memory. Not getrusage, whose figure includes the parent's from before this program began."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) // 1024 if status.exists() else None


if __name__ == "__main__":
    print(json.dumps(_measure(json.loads(sys.argv[1]), Path(sys.argv[2]))))
