"""A paper's ablation with its nano network, from ImageNet weights, with equal labelled steps.

python benchmarks/ablation.py part_A sha-10.txt [--recipe NAME] [--steps N] [--out DIR]

It can be stopped and started again. The test split is read once a run has ended, and chooses nothing.
"""

import argparse
from pathlib import Path

import crowdzoo
from crowdzoo._util.text import markdown_table
from crowdzoo.training.evaluation import evaluate
from crowdzoo.training.labels.dataset import find_dataset
from crowdzoo.training.run import Run, train

COMMON = [
    "data.validation_share=0.15",
    *(f"data.{name}_share=0" for name in ("drawn", "clutter", "empty", "sparse")),
    "data.favour_crowds=false",
    "data.favour_errors=false",
    "crops.size=128",
    "crops.images=12",
    "crops.unlabelled_images=12",
    "method.unlabelled_weight=1",
    "crops.scale=[0.7, 1.35]",
    *(f"crops.{name}_share=0" for name in ("wide", "native", "fault", "tilt", "sharpen")),
    "crops.stretch=[1, 1]",
    "method.total_weight=0",
    "optimizer.frozen=['backbone.conv_stem', 'backbone.bn1']",
    "optimizer.rate=2e-3",
    "optimizer.backbone_rate=8e-4",
    "schedule.validations=1",
    "schedule.fixed_statistics_from=0.4",
    "method.burn_in=0.4",
    "method.teacher_decay=0.99",
    "model.imagenet=true",
    "model.shared_layers_from=''",
]
TMTB = ["method.unlabelled_weight=0.5", "method.ramp=0.05"]
VARIANTS = {  # folder: title, the paper's MAE on ShanghaiTech A at 10%, settings
    "consistent-point-nano": {
        "labelled": ("Labelled only", 78.1, ["method.unlabelled_weight=0"]),
        "teacher": ("Mean teacher", 81.6, ["method.neighbours=0", "method.calibrate=false"]),
        "pa": ("+ PA", 66.1, ["method.calibrate=false"]),
        "pa-iuc": ("+ PA + IUC", 63.6, []),
    },
    "tmtb-nano": {
        "labelled": ("Labelled only", "-", ["method.unlabelled_weight=0"]),
        "masked": ("+ consistency", "-", [*TMTB, "method.inpainting.kind=none"]),
        "mixed": ("+ background mixing", 72.0, TMTB),
    },
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("labelled_list", type=Path)
    parser.add_argument("--recipe", choices=VARIANTS, default="consistent-point-nano")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    options = parser.parse_args()
    tests = find_dataset(options.data).labelled("test")
    rows = []
    for name, (title, published, settings) in VARIANTS[options.recipe].items():
        folder = options.out / options.recipe / name
        if not (folder / "model.onnx").exists():
            settings = [*COMMON, f"schedule.steps={options.steps}", *settings]
            listed = options.labelled_list
            train(
                Run(
                    options.recipe,
                    [options.data],
                    labeled_list=listed,
                    out=folder,
                    resume=True,
                    settings=settings,
                )
            )
        figures = evaluate(crowdzoo.load(folder), tests).overall
        cells = [f"{figures[key]:.1f}" for key in ("mae", "rmse", "bias", "f1_4", "f1_8")]
        rows.append([title, *cells, published])
    print(
        markdown_table(
            ["Variant", "MAE", "RMSE", "Bias", "F1 at 4 px", "F1 at 8 px", "The paper's MAE"], rows
        )
    )
