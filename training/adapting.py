"""What `train --from` chooses when it is given no recipe, or no labels."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from crowdzoo._util.progress import progress_bar
from crowdzoo.catalogue import DEFAULT_MODEL
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.stored import StoredModel
from crowdzoo.predictor.model import load
from crowdzoo.predictor.resolution import first_scale
from crowdzoo.training.labels.selection import Selection, images_in
from crowdzoo.training.recipe import load_recipe
from crowdzoo.training.teaching import taught

TEACHER = "consistent-point-large"
_RECIPES = (DEFAULT_MODEL, TEACHER, "dinov2-trunk", "tmtb-nano")
_SIZES_READ = 20
_TAUGHT_PIXELS = 10_000_000  # about a minute and a half on two cores


def recipe_for(start: StoredModel) -> tuple[str, list[str]]:
    """A recipe that can adapt this model, and the settings that it then needs."""
    network = start.config.architecture
    kin = {
        name: own for name in _RECIPES if (own := load_recipe(name).network)["family"] == network["family"]
    }
    if not kin:
        raise CrowdzooError(
            f"No built-in recipe adapts {start.name}. Name one: crowdzoo train RECIPE --from ..."
        )
    same = [name for name, own in kin.items() if _trunks(own) == _trunks(network)]
    return (same[0], []) if same else (next(iter(kin)), ["optimizer.frozen=[]"])


def _trunks(network: dict[str, Any]) -> tuple[str, bool]:
    return network["backbone"], network.get("guide", False)


def taught_selection(sources: Sequence[str], say: Callable[[str], object]) -> Selection:
    """Images from all over the sources get a teacher's labels, and the rest stay unlabelled."""
    images, teacher = images_in(sources), load(TEACHER)
    some, config = images[:: math.ceil(len(images) / _SIZES_READ)], teacher.config
    pictures = (image.open() for image in some)
    pixels = fmean(math.prod(p.size_at(first_scale(p, config.resolution, config.decoding))) for p in pictures)
    every = math.ceil(len(images) * pixels / _TAUGHT_PIXELS)
    chosen = images[::every]
    say(f"There are no labels, so {config.name} labels {len(chosen)} of the images.")
    labelled = [taught(image, teacher) for image in progress_bar(iterable=chosen, desc="labelling")]
    if not any(len(sample.heads) for sample in labelled):
        raise CrowdzooError(
            f"{teacher.config.name} finds nobody in them, so it has nothing to teach. "
            "Use busier footage, or label some frames: crowdzoo label"
        )
    rest = [image for place, image in enumerate(images) if place % every]
    return Selection(labelled, rest, [], [], f"model-labelled by {teacher.config.name}")
