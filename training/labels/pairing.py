"""Which image a label belongs to."""

import operator
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.picture import SUFFIXES

_LABEL_AFFIX = re.compile(r"^gt_|_(ann|gt|points|labels?)$")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio adds one to each uploaded file


class ImageIndex:
    def __init__(self, images: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_uploaded_stem: dict[str, list[Path]] = defaultdict(list)
        self._folder_names: set[str] = set()
        self._above_images: set[Path] = set()
        for image in images:
            self._by_stem[_key(image.stem)].append(image)
            self._by_uploaded_stem[_as_uploaded(image.stem)].append(image)
            self._folder_names.add(image.parent.name)
            self._above_images.update(image.parents)

    def named_like(self, label_file: Path) -> list[Path]:
        """Images for IMG_1.txt, IMG_1.jpg.txt, GT_IMG_1.mat or IMG_1_ann.mat."""
        return self._named(label_file.stem, _LABEL_AFFIX)

    def called(self, written_name: str) -> list[Path]:
        """Images for a name in a list or an export. Its folder counts if there is such a folder here."""
        written = PureWindowsPath(written_name)  # it splits at both kinds of slash
        images, folder = self._named(written.name), written.parent.name
        if folder and folder in self._folder_names:
            return [image for image in images if image.parent.name == folder]
        return images

    def find(self, label_file: Path, written_name: str | None) -> Path | None:
        """The image that a label file names, or else the one that the file is named after."""
        written = PureWindowsPath(written_name or "")
        candidates = self.called(written_name) if written_name else self.named_like(label_file)
        if (exact := Path(os.path.normpath(label_file.parent / written.as_posix()))) in candidates:
            return exact
        # A label whose image was deleted must not go to another camera's frame of the same name.
        home = next(folder for folder in label_file.parents if folder in self._above_images)
        ranks = {
            image: (_shared(written.parts[::-1], image.parts[::-1]), *closeness(label_file, image))
            for image in candidates
            if home in image.parents
        }
        highest = max(ranks.values(), default=None)
        nearest = [image for image, rank in ranks.items() if rank == highest]
        if len(nearest) > 1:
            raise CrowdzooError(f"{label_file}: could belong to {nearest[0]} or {nearest[1]}. Rename one.")
        return next(iter(nearest), None)

    def _named(self, name: str, affix: re.Pattern[str] | None = None) -> list[Path]:
        name = _key(name)
        suffix = Path(name).suffix if Path(name).suffix in SUFFIXES else ""
        stem = name.removesuffix(suffix)
        images = self._by_stem.get(stem) or self._by_stem.get(affix.sub("", stem) if affix else stem, [])
        if not images and (prefix := _UPLOAD_PREFIX.match(stem)):
            images = self._by_uploaded_stem.get(_as_uploaded(stem[prefix.end() :]), [])
        return [image for image in images if image.suffix.lower() == suffix] or images


def closeness(label_file: Path, image: Path) -> tuple[int, bool, int]:
    """Larger is closer: the folders above both, then as in labels/train and images/train."""
    ours, theirs = label_file.parent.parts, image.parent.parts
    return _shared(ours, theirs), ours == theirs, _shared(ours[::-1], theirs[::-1])


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _as_uploaded(stem: str) -> str:
    """Label Studio stores "my photo (1)" as "my_photo_1", and drops the accents of a Mac's file names."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFD", _key(stem)).lstrip().replace(" ", "_"))


def _shared(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))
