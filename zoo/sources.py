"""Files, folders and globs, expanded into the things to count."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from crowdzoo.errors import ImageError
from crowdzoo.images import ImageInput, Picture, is_image_file
from crowdzoo.video.addresses import Camera, is_camera, is_video_file, is_web_address, named_camera, redacted

Source = ImageInput | Picture | Camera | ImageError
Sources = ImageInput | Camera | int | Iterable[Source | int]


def expand(sources: Sources) -> Iterator[Source]:
    """Each image, video, address and camera in order, with an error for a source that holds none."""
    single = (
        isinstance(sources, str | os.PathLike | bytes | Image.Image) or 0 < getattr(sources, "ndim", 0) < 4
    )
    for source in [sources] if single or not isinstance(sources, Iterable) else sources:
        if isinstance(source, int) or (isinstance(source, str) and is_camera(source)):
            yield Camera(str(source))
        elif isinstance(source, str) and (camera := named_camera(source)):
            yield camera
        elif isinstance(source, str | os.PathLike) and not is_web_address(os.fspath(source)):
            yield from _expand_path(os.fspath(source))
        else:
            yield source  # type: ignore[misc]


def pictures_of(sources: Sources, every: int, on_camera: Callable[[Camera], object]) -> Iterator[Source]:
    """Images, and each `every`th frame of videos. Cameras have no end, so they are handed over instead."""
    for source in expand(sources):
        found: Iterable[Source] = [
            source.copy() if isinstance(source, np.ndarray) else source
        ]  # its owner may refill it
        if isinstance(source, str) and is_stream(source):
            from crowdzoo.video import recordings

            found = (recordings.read_address if is_web_address(source) else recordings.read_file)(
                source, every
            )
        for item in found:
            if isinstance(item, Camera):
                on_camera(item)
            else:
                yield item


def is_stream(source: str) -> bool:
    """Whether it is opened as video."""
    return is_video_file(source) or is_web_address(source)


def name_of(source: Source) -> str:
    """What its results will call it."""
    return (
        source.name
        if isinstance(source, Camera)
        else getattr(source, "source", None) or redacted(str(source))
    )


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
    elif redacted(text) != text or (re.match(r"\w+://", text) and not os.path.lexists(text)):
        yield ImageError(redacted(text), "an address must start with rtsp://, rtmp://, http:// or https://")
        return
    elif not os.path.lexists(text) and re.search(r"[*?[]", text):
        candidates, nothing = _matches(text), "no images match"
    else:
        yield text
        return
    found = False
    for candidate in candidates:
        if isinstance(candidate, ImageError) or is_video_file(candidate) or is_image_file(Path(candidate)):
            found = True
            yield candidate
    if not found:
        yield ImageError(text, nothing)


def _matches(pattern: str) -> Iterator[str | ImageError]:
    paths: dict[str | ImageError, None] = {}  # `**` matches a folder and also what is in it
    for match in sorted(glob.glob(pattern, recursive=True), key=natural_order):  # noqa: PTH207
        paths.update(dict.fromkeys(walk_files(match) if Path(match).is_dir() else [match]))
    return iter(paths)
