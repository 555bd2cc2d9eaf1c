"""Does the count depend on the megapixels? The MAE on a test set whose images have been enlarged.

python benchmarks/enlarged.py ShanghaiTech/part_B 2 4
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import crowdzoo
from crowdzoo.training.labels.dataset import find_dataset

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("factors", type=float, nargs="+")
    parser.add_argument("--model")
    options = parser.parse_args()
    model, samples = crowdzoo.load(options.model), find_dataset(options.data).labelled("test")
    for factor in options.factors:
        errors, scales = [], Counter()
        for sample in samples:
            picture = sample.open()
            result = model.predict(
                Image.fromarray(picture.pixels()).resize(picture.size_at(factor), Image.Resampling.BICUBIC)
            )
            errors.append(abs(result.count - len(sample.heads)))
            scales[result.scale] += 1
        print(
            f"{factor:g} times: MAE {np.mean(errors):.2f}; images at each scale: {dict(scales)}", flush=True
        )
