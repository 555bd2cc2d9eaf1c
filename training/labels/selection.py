"""Which images a run trains on, with and without labels, and which it validates on."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.inputs.sources import expand, is_stream, name_of
from crowdzoo.training.labels.dataset import Dataset
from crowdzoo.training.labels.pairing import ImageIndex
from crowdzoo.training.labels.sample import MODEL_LABELLED, Sample
from crowdzoo.training.labels.splits import read_name_list
from crowdzoo.training.recipe import DataSettings

_LABEL_HINT = (
    "An image's heads go in a file of its name, as lines of x and y. docs/labels.md has the other formats."
)


@dataclass(frozen=True)
class Selection:
    labelled: list[Sample]
    unlabelled: list[Sample]
    validation: list[Sample]
    test_copies: list[Sample]
    """Training images left out for being the same file as a test image."""
    labelled_by: str = ""

    def describe(self) -> list[str]:
        lines = [
            f"Training on {len(self.labelled)} labelled and {len(self.unlabelled)} unlabelled images, "
            f"validating on {len(self.validation)}."
        ]
        return lines + [f"Left out {sample.image}: it is also a test image." for sample in self.test_copies]

    def record(self) -> dict[str, Any]:
        """For the model's config. Names only: a published model must not give away its owner's folders."""
        record: dict[str, Any] = {
            "labelled": dict(Counter(sample.group for sample in self.labelled)),
            "heads": sum(len(sample.heads) for sample in self.labelled),
            "unlabelled": dict(Counter(sample.group for sample in self.unlabelled)),
            "validation": dict(Counter(sample.group for sample in self.validation)),
            "left_out": [f"{sample.group}/{sample.image.name}" for sample in self.test_copies],
        }
        if self.labelled_by:
            record |= {
                "labelled_by": self.labelled_by,
                "labelled_images": [s.image.name for s in self.labelled],
            }
        return record

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for samples in (self.labelled, self.unlabelled, self.validation):
            for sample in samples:
                digest.update(ascii(sample.image.name).encode())
                if sample.group != MODEL_LABELLED:  # a teacher's points differ a little between machines
                    digest.update(b"" if sample.points is None else sample.points.tobytes())
                    digest.update(sample.ignored.tobytes())
            digest.update(b"/")
        return digest.hexdigest()


def select(
    datasets: Sequence[Dataset],
    settings: DataSettings,
    seed: int,
    *,
    unlabelled: Sequence[str] = (),
    labelled_list: Path | None = None,
    validation_list: Path | None = None,
) -> Selection:
    """No image of a test or validation split is ever trained on, not even without its labels."""
    everything = list({s.image.resolve(): s for dataset in datasets for s in dataset.samples}.values())
    tests = Copies([sample for sample in everything if sample.split == "test"])
    test_copies = [sample for sample in everything if sample.split != "test" and sample in tests]
    usable = [sample for sample in everything if sample.split != "test" and sample not in test_copies]
    pool = [sample for sample in usable if sample.split == "train" and sample.points is not None]
    validation = [sample for sample in usable if sample.split == "val" and sample.can_be_scored]

    listed = _listed(labelled_list, pool, test_copies) if labelled_list else None
    if validation_list:
        validation = _listed(validation_list, pool + validation, test_copies)
    else:
        has_its_own = [dataset for dataset in datasets if dataset.labelled("val")]
        unsplit = _without(pool, [sample for dataset in has_its_own for sample in dataset.samples])
        unsplit = [sample for sample in unsplit if sample.can_be_scored]
        wanted = settings.validation_share * len(unsplit)
        # With a list, from outside it where there is room, so that the run has all of the list's images.
        spare = _without(unsplit, listed or [])
        candidates = spare if len(spare) >= 2 * wanted else unsplit
        validation += _share_of_each_group(candidates, wanted / max(len(candidates), 1), seed)
    labelled, labelled_by = _without(pool, validation), ""
    if listed is not None and labelled_list:
        labelled, labelled_by = _without(listed, validation), f"the list {labelled_list.name}"
    elif settings.labelled_share < 1:
        count = max(1, round(settings.labelled_share * len(pool)))
        labelled, labelled_by = _shuffled(labelled, seed + 1)[:count], f"a random draw with seed {seed}"
    held_back = Copies(validation + [sample for sample in everything if sample.split != "train"])
    labelled = [sample for sample in labelled if sample not in held_back]
    if not labelled:
        found = [line for dataset in datasets for line in dataset.describe()]
        raise CrowdzooError("\n".join(["Found no labelled training images.", *found, _LABEL_HINT]))

    rest = _without([sample for sample in usable if sample.split == "train"], labelled + validation)
    others = {s.image.resolve(): replace(s, points=None) for s in rest + images_in(unlabelled)}
    others_kept = [sample for sample in others.values() if sample not in held_back]
    return Selection(labelled, others_kept, validation, test_copies, labelled_by)


class Copies:
    """Tells whether an image is, byte for byte, one of these."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._by_size: dict[int, list[Sample]] = defaultdict(list)
        for sample in samples:
            self._by_size[sample.file_size()].append(sample)

    def __contains__(self, sample: Sample) -> bool:
        alike = self._by_size.get(sample.file_size(), [])
        return any(other.image == sample.image or other.read() == sample.read() for other in alike)


def images_in(sources: Sequence[str]) -> list[Sample]:
    samples = []
    for found in expand(sources):
        if isinstance(found, ImageError):
            raise found
        if not isinstance(found, str) or is_stream(found):
            raise CrowdzooError(
                f"{name_of(found)} is not a file to train on. Record the camera to a video first."
            )
        image = Path(found)
        samples.append(Sample(image, None, group="/".join(image.resolve().parent.parts[-1:])))
    return samples


def _without(samples: Sequence[Sample], others: Sequence[Sample]) -> list[Sample]:
    unwanted = set(others)
    return [sample for sample in samples if sample not in unwanted]


def _shuffled(samples: Sequence[Sample], seed: int) -> list[Sample]:
    """By a hash of each name, so that the order holds on any machine and as images are added."""
    return sorted(samples, key=lambda s: hashlib.sha256(ascii((seed, s.image.name)).encode()).digest())


def _share_of_each_group(samples: Sequence[Sample], share: float, seed: int) -> list[Sample]:
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in _shuffled(samples, seed):
        groups[sample.group].append(sample)
    if not share:
        return []
    return [
        s
        for group in groups.values()
        for s in group[: min(max(1, round(share * len(group))), len(group) - 1)]
    ]


def _listed(file: Path, samples: Sequence[Sample], left_out: Sequence[Sample]) -> list[Sample]:
    index = ImageIndex(sample.image for sample in (*samples, *left_out))
    images = set()
    for name in read_name_list(file):
        if len(found := index.called(name)) != 1:
            cause = (
                "fits several images. Give --data one dataset"
                if found
                else "is not a labelled training image"
            )
            raise CrowdzooError(f"{file}: {name} {cause}")
        images.update(found)
    if not images:
        raise CrowdzooError(f"{file} names no images")
    return [sample for sample in samples if sample.image in images]
