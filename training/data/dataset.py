"""Find the images, labels and splits in a folder, as downloaded or as a user laid it out."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.images import Picture, is_image_file
from crowdzoo.sources import walk_files
from crowdzoo.training.data import labels
from crowdzoo.training.data.marks import ImageLabels, LabelError, LabelFile, Mark, Points, Reading
from crowdzoo.training.data.pairing import ImageIndex, closeness

Split = Literal["train", "val", "test"]

_SPLITS: tuple[Split, ...] = ("train", "val", "test")
_SPLIT_FOLDER = re.compile(
    r"(train|val|test)(ing|id|idation)?([-_ ]?(data|set|images|\d{4}))?", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class Sample:
    image: Path
    points: Points | None
    """None means unlabelled. No points means that nobody is there."""
    split: Split = "train"
    group: str = ""
    """The dataset it came from, such as `part_A`."""
    apply_exif: bool = True

    @property
    def heads(self) -> Points:
        if self.points is None:
            raise CrowdzooError(f"{self.image} has no labels")
        return self.points

    def open(self) -> Picture:
        return Picture(self.image, apply_exif=self.apply_exif)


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
        for split in _SPLITS:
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
    files = _files_in(root)
    label_files = [file for file in files if file.suffix.lower() in labels.SUFFIXES]
    images = [file for file in files if file.suffix.lower() not in labels.SUFFIXES and is_image_file(file)]
    if not images:
        raise CrowdzooError(f"{root} holds no images")
    listed = _listed_splits(root)
    samples = [_place(root, image, listed) for image in images]
    if nobody:
        return Dataset(root, [replace(sample, points=np.empty((0, 2), np.float32)) for sample in samples])

    found, strays = _pair(root, label_files, ImageIndex(images))
    # A box's shape says what it holds, so boxes are judged in pixels.
    in_pixels = {image: [_in_pixels(image, *entry) for entry in entries] for image, entries in found.items()}
    try:
        reading = Reading.choose([mark for entries in in_pixels.values() for mark in entries[0].marks])
    except LabelError as error:
        raise CrowdzooError(f"{root}: {error}") from error
    samples = [
        _label(sample, in_pixels[sample.image], reading) if sample.image in found else sample
        for sample in samples
    ]
    formats = Counter(entries[0][0].format for entries in found.values())
    notes = [f"labels: {', '.join(formats)}, read as {reading}"] if formats else []
    if ignored := sum(len(e[0].marks) - len(reading.heads(e[0].marks)) for e in in_pixels.values()):
        notes.append(f"{ignored} shapes of another name or kind are not counted")
    if strays:
        notes.append(f"{len(strays)} labels match no image here, such as {strays[0]}")
    return Dataset(root, samples, notes)


@dataclass(frozen=True)
class _Placed:
    file: Path
    marks: list[Mark]
    apply_exif: bool


def _files_in(root: Path) -> list[Path]:
    if not root.is_dir():
        raise CrowdzooError(f"{root} is not a folder")
    files = []
    for file in walk_files(str(root)):
        if isinstance(file, ImageError):
            raise file
        files.append(Path(file))
    return files


def _listed_splits(root: Path) -> dict[str, Split]:
    """NWPU-Crowd keeps all its images together, and names each split's in train.txt, val.txt and test.txt."""
    lists = {split: root / f"{split}.txt" for split in _SPLITS}
    return {stem: split for split, file in lists.items() if file.is_file() for stem in read_name_list(file)}


def read_name_list(file: Path) -> list[str]:
    """The image named first on each line, without its folder or suffix."""
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise CrowdzooError(f"{file}: not UTF-8 text. Save it as UTF-8.") from error
    names = [re.sub(r"(\s+\d+)+$", "", line.strip()) for line in lines]
    return [Path(name.replace("\\", "/")).stem for name in names if name and not name.startswith("#")]


def _split_folder(root: Path, file: Path) -> tuple[Split | None, tuple[str, ...]]:
    """The split that a folder above the file names, and the folders above that one."""
    folders = file.relative_to(root).parent.parts
    for depth, folder in enumerate(folders):
        if match := _SPLIT_FOLDER.fullmatch(folder):
            return next(split for split in _SPLITS if split == match[1].lower()), folders[:depth]
    return None, ()


