"""Time and peak memory of `crowdzoo predict` on very large images and very many. Linux only.

python benchmarks/scale.py [--images 10000]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from crowdzoo.scenes import draw_scene

SIDE, PEOPLE = 1000, 300  # of the scene that is repeated 10 x 10 times


def write_inputs(folder, images):
    mosaic = Image.fromarray(np.tile(np.asarray(draw_scene(PEOPLE, SIDE, SIDE)[0]), (10, 10, 1)))
    mosaic.save(folder / "100mp.jpg", quality=92)
    mosaic.convert("RGBA").save(folder / "100mp.png", compress_level=1)
    mosaic.save(folder / "100mp.webp", lossless=True, quality=0, method=0)
    draw_scene(PEOPLE)[0].resize((4096, 3072), Image.Resampling.BICUBIC).save(folder / "12mp.jpg", quality=92)
    scene, rng = draw_scene(80, 480, 360)[0], np.random.default_rng(0)
    for name, count in (("few", 100), ("many", images)):
        (folder / name).mkdir()
        for number in range(count):  # mixed sizes, which a runtime's caches are tempted to remember
            size = rng.integers((120, 90), scene.size).tolist()
            scene.crop((0, 0, *size)).save(folder / name / f"{number}.jpg")


def predict(*arguments):
    """The total count, seconds and peak megabytes."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "crowdzoo", "predict", "--json", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        total = sum(json.loads(line)["count"] for line in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return total, time.perf_counter() - started, usage.ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    images = parser.parse_args().images
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with ProcessPoolExecutor(1) as elsewhere:  # a child's peak starts at its parent's
            elsewhere.submit(write_inputs, folder, images).result()
        cases = {
            f"12 MP JPEG, {PEOPLE} people": [folder / "12mp.jpg"],
            f"100 MP JPEG, {100 * PEOPLE} people": [folder / "100mp.jpg"],
            "100 MP JPEG, --scale 1 --save": [folder / "100mp.jpg", "--scale=1", "--save", folder / "out"],
            "100 MP PNG with alpha": [folder / "100mp.png"],
            "100 MP WebP": [folder / "100mp.webp"],
            "100 images": [folder / "few"],
            f"{images} images": [folder / "many"],
        }
        print("| Input | Count | Seconds | Peak MB |\n| --- | --- | --- | --- |")
        for name, arguments in cases.items():
            print("| {} | {} | {:.1f} | {:.0f} |".format(name, *predict(*arguments)), flush=True)
