"""Find the images, labels and splits in a folder, as downloaded or as a user laid it out."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.images import is_image_file
from crowdzoo.sources import walk_files
from crowdzoo.training.data import labels
from crowdzoo.training.data.corpus import read_set
from crowdzoo.training.data.marks import LabelError, Mark, Reading
from crowdzoo.training.data.pairing import ImageIndex, closeness
from crowdzoo.training.data.placing import Placed, place
from crowdzoo.training.data.sample import Sample
from crowdzoo.training.data.splits import SPLITS, Split, split_by_folder, split_named, splits_by_list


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
    label_files = [file for file in files if file.suffix.lower() in labels.SUFFIXES]
    images = [file for file in files if file.suffix.lower() not in labels.SUFFIXES and is_image_file(file)]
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

    found, strays = _pair(root, label_files, index)
    readings = _readings(root, found)
    samples = [_label(s, found[s.image], readings) if s.image in found else s for s in samples]
    notes = [f"labels: {kind}, read as {reading}" for kind, reading in readings.items()]
    left_out = {s.image: len(found[s.image][0].marks) - len(s.heads) for s in samples if s.image in found}
    if total := sum(left_out.values()):
        worst = max(left_out, key=left_out.__getitem__)
        notes.append(f"{total} shapes of another name or kind are not counted, {left_out[worst]} in {worst}")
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
) -> tuple[dict[Path, list[Placed]], list[str]]:
    """Each image's nearest labels, and the labels that have no image."""
    found: dict[Path, list[Placed]] = defaultdict(list)
    strays = []
    for path in label_files:
        file = labels.read_label_file(path, named_after_image=bool(index.named_like(path)))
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
            else:
                found[image].append(place(image, file, entry))
    for image, entries in found.items():
        depths = [closeness(entry.file.path, image)[0] for entry in entries]
        entries[:] = [entry for entry, depth in zip(entries, depths, strict=True) if depth == max(depths)]
    return found, strays


def _readings(root: Path, found: dict[Path, list[Placed]]) -> dict[str, Reading]:
    """One for each format, since each tool has names of its own."""
    marks: dict[str, list[Mark]] = defaultdict(list)
    for entries in found.values():
        for entry in entries:
            marks[entry.file.format] += entry.marks
    try:
        return {kind: Reading.choose(own) for kind, own in marks.items()}
    except LabelError as error:
        raise CrowdzooError(f"{root}: {error}") from error


def _label(sample: Sample, entries: list[Placed], readings: dict[str, Reading]) -> Sample:
    points, *others = (readings[entry.file.format].heads(entry.marks) for entry in entries)
    for entry, theirs in zip(entries[1:], others, strict=True):
        if theirs.shape != points.shape or not np.allclose(np.sort(theirs, 0), np.sort(points, 0), atol=1.5):
            files = f"{entries[0].file.path} and {entry.file.path}"
            raise CrowdzooError(f"{files} label {sample.image} differently. Remove one.")
    sizes = readings[entries[0].file.format].sizes(entries[0].marks)
    return replace(sample, points=points, sizes=sizes, apply_exif=entries[0].apply_exif)