def _place(root: Path, image: Path, listed: dict[str, Split]) -> Sample:
    split, above = _split_folder(root, image)
    name = root.resolve()
    own = f"{name.parent.name}/{name.name}" if _SPLIT_FOLDER.fullmatch(name.name) else name.name
    return Sample(image, None, split or listed.get(image.stem, "train"), "/".join((own, *above)))


def _pair(
    root: Path, label_files: list[Path], index: ImageIndex
) -> tuple[dict[Path, list[tuple[LabelFile, ImageLabels]]], list[str]]:
    """Each image's nearest labels, and the labels that have no image."""
    found: dict[Path, list[tuple[LabelFile, ImageLabels]]] = defaultdict(list)
    strays = []
    for path in label_files:
        named_after_image = bool(index.named_like(path))
        file = labels.read_label_file(path, named_after_image=named_after_image)
        if file is None and path.suffix.lower() in (".mat", ".npy", ".csv"):
            strays.append(str(path))
        for entry in file.images if file else []:
            image = index.find(path, entry.image)
            if image is None and file and len(file.images) == 1:
                image = index.find(path, None)  # both were renamed after labelling
            split = _split_folder(root, path)[0]
            if file is None or image is None or split not in (None, _split_folder(root, image)[0] or split):
                strays.append(f"{entry.image} in {path}" if entry.image else str(path))
            else:
                found[image].append((file, entry))
    return {image: list(_nearest(image, entries)) for image, entries in found.items()}, strays


def _nearest(
    image: Path, entries: list[tuple[LabelFile, ImageLabels]]
) -> Iterator[tuple[LabelFile, ImageLabels]]:
    depths = [closeness(file.path, image)[0] for file, _ in entries]
    return (entry for entry, depth in zip(entries, depths, strict=True) if depth == max(depths))


def _in_pixels(image: Path, file: LabelFile, entry: ImageLabels) -> _Placed:
    if not entry.marks:
        return _Placed(file.path, [], True)
    picture = Picture(image)
    upright = np.array([picture.width, picture.height], float)
    stored = upright[::-1] if picture.is_turned else upright
    corners = np.unique([mark.coordinates[:2] for mark in entry.marks], axis=0)

    def share_inside(size: np.ndarray) -> float:
        return float(((corners >= -0.05 * size) & (corners <= 1.05 * size)).all(axis=1).mean())

    if entry.size is None:
        # Labelling tools show a photo upright. The benchmarks' MAT files refer to the stored raster.
        frames = (
            [(False, stored), (True, upright)] if file.format == "MAT" else [(True, upright), (False, stored)]
        )
        apply_exif, size = max(frames, key=lambda frame: share_inside(frame[1]))
        outside = 1 - share_inside(size)
        if outside > 0.2 and outside * len(corners) > 2.5:  # a stray click or two is common
            raise CrowdzooError(
                f"{file.path}: {outside:.0%} of the labels lie outside {image.name} "
                f"({picture.width} x {picture.height}). Was it resized, or are x and y swapped?"
            )
        if corners.max() <= 1 and corners.any() and size.min() > 8:
            raise CrowdzooError(
                f"{file.path}: the coordinates look like fractions of the image. Give pixels."
            )
        return _Placed(file.path, entry.marks, apply_exif)

    for apply_exif, size in ((True, upright), (False, stored)):
        factor = size / entry.size
        if entry.size == (1, 1) or np.isclose(factor[0], factor[1], rtol=0.02):
            marks = [
                replace(
                    mark,
                    coordinates=(np.reshape(mark.coordinates, (-1, 2)) * factor).ravel().tolist(),
                    face=(np.reshape(mark.face, (-1, 2)) * factor).tolist(),
                )
                for mark in entry.marks
            ]
            return _Placed(file.path, marks, apply_exif)
    raise CrowdzooError(
        f"{file.path}: labelled at {entry.size[0]:g} x {entry.size[1]:g}, but {os.fspath(image)} "
        f"is {picture.width} x {picture.height}, which is another shape"
    )


def _label(sample: Sample, entries: list[_Placed], reading: Reading) -> Sample:
    first, *others = entries
    points = reading.heads(first.marks)
    for other in others:
        theirs = reading.heads(other.marks)
        if theirs.shape != points.shape or not np.allclose(np.sort(theirs, 0), np.sort(points, 0), atol=1.5):
            raise CrowdzooError(
                f"{first.file} and {other.file} label {sample.image} differently. Remove one."
            )
    return replace(sample, points=points, apply_exif=first.apply_exif)
