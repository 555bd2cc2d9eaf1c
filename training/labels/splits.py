"""Which split an image is in, by the folders above it or by a list of names."""

import re
from pathlib import Path
from typing import Literal

from crowdzoo.errors import CrowdzooError
from crowdzoo.training.labels.pairing import ImageIndex

Split = Literal["train", "val", "test"]

SPLITS: tuple[Split, ...] = ("train", "val", "test")
_SPLIT_NAME = re.compile(r"(train|val|test)(ing|id|idation)?([-_ ]?(data|set|images|\d{4}))?", re.IGNORECASE)


def split_named(name: str) -> Split | None:
    match = _SPLIT_NAME.fullmatch(name)
    return next((split for split in SPLITS if match and split == match[1].lower()), None)


def split_by_folder(root: Path, file: Path) -> tuple[Split | None, tuple[str, ...]]:
    """The split that a folder above the file names, and the folders above that one."""
    folders = file.relative_to(root).parent.parts
    for depth, folder in enumerate(folders):
        if split := split_named(folder):
            return split, folders[:depth]
    return None, ()


def splits_by_list(root: Path, index: ImageIndex) -> dict[Path, Split]:
    """NWPU-Crowd keeps all its images together, and names each split's in train.txt, val.txt and test.txt."""
    lists = [file for file in root.glob("*.txt") if not index.named_like(file)]
    return {
        image: split
        for split in SPLITS  # in this order, so that an image on two lists is held out
        for file in lists
        if split_named(file.stem) == split
        for name in read_name_list(file)
        for image in index.called(name)
    }


def read_name_list(file: Path) -> list[str]:
    """The image named on each line. Numbers after the name, as in NWPU-Crowd's lists, are dropped."""
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise CrowdzooError(f"{file}: not UTF-8 text. Save it as UTF-8.") from error
    names = [re.sub(r"(\s+\d+)+$", "", line.strip()).strip('"') for line in lines]
    return [name for name in names if name and not name.startswith("#")]
