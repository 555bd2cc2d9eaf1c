"""Files, folders and globs, expanded into image paths."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from crowdzoo.errors import ImageError
from crowdzoo.images import ImageInput, Picture, is_image_file

Sources = ImageInput | Iterable[ImageInput | Picture | ImageError]


def expand(sources: Sources) -> Iterator[ImageInput | Picture | ImageError]:
    """Each image in order, with an error in the place of a source that holds none."""
    single = (
        isinstance(sources, str | os.PathLike | bytes | Image.Image) or 0 < getattr(sources, "ndim", 0) < 4
    )
    for source in [sources] if single or not isinstance(sources, Iterable) else sources:
        if isinstance(source, str | os.PathLike):
            yield from _expand_path(os.fspath(source))
        else:
            yield source  # type: ignore[misc]


def natural_order(name: str | Path) -> list[tuple[str, int]]:
    """A sort key that puts IMG_2 before IMG_10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(name).casefold())]


def walk_files(folder: str) -> Iterator[str | ImageError]:
    """Every file below a folder, except hidden ones. A linked folder is entered once."""
    unreadable: list[OSError] = []
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=unreadable.append, followlinks=True):
        seen.add(os.path.realpath(parent))
        fresh = (name for name in _visible(folders) if os.path.realpath(Path(parent, name)) not in seen)
        folders[:] = fresh
        yield from (os.path.join(parent, name) for name in _visible(files))  # noqa: PTH118 (keeps it as typed)
    yield from (ImageError(error.filename, str(error.strerror)) for error in unreadable)


def _visible(names: list[str]) -> list[str]:
    return sorted((name for name in names if not name.startswith(".")), key=lambda n: (natural_order(n), n))


def _expand_path(text: str) -> Iterator[str | ImageError]:
    if not os.path.lexists(text):
        text = os.path.expanduser(text)  # noqa: PTH111 (keeps it as typed)
    if os.path.isdir(text):  # noqa: PTH112 (never raises, and "" is not the current folder)
        candidates, nothing = walk_files(text), "no images in this folder"
    elif not os.path.lexists(text) and re.search(r"[*?[]", text):
        candidates, nothing = _matches(text), "no images match"
    else:
        yield text
        return
    found = False
    for candidate in candidates:
        if isinstance(candidate, ImageError) or is_image_file(Path(candidate)):
            found = True
            yield candidate
    if not found:
        yield ImageError(text, nothing)


def _matches(pattern: str) -> Iterator[str | ImageError]:
    paths: dict[str | ImageError, None] = {}  # `**` matches a folder and also what is in it
    for match in sorted(glob.glob(pattern, recursive=True), key=natural_order):  # noqa: PTH207
        paths.update(dict.fromkeys(walk_files(match) if Path(match).is_dir() else [match]))
    return iter(paths)
