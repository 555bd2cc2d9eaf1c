"""Search folders and patterns for photos and videos, finding each once."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from crowdzoo.errors import ImageError
from crowdzoo.inputs.picture import is_image_file, is_video
from crowdzoo.inputs.saved import is_saved_output

# Where storage servers, operating systems and photo managers keep thumbnails, deleted files and snapshots.
_HOUSEKEEPING = re.compile(
    r"(?i)\..*|@eaDir|@__thumb|@Transcode|[@#]recycle|\$recycle\.bin|RECYCLE[RD]|Network Trash Folder"
    r"|[#~]snapshot|@Recently-Snapshot|__MACOSX|System Volume Information|lost\+found|THMBNL|.*\.lrdata"
    r"|@share(bin|snap)|@tmp"
)
_SIDECARS = (".thm", ".lrv", ".lrf")  # cameras' small copies of a video
# Editors' backups and unfinished downloads, which their content would pass for photos.
_LEFTOVER = re.compile(r"(?i).*(~|\.\w+_original|\.(bak|part|partial|filepart|crdownload))")
_UNSUPPORTED = (".jxl", ".jxr", ".exr", ".tga", ".pcx")  # found, so that they are reported


def natural_order(name: str | Path) -> list[tuple[str, int]]:
    """A sort key that puts IMG_2 before IMG_10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(name).casefold())]


def walk_files(folder: str) -> Iterator[str | ImageError]:
    """Every file below a folder, except hidden ones and housekeeping. A linked folder is entered once."""
    unreadable: list[OSError] = []
    root, seen = Path(os.path.realpath(folder)), set()
    for parent, folders, files in os.walk(folder, onerror=unreadable.append, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = (name for name in _visible(folders) if not _leads_back(Path(parent, name), root))
        yield from (os.path.join(parent, name) for name in _visible(files))  # noqa: PTH118 (keeps it as typed)
    yield from (ImageError(error.filename, str(error.strerror)) for error in unreadable)


def matches(pattern: str) -> Iterator[str | ImageError]:
    """Brackets are taken as a part of a name where that finds something, and else as a set of characters."""
    fixed = next((part for part in Path(pattern).parents if part.parts and os.path.lexists(part)), None)
    known = pattern[: pattern.find(str(fixed)) + len(str(fixed))] if fixed and str(fixed) in pattern else ""
    rest = pattern.removeprefix(known)
    readings = dict.fromkeys(glob.escape(known) + text for text in (rest.replace("[", "[[]"), rest))
    found: list[str] = next(filter(None, (glob.glob(text, recursive=True) for text in readings)), [])  # noqa: PTH207
    asked_for = set(Path(pattern).parts)
    for match in sorted(found, key=natural_order):
        if not any(
            _HOUSEKEEPING.fullmatch(part) for part in set(Path(match).parts) - asked_for if part[0] != "."
        ):
            yield from walk_files(match) if Path(match).is_dir() else [match]


def countable(files: Iterable[str | ImageError]) -> Iterator[str | ImageError]:
    """The photos and videos among them. One that has several names keeps the one with no link in it."""
    listed = list(files)
    names: dict[str, str] = {}
    for file in (file for file in listed if isinstance(file, str)):
        real = os.path.realpath(file)
        if real not in names or (_is_linked(names[real]) and not _is_linked(file)):
            names[real] = file
    kept = set(names.values())
    for item in dict.fromkeys(listed):
        if isinstance(item, ImageError) or (item in kept and _is_countable(Path(item))):
            yield item


def _is_countable(file: Path) -> bool:
    if file.suffix.lower() in _SIDECARS or _LEFTOVER.fullmatch(file.name) or is_saved_output(file):
        return False
    return file.suffix.lower() in _UNSUPPORTED or is_video(file) or is_image_file(file)


def _is_linked(file: str) -> bool:
    return any(path.is_symlink() for path in (Path(file), *Path(file).parents))


def _leads_back(folder: Path, root: Path) -> bool:
    """Whether it links to above the searched folder, or to a place in it that is found anyway."""
    if not folder.is_symlink() and not folder.is_junction():
        return False
    target = Path(os.path.realpath(folder))
    if target.is_relative_to(root):
        return not any(map(_HOUSEKEEPING.fullmatch, target.relative_to(root).parts))
    return root.is_relative_to(target)


def _visible(names: list[str]) -> list[str]:
    kept = (name for name in names if not _HOUSEKEEPING.fullmatch(name))
    return sorted(kept, key=lambda name: (natural_order(name), name))
