"""`crowdzoo predict` on H.264 files, start-up included, against the baseline in the same run.

python benchmarks/video.py CLIP [OPTION...]

CLIP is any real video, such as OpenCV's vtest.avi. It is encoded again at each size. Options go to `predict`.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

from crowdzoo._util.text import markdown_table
from crowdzoo.predictor.benchmark import baseline_seconds

SIZES = {(1280, 720): 600, (1920, 1080): 150, (3840, 2160): 60}  # frames


def encode(clip, file, size, frames):
    with av.open(clip) as source, av.open(file, "w") as target:
        stream = target.add_stream("libx264", 25, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = size
        for number, decoded in enumerate(itertools.islice(source.decode(video=0), frames)):
            frame = decoded.reformat(*size, "yuv420p")
            frame.pts, frame.time_base, frame.pict_type = number, 1 / stream.codec_context.framerate, 0
            target.mux(stream.encode(frame))
        target.mux(stream.encode())


def frames_a_second(file, *options):
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "crowdzoo", "predict", file, "--json", *options],
        capture_output=True,
        check=True,
    )
    return len(done.stdout.splitlines()) / (time.perf_counter() - started)


if __name__ == "__main__":
    clip, *options = sys.argv[1:]
    baseline = baseline_seconds()
    print(f"Baseline: {1000 * baseline:.0f} ms\n")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for size, frames in SIZES.items():
            encode(clip, file := Path(scratch, "clip.mp4"), size, frames)
            rates = [frames_a_second(file, *options, *more) for more in ([], ["--save", scratch])]
            cells = [cell for rate in rates for cell in (f"{rate:.1f}", f"{rate * baseline:.0f}")]
            rows.append(["{} x {}".format(*size), frames, *cells])
    titles = [
        "Size",
        "Frames",
        "A second",
        "Per baseline pass",
        "A second, saving video",
        "Per baseline pass",
    ]
    print(markdown_table(titles, rows))
