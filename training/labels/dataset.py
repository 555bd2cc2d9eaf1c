"""Find the images, labels and splits in a folder, as downloaded or as a user laid it out."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.inputs.picture import is_image_file
from crowdzoo.inputs.sources import walk_files
from crowdzoo.sinks.prelabels import MODEL_LABELLED
from crowdzoo.training.labels import formats
from crowdzoo.training.labels.corpus import read_set
from crowdzoo.training.labels.marks import LabelError, LabelFile
from crowdzoo.training.labels.pairing import ImageIndex, closeness
from crowdzoo.training.labels.placing import Placed, place
from crowdzoo.training.labels.reading import People, Reading, listing
from crowdzoo.training.labels.sample import Sample
from crowdzoo.training.labels.splits import SPLITS, Split, split_by_folder, split_named, splits_by_list
from crowdzoo.training.labels.yolo import find_classes


@dataclass(frozen=True)
class Dataset:
    root: Path
    samples: list[Sample]
    notes: list[str] = field(default_factory=list)

    @property
    def has_splits(self) -> bool:
        return any(sample.split != "train" for sample in self.samples)

    def labelled(self, split: Split) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split and sample.points is not None]

    def describe(self) -> list[str]:
        lines = [f"{self.root}:"]
        for split in SPLITS:
            counts = [len(sample.heads) for sample in self.labelled(split)]
            total = sum(sample.split == split for sample in self.samples)
            title = f"{split}: " if self.has_splits else ""
            if total:
                lines.append(
                    f"  {title}{len(counts)} labelled images with {sum(counts):,} heads "
                    f"({counts.count(0)} with nobody), {total - len(counts)} unlabelled"
                )
        return lines + [f"  {note}" for note in self.notes]


def find_dataset(root: Path, *, nobody: bool = False) -> Dataset:
    """With `nobody`, every image is taken to show no people, and label files are not looked for."""
    files = [root] if _is_zip(root) and root.is_file() else _files_in(root)
    label_files = [file for file in files if file.suffix.lower() in formats.SUFFIXES]
    images = [file for file in files if file.suffix.lower() not in formats.SUFFIXES and is_image_file(file)]
    if not images and (packed := [sample for file in filter(_is_zip, files) for sample in read_set(file)]):
        return Dataset(root, packed)
    if not images:
        raise CrowdzooError(f"{root} holds no images")
    index = ImageIndex(images)
    listed, folder = splits_by_list(root, index), root.resolve()
    name = f"{folder.parent.name}/{folder.name}" if split_named(folder.name) else folder.name
    samples = []
    for image in images:
        split, above = split_by_folder(root, image)
        points = np.empty((0, 2), np.float32) if nobody else None
        samples.append(Sample(image, points, split or listed.get(image, "train"), "/".join((name, *above))))
    if nobody:
        return Dataset(root, samples)

    found, untouched, strays = _pair(root, label_files, index)
    readings = _readings(found)
    people = {image: _people(image, entries, readings) for image, entries in found.items()}
    samples = [_label(s, people[s.image], found[s.image][0]) if s.image in found else s for s in samples]
    notes = [f"labels: {kind}, read as {reading}" for kind, reading in readings.items()]
    notes += _not_counted(found, people)
    if skipped := [image for image in images if image in untouched and image not in found]:
        notes.append(
            f"skipped the labels of {len(skipped):,} images, such as {skipped[0]}: they are "
            f"{MODEL_LABELLED} and untouched. Correct them, or remove that mark from those that are right."
        )
    if strays:
        notes.append(f"{len(strays)} labels match no image here, such as {strays[0]}")
    return Dataset(root, samples, notes)


def _is_zip(file: Path) -> bool:
    return file.suffix.lower() == ".zip"


def _files_in(root: Path) -> list[Path]:
    if not root.is_dir():
        raise CrowdzooError(f"{root} is not a folder")
    files = []
    for file in walk_files(str(root)):
        if isinstance(file, ImageError):
            raise file
        files.append(Path(file))
    return files


def _pair(
    root: Path, label_files: list[Path], index: ImageIndex
) -> tuple[dict[Path, list[Placed]], set[Path], list[str]]:
    """Each image's nearest labels, the images with untouched predictions, and the labels with no image."""
    found: dict[Path, list[Placed]] = defaultdict(list)
    untouched, strays = set(), []
    classes = functools.cache(functools.partial(find_classes, root=root))
    for path in label_files:
        file = formats.read_label_file(path, named_after_image=bool(index.named_like(path)), classes=classes)
        if file is None:
            strays += [str(path)] if path.suffix.lower() in (".mat", ".npy") else []
            continue
        split = split_by_folder(root, path)[0]
        for entry in file.images:
            image = index.find(path, entry.image)
            if image is None and len(file.images) == 1:
                image = index.find(path, None)  # both were renamed after labelling
            if image is None or split not in (None, split_by_folder(root, image)[0] or split):
                strays.append(f"{entry.image} in {path}" if entry.image else str(path))
            elif entry.untouched:
                untouched.add(image)
            else:
                found[image].append(place(image, file, entry))
    for image, entries in found.items():
        depths = [closeness(entry.file.path, image)[0] for entry in entries]
        entries[:] = [entry for entry, depth in zip(entries, depths, strict=True) if depth == max(depths)]
    return found, untouched, strays


