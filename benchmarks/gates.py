"""How well lines count, against labels.

python benchmarks/gates.py walkers vtest.avi vtest-tracks.csv [--model M]
python benchmarks/gates.py slide DATASET [--photos N] [--model M]

`walkers` takes OpenCV's vtest.avi and its PETS 2009 S2L1 labels, as rows of frame, person, x, y, width and
height (a box's centre and size). `slide` moves a dataset's test photos across a line.
"""

import argparse
import csv
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np

import crowdzoo
from crowdzoo._util.text import markdown_table
from crowdzoo.results.tracking import Tracker
from crowdzoo.results.zones import Line
from crowdzoo.training.evaluation import evaluation_split
from crowdzoo.training.labels.dataset import find_dataset

LINES = [
    Line("left", ((0.35, 1), (0.35, 0))),
    Line("slanted", ((0.4, 1), (0.7, 0))),
    Line("right", ((0.75, 1), (0.75, 0))),
]
HEAD_ABOVE_CENTRE = 0.42  # of a box's height
LABEL_BAND = 5  # pixels that a labelled head must get past a line
SAME_CROSSING = 15  # frames
WINDOW, STEP, RATE = 384, 6, 10  # pixels; pixels a frame; frames a second


def labelled_crossings(rows, line, size):
    """The frames of those in, and of those out."""
    start, end = np.array(line.polygon) * size @ [1, 1j]
    sides, frames = {}, ([], [])
    for row in sorted(rows, key=lambda row: row["frame"]):
        head = complex(row["x"], row["y"] - HEAD_ABOVE_CENTRE * row["height"])
        distance = ((head - start) / (end - start)).imag * abs(end - start)
        if distance * sides.setdefault(row["person"], np.sign(distance)) < -LABEL_BAND:
            sides[row["person"]] *= -1
            frames[int(distance < 0)].append(row["frame"])
    return frames


def counted_crossings(results, lines):
    tracker, frames = Tracker(lines), defaultdict(lambda: ([], []))
    for result in map(tracker.track, results):
        for gate in result.lines:
            for found, total in zip(frames[gate.line], (gate.entered, gate.exited), strict=True):
                found += [result.frame] * (total - len(found))
    return frames


def mistakes(labelled, counted):
    """Missed and extra. Each crossing needs its own partner close in time, so the two cannot cancel out."""
    extra, missed = list(counted), 0
    for frame in labelled:
        if near := [other for other in extra if abs(other - frame) <= SAME_CROSSING]:
            extra.remove(near[0])
        else:
            missed += 1
    return missed, len(extra)


def walkers(model, clip, tracks, lines=LINES):
    with tracks.open(newline="") as stream:
        rows = [{key: float(value) for key, value in row.items()} for row in csv.DictReader(stream)]
    results = list(itertools.islice(model.stream(clip), int(max(row["frame"] for row in rows)) + 1))
    truth = {line: labelled_crossings(rows, line, (results[0].width, results[0].height)) for line in lines}
    table, total = [], sum(len(way) for ways in truth.values() for way in ways)
    for every in (1, 2, 3, 5):
        found = counted_crossings(results[::every], lines)
        pairs = [pair for line in lines for pair in zip(truth[line], found[line], strict=True)]
        missed, extra = np.sum([mistakes(*pair) for pair in pairs], axis=0)
        cells = ["{} in, {} out".format(*map(len, found[line])) for line in lines]
        table.append(
            [f"{results[0].feed.rate / every:.2g}", *cells, missed, extra, f"{(missed + extra) / total:.1%}"]
        )
    table.append(["Labels", *("{} in, {} out".format(*map(len, truth[line])) for line in lines), "", "", ""])
    print(markdown_table(["A second", *(line.name for line in lines), "Missed", "Extra", "Wrong"], table))


def slide(model, data, photos):
    samples, table = evaluation_split(find_dataset(data))[1], []
    for sample in samples[:: max(1, len(samples) // photos)][:photos]:
        photo = sample.open().pixels()
        strip = np.pad(photo, ((0, 0), (WINDOW, WINDOW), (0, 0)), constant_values=110)
        session = model.session(zones=[Line("gate", ((0.5, 0), (0.5, 1)))])
        for number, left in enumerate(range(0, strip.shape[1] - WINDOW, STEP)):
            (gate,) = session.predict(strip[:, left : left + WINDOW], number / RATE).lines
        heads, name = len(sample.heads), f"{sample.group}/{sample.image.name}"
        error = f"{(gate.entered - heads) / max(1, heads):+.1%}"
        table.append([name, heads, model.predict(photo).count, gate.entered, gate.exited, error])
    print(markdown_table(["Photo", "Labelled", "Counted still", "In", "Out", "Error"], table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("test", choices=["walkers", "slide"])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--photos", type=int, default=8)
    given = parser.parse_args()
    if given.test == "walkers":
        walkers(crowdzoo.load(given.model), *given.files)
    else:
        slide(crowdzoo.load(given.model), *given.files, given.photos)
