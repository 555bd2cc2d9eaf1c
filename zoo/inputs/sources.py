"""Files, folders, globs and addresses, expanded into the things to count."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from crowdzoo.errors import ImageError
from crowdzoo.inputs.addresses import (
    RECORDING_SUFFIXES,
    Camera,
    is_camera,
    is_web_address,
    named_camera,
    redacted,
)
from crowdzoo.inputs.folders import countable, matches, walk_files
from crowdzoo.inputs.picture import SUFFIXES, ImageInput, Picture, is_video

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
        for item in _opened(source, every):
            if isinstance(item, Camera):
                on_camera(item)
            else:
                yield item


def is_stream(source: Source) -> bool:
    """Whether it is a file or an HTTP address that is opened as video."""
    return isinstance(source, str) and (is_web_address(source) or is_video(Path(source)))


def may_be_camera(source: Source) -> bool:
    """Until it is open, an HTTP address can be judged by its name alone."""
    if isinstance(source, str) and is_web_address(source):
        path = source.strip().partition("?")[0].lower()
        return not path.endswith((*SUFFIXES, *RECORDING_SUFFIXES))
    return isinstance(source, Camera)


def name_of(source: Source) -> str:
    """What its results will call it."""
    if isinstance(source, Camera):
        return source.name
    return getattr(source, "source", None) or redacted(str(source))


def _opened(source: Source, every: int) -> Iterable[Source]:
    if isinstance(source, np.ndarray):
        return [source.copy()]  # its owner may refill it
    if not isinstance(source, str) or not is_stream(source):
        return [source]
    from crowdzoo.inputs.video import recordings, web

    if is_web_address(source):
        return web.read_address(source, every, may_be_camera=may_be_camera(source))
    return recordings.read_file(source, every)


def _expand_path(text: str) -> Iterator[str | ImageError]:
    if not os.path.lexists(text):
        text = os.path.expanduser(text)  # noqa: PTH111 (keeps it as typed)
    if os.path.isdir(text):  # noqa: PTH112 (never raises, and "" is not the current folder)
        candidates, nothing = walk_files(text), "no images in this folder"
    elif redacted(text) != text or (
        re.match(r"\w+://|[\w.-]+:\d+/|(\d+\.){3}\d+/", text) and not os.path.lexists(text)
    ):
        yield ImageError(redacted(text), "an address must start with rtsp://, rtmp://, http:// or https://")
        return
    elif not os.path.lexists(text) and re.search(r"[*?[]", text):
        candidates, nothing = matches(text), "no images match"
    else:
        yield text
        return
    yield from list(countable(candidates)) or [ImageError(text, nothing)]
