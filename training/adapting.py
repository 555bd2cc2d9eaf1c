"""What `train --from` chooses when it is given no recipe, and few labels or none."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from crowdzoo._util.progress import progress_bar
from crowdzoo.catalogue import DEFAULT_MODEL
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.stored import StoredModel
from crowdzoo.predictor.model import Model, load
from crowdzoo.predictor.resolution import first_scale
from crowdzoo.results.shapes import Zone
from crowdzoo.training.evaluation import evaluate
from crowdzoo.training.labels.masking import masked
from crowdzoo.training.labels.sample import MODEL_LABELLED, Sample
from crowdzoo.training.labels.selection import Copies, Selection, images_in
from crowdzoo.training.recipe import load_recipe
from crowdzoo.training.teaching import taught

TEACHER = "consistent-point-large"
_RECIPES = (DEFAULT_MODEL, TEACHER, "dinov2-trunk", "tmtb-small")
_SIZES_READ = 20
_TAUGHT_PIXELS = 10_000_000  # about a minute and a half on two cores
_FEW_LABELS = 30  # images
_MOST_MISCOUNT = 0.25  # of the labelled heads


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


def _load_teacher() -> Model:
    """Without its own zoom, since `taught` shows it each image at several."""
    teacher = load(TEACHER)
    return Model(replace(teacher.config, decoding=replace(teacher.config.decoding, zoom=1)), teacher.backend)


def taught_selection(sources: Sequence[str], say: Callable[[str], object]) -> Selection:
    labelled, rest = _some_taught(images_in(sources), _load_teacher(), say)
    if not any(len(sample.heads) for sample in labelled):
        raise CrowdzooError(
            f"{TEACHER} finds nobody in them, so it has nothing to teach. "
            "Use busier footage, or label some frames: crowdzoo label"
        )
    return Selection(labelled, rest, [], [], f"model-labelled by {TEACHER}")


def with_teachers_labels(
    selection: Selection, masks: Sequence[Zone], say: Callable[[str], object]
) -> Selection:
    """Beside a few true labels, which first show whether the teacher can be trusted with these scenes."""
    if len(selection.labelled) > _FEW_LABELS:
        return selection
    corrected = Copies(selection.labelled)
    others = [sample for sample in selection.unlabelled if sample not in corrected]
    if len(others) <= len(selection.labelled):
        return selection
    teacher, whole = _load_teacher(), [sample for sample in selection.labelled if sample.can_be_scored]
    scores = evaluate(teacher, masked(whole, masks)).scores
    found, true = sum(score.count for score in scores), sum(score.true_count for score in scores)
    if not true or abs(found - true) > _MOST_MISCOUNT * true:
        say(f"{TEACHER} finds {found} of your {true} heads, so it labels no images.")
        return selection
    labelled, rest = _some_taught(others, teacher, say)
    labelled = [replace(sample, group=MODEL_LABELLED) for sample in labelled]
    return replace(selection, labelled=selection.labelled + labelled, unlabelled=rest)


def _some_taught(
    images: list[Sample], teacher: Model, say: Callable[[str], object]
) -> tuple[list[Sample], list[Sample]]:
    """Images from all over the list with the teacher's labels, and the rest."""
    pictures, config = (
        (image.open() for image in images[:: math.ceil(len(images) / _SIZES_READ)]),
        teacher.config,
    )
    pixels = fmean(math.prod(p.size_at(first_scale(p, config.resolution, config.decoding))) for p in pictures)
    every = math.ceil(len(images) * pixels / _TAUGHT_PIXELS)
    say(f"{TEACHER} labels {len(images[::every])} of the images that have no labels.")
    labelled = [taught(image, teacher) for image in progress_bar(iterable=images[::every], desc="labelling")]
    return labelled, [image for place, image in enumerate(images) if place % every]