def _readings(found: dict[Path, list[Placed]]) -> dict[str, Reading]:
    """One for each format, since each tool has names of its own."""
    by_format: dict[str, list[Placed]] = defaultdict(list)
    for entries in found.values():
        for entry in entries:
            by_format[entry.file.format].append(entry)
    readings = {}
    for kind, entries in by_format.items():
        marks = [mark for entry in entries for mark in entry.marks]
        try:
            readings[kind] = Reading.choose(marks, {name for entry in entries for name in entry.file.classes})
        except LabelError as error:
            raise CrowdzooError(f"{next(e.file.path for e in entries if e.marks)}: {error}") from error
    return readings


def _people(image: Path, entries: list[Placed], readings: dict[str, Reading]) -> People:
    people, *others = (readings[entry.file.format].read(entry.marks) for entry in entries)
    for entry, other in zip(entries[1:], others, strict=True):
        ours, theirs = np.sort(people.points, 0), np.sort(other.points, 0)
        if theirs.shape != ours.shape or not np.allclose(theirs, ours, atol=1.5):
            files = f"{entries[0].file.path} and {entry.file.path}"
            raise CrowdzooError(f"{files} label {image} differently. Remove one.")
    return people


def _label(sample: Sample, people: People, entry: Placed) -> Sample:
    return replace(
        sample, points=people.points, sizes=people.sizes, ignored=people.ignored, apply_exif=entry.apply_exif
    )


def _not_counted(found: dict[Path, list[Placed]], people: dict[Path, People]) -> list[str]:
    """Notes on the shapes that gave no head. If none gave one, the labels were not understood."""
    files: dict[Path, LabelFile] = {entries[0].file.path: entries[0].file for entries in found.values()}
    peopled = {found[image][0].file.path for image, own in people.items() if len(own.points)}
    if not peopled and (marked := [entries[0] for entries in found.values() if entries[0].marks]):
        names = listing(sorted({repr(mark.label) for entry in marked for mark in entry.marks}))
        raise CrowdzooError(
            f"{marked[0].file.path}: the labels mark nobody, as no shape named {names} is a person. "
            "Name people 'head' or 'person'. For images of nobody, use --no-people."
        )
    notes = []
    if left_out := Counter(mark.label or "no name" for own in people.values() for mark in own.left_out):
        worst = max(people, key=lambda image: len(people[image].left_out))
        names = listing([f"{name} ({count:,})" for name, count in left_out.most_common()])
        notes.append(
            f"{left_out.total():,} shapes are not counted, being no person or a second mark on one: {names}; "
            f"{len(people[worst].left_out)} are in {worst}"
        )
    if regions := [len(own.ignored) for own in people.values() if len(own.ignored)]:
        notes.append(f"{sum(regions):,} crowds or ignored regions in {len(regions):,} images are not counted")
    if empty := [file for path, file in files.items() if path not in peopled]:
        largest = max(empty, key=lambda file: len(file.images))
        notes.append(f"{len(empty):,} label files mark nobody, such as {largest.path}")
    return notes
