"""Time and peak memory of the commands on very large images and very many. Linux only.

python benchmarks/large_jobs.py [--images 10000] [--data LABELLED]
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
import pillow_heif
from PIL import Image

from crowdzoo._util.text import markdown_table
from crowdzoo.scenes import draw_scene

SIDE, PEOPLE = 1000, 300  # of the scene that is repeated 10 x 10 times


def write_inputs(folder, images):
    pillow_heif.register_heif_opener()
    mosaic = Image.fromarray(np.tile(np.asarray(draw_scene(PEOPLE, SIDE, SIDE)[0]), (10, 10, 1)))
    mosaic.save(folder / "100mp.jpg", quality=92)
    mosaic.convert("RGBA").save(folder / "100mp.png", compress_level=1)
    mosaic.save(folder / "100mp.webp", lossless=True, quality=0, method=0)
    draw_scene(PEOPLE)[0].resize((4096, 3072), Image.Resampling.BICUBIC).save(folder / "12mp.jpg", quality=92)
    draw_scene(PEOPLE)[0].resize((5664, 4248), Image.Resampling.BICUBIC).save(folder / "24mp.jpg", quality=92)
    Image.open(folder / "12mp.jpg").save(folder / "12mp.heic", quality=60, enc_params={"preset": "ultrafast"})
    scene, rng = draw_scene(80, 480, 360)[0], np.random.default_rng(0)
    for name, count in (("few", 100), ("many", images)):
        (folder / name).mkdir()
        for number in range(count):  # mixed sizes, which a runtime's caches are tempted to remember
            size = rng.integers((120, 90), scene.size).tolist()
            scene.crop((0, 0, *size)).save(folder / name / f"{number}.jpg")


def run(*arguments):
    """The total count if there is one, seconds and peak megabytes."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "crowdzoo", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        total = sum(json.loads(line)["count"] for line in process.stdout if arguments[0] == "predict")
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return total or None, f"{time.perf_counter() - started:.1f}", usage.ru_maxrss // 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--data", type=Path, help="labelled images, for eval and for an int8 export")
    options = parser.parse_args()
    images = options.images
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with ProcessPoolExecutor(1) as elsewhere:  # a child's peak starts at its parent's
            elsewhere.submit(write_inputs, folder, images).result()
        cases = {
            f"12 MP HEIC, {PEOPLE} people": [folder / "12mp.heic"],
            f"24 MP JPEG, {PEOPLE} people": [folder / "24mp.jpg"],
            f"100 MP JPEG, {100 * PEOPLE} people": [folder / "100mp.jpg"],
            "100 MP JPEG, --scale 1 --save": [folder / "100mp.jpg", "--scale=1", "--save", folder / "out"],
            "100 MP PNG with alpha": [folder / "100mp.png"],
            "100 MP WebP": [folder / "100mp.webp"],
            "100 images": [folder / "few"],
            f"{images} images": [folder / "many"],
        }
        jobs = {name: ["predict", "--json", *arguments] for name, arguments in cases.items()}
        jobs["export"] = ["export", "--out", folder]
        if options.data:
            jobs["export in int8"] = [*jobs["export"], "--precision=int8", "--data", options.data]
            jobs["eval"] = ["eval", "--data", options.data]
        rows = [[name, *run(*arguments)] for name, arguments in jobs.items()]
    print(markdown_table(["Job", "Count", "Seconds", "Peak MB"], rows))
