"""Speed on the inputs that users bring, against the baseline in the same run.

python benchmarks/speed.py SAME MIXED EMPTY CLIP [--models M...] [--rounds N]

SAME is a folder of 1024 x 768 JPEGs of crowds, MIXED one of crowds at many sizes, and EMPTY one of photos of
nobody. CLIP is any real video. Each figure is the median over the rounds, with the lowest and the highest.
"""

import argparse
import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import video
from PIL import Image

import crowdzoo
from crowdzoo._util.text import markdown_table
from crowdzoo.predictor.benchmark import baseline_seconds

VIDEO_FRAMES = 400


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def one_at_a_time(model, photos):
    model.predict(photos[0])
    return statistics.median(seconds(lambda photo=photo: model.predict(photo)) for photo in photos)


def per_pixel(name, folder):
    """From a newly loaded model, so that no size has been seen."""
    model, pixels = crowdzoo.load(name), []
    return seconds(lambda: pixels.extend(r.width * r.height for r in model.stream(folder))) / sum(pixels)


def at_usual_size(file):
    Image.open(file).convert("RGB").resize((1024, 768)).save(content := io.BytesIO(), "JPEG", quality=75)
    return content.getvalue()


def measure(name, options, clip):
    """The two sides of each ratio are timed in a row, since a shared machine's speed drifts."""
    model, photos = crowdzoo.load(name), sorted(options.same.glob("*.jpg"))[:60]
    empty = [at_usual_size(file) for file in sorted(options.empty.glob("*.jpg"))]
    command = [sys.executable, "-m", "crowdzoo", "predict", photos[0], "--model", name]
    frames = video.frames_a_second(clip, "--model", name)
    starts = [seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(3)]
    baseline, latency = baseline_seconds(), one_at_a_time(model, photos)
    nobody = one_at_a_time(model, empty)
    same, mixed = (per_pixel(name, folder) for folder in (options.same, options.mixed))
    return {
        "The baseline, s": baseline,
        "File to points, ms": 1000 * latency,
        "File to points, times the baseline": baseline / latency,
        "A folder of such photos, times the baseline": baseline / same / (1024 * 768),
        "A folder of mixed sizes, time per pixel against that": mixed / same,
        "A photo of nobody, time against a crowd's": nobody / latency,
        "Start to exit, in baseline passes": statistics.median(starts) / baseline,
        "1080p H.264, frames in a baseline pass": baseline * frames,
    }


def column(name, options, clip):
    backend = crowdzoo.load(name).backend
    rounds = [measure(name, options, clip) for _ in range(options.rounds)]
    cells = {"Runs in": f"{backend.name}, {backend.precision}"}
    for row in rounds[0]:
        figures = [one[row] for one in rounds]
        cells[row] = f"{statistics.median(figures):.3g} ({min(figures):.3g} to {max(figures):.3g})"
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("same", "mixed", "empty", "clip"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("--models", nargs="+", default=["consistent-point-small", "consistent-point-nano"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        video.encode(options.clip, clip := Path(scratch, "clip.mp4"), (1920, 1080), VIDEO_FRAMES)
        columns = [column(name, options, clip) for name in options.models]
    print(markdown_table(["", *options.models], [[row, *(c[row] for c in columns)] for row in columns[0]]))
