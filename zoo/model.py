"""The predictor. Every interface counts through it."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from crowdzoo.backends import Backend, open_backend
from crowdzoo.catalogue import find_model
from crowdzoo.config import ModelConfig
from crowdzoo.density import points_from_density
from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.images import ImageInput, Picture, Pixels
from crowdzoo.resolution import first_scale, look_closer
from crowdzoo.result import Result
from crowdzoo.sources import Sources, expand
from crowdzoo.tiling import best, run_in_tiles

_READ_AHEAD = 2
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
    """Open a model by name, folder or `.onnx` file. With no argument, open the bundled default."""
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
        for prepared in self._read_ahead(sources, scale):
            try:
                result = self._finish(prepared.result(), scale)
            except ImageError as error:
                if on_error is None:
                    raise
                on_error(error)
            else:
                yield result

    def __repr__(self) -> str:
        backend = self.backend
        return f"Model({self.config.name}, {backend.name} on {backend.device}, {backend.precision})"

    def _read_ahead(self, sources: Sources, scale: float | None) -> Iterator[Future[_Prepared]]:
        waiting: deque[Future[_Prepared]] = deque()
        with ThreadPoolExecutor(_READ_AHEAD, "crowdzoo-decode") as decoders:
            for image in expand(sources):
                if isinstance(image, np.ndarray):
                    image = image.copy()  # a camera loop may refill its buffer while this waits
                waiting.append(decoders.submit(self._prepare, image, scale))
                if len(waiting) > _READ_AHEAD:
                    yield waiting.popleft()
            while waiting:
                yield waiting.popleft()

    def _prepare(self, image: ImageInput | Picture | ImageError, scale: float | None) -> _Prepared:
        if isinstance(image, ImageError):
            raise image
        picture = image if isinstance(image, Picture) else Picture(image)
        scale = scale or first_scale(picture, self.config.resolution)
        small = picture.width * picture.height * max(scale, 1) ** 2 <= _READ_AHEAD_PIXELS
        return _Prepared(picture, scale, picture.pixels(scale) if small else None)

    def _finish(self, prepared: _Prepared, asked_scale: float | None) -> Result:
        result = self._count(*prepared)
        if asked_scale is None and self.config.resolution == "auto":
            return look_closer(result, lambda scale: self._count(prepared.picture, scale))
        return result

    def _count(self, picture: Picture, scale: float, pixels: Pixels | None = None) -> Result:
        pixels = picture.pixels(scale) if pixels is None else pixels
        outputs = run_in_tiles(self.backend, pixels, self.config.tile)
        if not np.isfinite(outputs["count"] + outputs.get("scores", np.zeros(0)).sum()):
            raise ImageError(picture.source, f"{self!r} gave values that are not numbers")
        if "scores" in outputs:
            heads = best(outputs["scores"], int(outputs["count"]))
            points, scores = outputs["points"][heads], outputs["scores"][heads]
        elif outputs["count"] <= pixels.shape[0] * pixels.shape[1]:
            points, scores = points_from_density(outputs["density"], int(outputs["count"]))
        else:
            raise ImageError(picture.source, f"{self!r} gave more people than pixels")
        size = np.array([picture.width, picture.height], np.float32)
        points *= size / np.array(pixels.shape[1::-1], np.float32)
        return Result(picture, points.clip(0, size - np.float32(0.01)), scores, scale, outputs.get("density"))


def _check_scale(scale: float | None) -> None:
    if scale is not None and not (math.isfinite(scale) and 0.01 <= scale <= 16):
        raise CrowdzooError(f"The scale must be between 0.01 and 16, not {scale}")
