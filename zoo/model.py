"""The predictor. Every interface counts through it."""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from crowdzoo.backends import Backend, Outputs, open_backend
from crowdzoo.catalogue import find_model
from crowdzoo.config import ModelConfig
from crowdzoo.density import points_from_density
from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.images import ImageInput, Picture, Pixels
from crowdzoo.pipeline import ahead, batches
from crowdzoo.resolution import first_scale, look_closer
from crowdzoo.result import Result
from crowdzoo.sources import Sources, expand
from crowdzoo.tiling import best, fits_whole, run_in_tiles

Outcome = TypeVar("Outcome")

_READ_AHEAD_PIXELS = 30_000_000  # a larger image waits its turn, so that only one is ever in memory


class _Prepared(NamedTuple):
    picture: Picture
    scale: float
    pixels: Pixels | None


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    backend: str = "auto",
    device: str = "auto",
    precision: str = "auto",
) -> "Model":
    """Open a model by name, folder, file or `hf:owner/repo`. With no argument, open the bundled default."""
    stored = find_model(model)
    return Model(stored.config, open_backend(stored, backend, device, precision))


class Model:
    """Made by `crowdzoo.load`. One model may be shared between threads."""

    def __init__(self, config: ModelConfig, backend: Backend) -> None:
        self.config = config
        self.backend = backend

    def predict(self, image: ImageInput | Picture, *, scale: float | None = None) -> Result:
        """Count a path, an image file's bytes, a PIL image, or a uint8 RGB array of (height, width, 3).

        `scale` resizes the image for the network, in place of the model's own choice.
        Points are in the original's pixels either way.
        """
        _check_scale(scale)
        return self._finish(self._prepare(image, scale), scale)

    def stream(
        self,
        sources: Sources,
        *,
        scale: float | None = None,
        on_error: Callable[[ImageError], object] | None = None,
    ) -> Iterator[Result]:
        """Count files, folders, globs or images in order, decoding the next while one is counted.

        An unreadable input raises `ImageError`, or is passed to `on_error` and skipped.
        """
        _check_scale(scale)
        backend = self.backend
        # A camera loop may refill its buffer while an image waits.
        images = (image.copy() if isinstance(image, np.ndarray) else image for image in expand(sources))
        decoders = max(2, min(backend.batch * backend.lanes, os.cpu_count() or 1))
        prepared = ahead(lambda image: _attempt(self._prepare, image, scale), images, decoders)
        groups = batches(prepared, self._batch_kind, backend.batch)
        finish = partial(self._finish_batch, asked_scale=scale)
        for outcomes in ahead(finish, groups, backend.lanes) if backend.lanes > 1 else map(finish, groups):
            for outcome in outcomes:
                if isinstance(outcome, Result):
                    yield outcome
                elif on_error is None:
                    raise outcome
                else:
                    on_error(outcome)

    def __repr__(self) -> str:
        backend = self.backend
        return f"Model({self.config.name}, {backend.name} on {backend.device}, {backend.precision})"

    def _prepare(self, image: ImageInput | Picture | ImageError, scale: float | None) -> _Prepared:
        if isinstance(image, ImageError):
            raise image
        picture = image if isinstance(image, Picture) else Picture(image)
        scale = scale or first_scale(picture, self.config.resolution)
        if (only := self.config.export.size) and picture.size_at(scale) != only:
            sizes = (*only, *picture.size_at(scale))
            raise ImageError(picture.source, "this export takes {} x {} only, not {} x {}".format(*sizes))
        small = picture.width * picture.height * max(scale, 1) ** 2 <= _READ_AHEAD_PIXELS
        return _Prepared(picture, scale, picture.pixels(scale) if small else None)

    def _batch_kind(self, item: _Prepared | ImageError) -> object:
        """Equal for images that can run together."""
        if (
            isinstance(item, ImageError)
            or item.pixels is None
            or not fits_whole(self.backend, item.pixels, self.config.tile)
        ):
            return object()
        return item.pixels.shape

    def _finish_batch(self, group: list[Any], asked_scale: float | None) -> list[Result | ImageError]:
        if len(group) == 1:
            return (
                group if isinstance(group[0], ImageError) else [_attempt(self._finish, group[0], asked_scale)]
            )
        outputs = self.backend.run([item.pixels for item in group])
        return [
            _attempt(
                self._finish, item, asked_scale, {name: values[place] for name, values in outputs.items()}
            )
            for place, item in enumerate(group)
        ]

    def _finish(
        self, prepared: _Prepared, asked_scale: float | None, outputs: Outputs | None = None
    ) -> Result:
        result = (
            self._decode(prepared.picture, prepared.scale, outputs) if outputs else self._count(*prepared)
        )
        if asked_scale is None and self.config.resolution == "auto":
            return look_closer(result, lambda scale: self._count(prepared.picture, scale))
        return result

    def _count(self, picture: Picture, scale: float, pixels: Pixels | None = None) -> Result:
        pixels = picture.pixels(scale) if pixels is None else pixels
        return self._decode(picture, scale, run_in_tiles(self.backend, pixels, self.config.tile))

    def _decode(self, picture: Picture, scale: float, outputs: Outputs) -> Result:
        seen = picture.size_at(scale)
        if not np.isfinite(outputs["count"] + outputs.get("scores", np.zeros(0)).sum()):
            raise ImageError(picture.source, f"{self!r} gave values that are not numbers")
        if "scores" in outputs:
            heads = best(outputs["scores"], int(outputs["count"]))
            points, scores = outputs["points"][heads], outputs["scores"][heads]
        elif outputs["count"] <= math.prod(seen):
            points, scores = points_from_density(outputs["density"], int(outputs["count"]))
        else:
            raise ImageError(picture.source, f"{self!r} gave more people than pixels")
        size = np.array([picture.width, picture.height], np.float32)
        points *= np.divide(size, seen, dtype=np.float32)
        return Result(picture, points.clip(0, size - np.float32(0.01)), scores, scale, outputs.get("density"))


def _attempt(work: Callable[..., Outcome], *arguments: Any) -> Outcome | ImageError:
    """One image's failure must not end a stream."""
    try:
        return work(*arguments)
    except ImageError as error:
        return error


def _check_scale(scale: float | None) -> None:
    if scale is not None and not (math.isfinite(scale) and 0.01 <= scale <= 16):
        raise CrowdzooError(f"The scale must be between 0.01 and 16, not {scale}")
