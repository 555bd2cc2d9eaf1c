"""A model's errors on whole test sets, as they are and spoiled, with default settings.

python benchmarks/accuracy.py DATA VTEST [--model M] [--parts sets video spoiled enlarged halved]

DATA holds shanghaitech/, station/, no-people/, close-up/ and vtest-tracks.csv. VTEST is OpenCV's vtest.avi.
"""

import argparse
import csv
import io
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

import crowdzoo
from crowdzoo._util.text import markdown_table
from crowdzoo.training.evaluation import evaluate
from crowdzoo.training.labels.dataset import find_dataset
from crowdzoo.training.metrics import ImageScore, summarise

SETS = {
    "A": "shanghaitech/part_A",
    "B": "shanghaitech/part_B",
    "station": "station",
    "no-people": "no-people",
    "close-up": "close-up",
}
COLUMNS = {
    "images": "Images",
    "mae": "MAE",
    "rmse": "RMSE",
    "bias": "Bias",
    "f1_4": "F1 at 4 px",
    "f1_8": "F1 at 8 px",
    "coverage": "In range, %",
    "width": "Range's width, %",
}


def compressed(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def night_with_lamps(image):
    dark = ImageEnhance.Brightness(image).enhance(0.15)
    for x in (150, 500, 850):
        ImageDraw.Draw(dark).ellipse((x, 20, x + 60, 80), fill="white")
    return dark


def haze_with_blur(image):
    return Image.blend(
        image.filter(ImageFilter.GaussianBlur(1)), Image.new("RGB", image.size, "#c8c8c8"), 0.5
    )


SPOILS = {
    "at night, with lamps": night_with_lamps,
    "in haze, blurred": haze_with_blur,
    "at JPEG quality 20": lambda image: compressed(image, 20),
    "as BGR": lambda image: Image.merge("RGB", image.split()[::-1]),
}


def test_set(options, name):
    samples = find_dataset(options.data / SETS[name], nobody=name == "no-people").samples
    return [sample for sample in samples if sample.split != "train" and sample.can_be_scored]


def changed(model, samples, change):
    """Only the counts are scored, since a change may move the heads."""
    results = model.stream(change(Image.fromarray(sample.open().pixels())) for sample in samples)
    return counted(results, [len(sample.heads) for sample in samples])


def counted(results, true_counts):
    blank = ImageScore("", "", 0, 0, {4: 0, 8: 0})
    scores = [
        replace(blank, true_count=true, count=result.count, range=result.range)
        for result, true in zip(results, true_counts, strict=True)
    ]
    return summarise(scores) | {"f1_4": None, "f1_8": None}


def sets(model, options):
    for name in SETS:
        yield name, evaluate(model, test_set(options, name)).overall


def video(model, options):
    with (options.data / "vtest-tracks.csv").open() as file:
        walkers = Counter(int(row["frame"]) for row in csv.DictReader(file))
    for size in ((768, 576), (512, 384)):
        with av.open(options.vtest) as clip:
            frames = (f.reformat(*size, "rgb24").to_ndarray() for f in islice(clip.decode(video=0), 400))
            yield (
                "vtest at {} x {}".format(*size),
                counted(model.stream(frames), [walkers[n] for n in range(400)]),
            )


def spoiled(model, options):
    for name, spoil in SPOILS.items():
        yield f"B {name}", changed(model, test_set(options, "B"), spoil)


def enlarged(model, options):
    for n in (2, 4):

        def enlarge(image, n=n):
            return image.resize((n * image.width, n * image.height), Image.Resampling.BICUBIC)

        yield f"B enlarged {n} times", changed(model, test_set(options, "B"), enlarge)


def halved(model, options):
    def halve(image):
        return compressed(image.resize((image.width // 2, image.height // 2), Image.Resampling.LANCZOS), 60)

    for name in ("A", "B", "station"):
        yield f"{name} halved, at JPEG quality 60", changed(model, test_set(options, name), halve)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sets, video, spoiled, enlarged, halved)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("vtest")
    parser.add_argument("--model")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    model = crowdzoo.load(options.model, precision=options.precision)
    rows = [
        [name, *(figures[key] for key in COLUMNS)]
        for part in options.parts
        for name, figures in parts[part](model, options)
    ]
    print(f"{model}\n\n{markdown_table(['Data', *COLUMNS.values()], rows)}")
