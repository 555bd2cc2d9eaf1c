"""A name tells the truth: a run gets a paper's model name by itself only if it is what that name promises."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crowdzoo.catalogue import install_folder
from crowdzoo.models.stored import MODEL_FILES
from crowdzoo.training.labels.dataset import Dataset
from crowdzoo.training.labels.selection import Selection
from crowdzoo.training.recipe import Recipe, load_recipe

_SHARE_TOLERANCE = 0.25  # the published lists are rounded, and some are drawn after a validation split


def departures(recipe: Recipe, datasets: Sequence[Dataset], selection: Selection) -> list[str]:
    """How a run's data and settings differ from those of the paper recipe that has its name."""
    published = load_recipe(recipe.name)
    data, found = published.data, []
    own = {sample.image for dataset in datasets for sample in dataset.labelled("train")}
    if len(own) != data.benchmark_images:
        found.append(f"on {len(own)} training images, not the {data.benchmark_images} of {data.benchmark}")
    elif not all(re.fullmatch(data.benchmark_names, image.stem) for image in own):
        found.append(f"on images that are not named like those of {data.benchmark}")
    elif abs(len(selection.labelled) / len(own) / data.labelled_share - 1) > _SHARE_TOLERANCE:
        found.append(f"with the labels of {len(selection.labelled)} images, not of {data.labelled_share:.0%}")
    if any(sample.image not in own for sample in selection.unlabelled):
        found.append("with extra unlabelled images")
    free = {name: getattr(recipe.schedule, name) for name in ("seed", "precision", "checkpoint_seconds")}
    if recipe != replace(published, schedule=replace(published.schedule, **free)):
        found.append("with changed settings")
    return found


def install(folder: Path, name: str) -> Path | None:
    """Copy a model to where its name finds it. Returns where the name's earlier model has been put."""
    target = install_folder(name)
    if target.exists() and target.samefile(folder):
        return None
    target.parent.mkdir(parents=True, exist_ok=True)
    staged = Path(tempfile.mkdtemp(prefix=f".{name}-", dir=target.parent))
    for file in MODEL_FILES:
        if (folder / file).exists():
            shutil.copy(folder / file, staged)
    earlier = target.rename(staged.with_name(f"{staged.name}-replaced")) if target.exists() else None
    staged.rename(target)
    return earlier
