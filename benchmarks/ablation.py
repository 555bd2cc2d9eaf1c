"""Both papers' ablations on ShanghaiTech A with 10% of the labels, as Markdown tables.

python benchmarks/ablation.py part_A sha-10.txt [--only consistent-point/pa-iuc ...] [--set KEY=VALUE ...]

It can be stopped and started again. The other 90% of the labels are withheld from training, and show how
right the teacher is. The test split is read once a run has ended, and chooses nothing.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import NamedTuple

import pseudo_labels

import crowdzoo
from crowdzoo._util.text import markdown_table
from crowdzoo.training.evaluation import evaluate
from crowdzoo.training.labels.dataset import find_dataset
from crowdzoo.training.run import Run, train


class Variant(NamedTuple):
    title: str
    published: str
    settings: tuple[str, ...] = ()
    seeds: int = 1


LABELLED_ONLY = ("method.unlabelled_weight=0",)
VARIANTS = {
    "consistent-point/labelled": Variant("Consistent-Point, labelled only", "78.1", LABELLED_ONLY, 3),
    "consistent-point/teacher": Variant(
        "Mean teacher", "81.6", ("method.neighbours=0", "method.calibrate=false")
    ),
    "consistent-point/pa": Variant("+ PA", "66.1", ("method.calibrate=false",)),
    "consistent-point/pa-iuc": Variant("+ IUC", "63.6", seeds=3),
    "tmtb/labelled": Variant("TMTB, labelled only", "105.9", LABELLED_ONLY, 3),
    "tmtb/consistency": Variant("+ consistency", "103.6", ("method.inpainting.kind=none",)),
    "tmtb/inpainting": Variant("+ inpainting", "97.2", ("method.weigh_inconsistency=false",)),
    "tmtb/weights": Variant("+ inconsistency weights", "96.3", seeds=3),
}


def measured(name, seed, options):
    """One run's figures, which are kept in its folder."""
    folder, method = options.out / f"{name}-{seed}", name.partition("/")[0]
    scores = folder / "scores.json"
    if not scores.exists():
        dataset, listed = find_dataset(options.data), options.labelled_list.read_text().split()
        withheld = [sample for sample in dataset.labelled("train") if sample.image.name not in listed]
        settings = [*VARIANTS[name].settings, f"schedule.seed={seed}", *options.set]
        with pseudo_labels.followed(withheld, folder / "pseudo-labels.jsonl"):
            train(
                Run(
                    f"ablation-{method}",
                    [options.data],
                    labeled_list=options.labelled_list,
                    out=folder,
                    resume=True,
                    settings=settings,
                )
            )
        model, splits = crowdzoo.load(folder), {"withheld": withheld, "test": dataset.labelled("test")}
        scores.write_text(json.dumps({key: evaluate(model, part).overall for key, part in splits.items()}))
    return json.loads(scores.read_text())


def spread(runs, split, key):
    values = [run[split][key] or 0 for run in runs]
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if values[1:] else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("labelled_list", type=Path)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, default=3, help="at most")
    parser.add_argument("--set", nargs="+", default=[])
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    options = parser.parse_args()
    columns = {
        "Test MAE": ("test", "mae"),
        "Bias": ("test", "bias"),
        "F1 at 8 px": ("test", "f1_8"),
        "MAE on the withheld labels": ("withheld", "mae"),
    }
    rows, teachers = [], []
    for name in options.only:
        title, published, _, seeds = VARIANTS[name]
        runs = [measured(name, seed, options) for seed in range(min(seeds, options.seeds))]
        rows.append([title, len(runs), *(spread(runs, *column) for column in columns.values()), published])
        if looks := pseudo_labels.read(options.out / f"{name}-0/pseudo-labels.jsonl"):
            teachers.append([title, *looks])
    print(markdown_table(["Variant", "Seeds", *columns, "The paper's MAE"], rows), end="\n\n")
    print(markdown_table(["The teacher of", *pseudo_labels.COLUMNS], teachers))


if __name__ == "__main__":
    main()
