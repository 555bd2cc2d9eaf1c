"""The predictor. Every interface counts through it."""

import math
import os
import threading
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain, pairwise, starmap
from operator import call
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from crowdzoo._util.pipeline import ahead, batches
from crowdzoo.backends import Backend, Outputs, open_backend
from crowdzoo.catalogue import find_model
from crowdzoo.density import points_from_density
from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.inputs.addresses import FROZEN_AFTER, Camera
from crowdzoo.inputs.picture import NAMELESS, ImageInput, Picture, Pixels
from crowdzoo.inputs.rgb import shrunk
from crowdzoo.inputs.sources import Sources, pictures_of
from crowdzoo.inputs.video.gaps import Gap
from crowdzoo.models.config import ModelConfig
from crowdzoo.predictor.exposure import view, without_grain
from crowdzoo.predictor.resolution import best_look, first_scale
from crowdzoo.predictor.scales import SceneScales, may_lead_others
from crowdzoo.predictor.session import Session
from crowdzoo.predictor.tiling import best, fits_whole, run_in_tiles
from crowdzoo.results.ranges import Quality
from crowdzoo.results.result import Outage, Result
from crowdzoo.results.tracking import Tracker
from crowdzoo.results.zones import ZoneInput, read_zones, zones_of_one

_Counted = Result | ImageError

_READ_AHEAD_PIXELS = 30_000_000  # a larger image waits its turn, so that only one is ever in memory


class _Prepared(NamedTuple):
    picture: Picture
    scale: float
    pixels: Pixels | None
    may_look_again: bool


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
        self._scenes = SceneScales()
        self._huge_picture = threading.Lock()

    def predict(
        self,
        image: ImageInput | Picture,
        *,
        scale: float | None = None,
        zones: ZoneInput = None,
        bgr: bool = False,
    ) -> Result:
        """Count a path, an image file's bytes, a PIL image, or a uint8 RGB array of (height, width, 3).

        `scale` resizes the image for the network, in place of the model's own choice, which holds for
        a few seconds of a video's frames. Points are in the original's pixels either way.
        `bgr` is for OpenCV's arrays.
        """
        _check_scale(scale)
        image = Picture(image, bgr=True) if bgr and not isinstance(image, Picture) else image
        prepared = self._prepare(image, scale or self._scenes.kept_for(image))
        result = self._finish(prepared)
        if prepared.may_look_again:
            self._scenes.keep(result, prepared.scale)
        if zones is None:
            return result
        shapes = read_zones(zones)
        # One file may have no zone among many that do. A picture with no name can never be a zone's source.
        return Tracker(zones_of_one(shapes, NAMELESS) if result.source == NAMELESS else shapes).track(result)

    def session(
        self, name: str = "camera", *, scale: float | None = None, zones: ZoneInput = None, bgr: bool = False
    ) -> Session:
        """For the frames of one camera that you read yourself."""
        _check_scale(scale)
        return Session(partial(self.predict, scale=scale), name, zones, bgr=bgr)

    def stream(
        self,
        sources: Sources,
        *,
        scale: float | None = None,
        zones: ZoneInput = None,
        every: int = 1,
        frozen_after: float = FROZEN_AFTER,
        wait_for_cameras: bool = False,
        standing: Container[tuple[str, str]] = (),
        on_error: Callable[[ImageError], object] | None = None,
    ) -> Generator[Result | Outage]:
        """Count images and videos in order, and then all cameras at once, without end.

        An unreadable input raises `ImageError`, or is passed to `on_error` and skipped. So are the cameras,
        if none answers at first and not `wait_for_cameras`. After that, a camera's failure is an `Outage`,
        as is a recording's blank frame. `standing` has the (camera, zone) of alerts raised in an earlier run.
        """
        _check_scale(scale)
        if every < 1:
            raise CrowdzooError(f"every must be 1 or more, not {every}")
        tracker = Tracker(read_zones(zones), standing)
        cameras: list[Camera] = []

        def outcomes() -> Generator[_Counted | Gap]:
            yield from self._count_in_order(pictures_of(sources, every, cameras.append), scale)
            if cameras:
                from crowdzoo.inputs.video.live import watch

                tracker.expect([camera.name for camera in cameras])
                frames = watch(
                    cameras, every=every, frozen_after=frozen_after, wait_for_cameras=wait_for_cameras
                )
                yield from self._count_newest(frames, scale)

        with closing(outcomes()) as counted:
            for outcome in counted:
                if not isinstance(outcome, ImageError):
                    yield tracker.follow(outcome)
                elif on_error is None:
                    raise outcome
                else:
                    on_error(outcome)

    def __repr__(self) -> str:
        backend = self.backend
        return f"Model({self.config.name}, {backend.name} on {backend.device}, {backend.precision})"

    def _count_in_order(self, images: Iterable[Any], scale: float | None) -> Iterator[_Counted]:
        """Decoding and several batches overlap with each other and with the caller."""

        def job(previous: Any, image: Any) -> Callable[[], _Prepared | _Counted]:
            if isinstance(image, ImageError):
                return lambda: image
            known = scale or self._scenes.kept_for(image)
            if not known and self.config.resolution == "auto" and may_lead_others(image, previous):
                first_of_scene = _attempt(self.predict, image)  # now, since the next frames need its scale
                return lambda: first_of_scene
            return partial(_attempt, self._prepare, image, known)

        backend = self.backend
        decoders = max(2, min(backend.batch * backend.lanes, os.cpu_count() or 1))
        jobs = starmap(job, pairwise(chain([None], images)))
        groups = batches(ahead(call, jobs, decoders), self._batch_kind, backend.batch)
        finish = self._finish_batch
        return chain.from_iterable(
            ahead(finish, groups, backend.lanes) if backend.lanes > 1 else map(finish, groups)
        )

    def _count_newest(self, items: Generator[Any], scale: float | None) -> Generator[_Counted | Gap]:
        """One at a time: reading ahead would only make a frame older."""
        with closing(items):
            for item in items:
                yield _attempt(self.predict, item, scale=scale) if isinstance(item, Picture) else item

    def _prepare(self, image: ImageInput | Picture, scale: float | None) -> _Prepared:
        picture = image if isinstance(image, Picture) else Picture(image)
        may_look_again = scale is None and self.config.resolution == "auto"
        scale = scale or first_scale(picture, self.config.resolution, self.config.decoding)
        if (only := self.config.export.size) and picture.size_at(scale) != only:
            sizes = (*only, *picture.size_at(scale))
            raise ImageError(picture.source, "this export takes {} x {} only, not {} x {}".format(*sizes))
        small = picture.width * picture.height * max(scale, 1) ** 2 <= _READ_AHEAD_PIXELS
        return _Prepared(picture, scale, self._view(picture, scale) if small else None, may_look_again)

    def _batch_kind(self, item: _Prepared | _Counted) -> object:
        """Equal for images that can run together."""
        if (
            not isinstance(item, _Prepared)
            or item.pixels is None
            or not fits_whole(self.backend, item.pixels, self.config.tile)
        ):
            return object()
        return item.pixels.shape

    def _finish_batch(self, group: Sequence[Any]) -> Sequence[_Counted]:
        if len(group) == 1:
            return [_attempt(self._finish, group[0])] if isinstance(group[0], _Prepared) else group
        outputs = self.backend.shortlist([item.pixels for item in group])
        return [
            _attempt(self._finish, item, {name: values[place] for name, values in outputs.items()})
            for place, item in enumerate(group)
        ]

    def _finish(self, prepared: _Prepared, outputs: Outputs | None = None) -> Result:
        picture, scale, pixels, may_look_again = prepared
        if pixels is None:
            with self._huge_picture:
                return self._finish(prepared._replace(pixels=self._view(picture, scale)))

        first_view = cache(partial(Image.fromarray, pixels))

        def count_at(other: float) -> Result:
            # A smaller view is made from the first, which spares decoding the file again.
            seen = (
                shrunk(first_view(), picture.size_at(other)) if other < scale else self._view(picture, other)
            )
            return self._decode(picture, other, seen, self._run(seen))

        outputs = outputs or self._run(pixels)
        result = self._decode(picture, scale, pixels, outputs)
        if not may_look_again:
            return result
        return best_look(result, count_at, self.config.decoding, has_chances=self.config.has_points)

    def _view(self, picture: Picture, scale: float) -> Pixels:
        return view(picture, scale, self.config.decoding)

    def _run(self, pixels: Pixels) -> Outputs:
        return run_in_tiles(self.backend, pixels, self.config)

    def _decode(self, picture: Picture, scale: float, pixels: Pixels, outputs: Outputs) -> Result:
        seen, sizes, quality = picture.size_at(scale), None, Quality.of(pixels)
        if not np.isfinite(outputs["count"] + outputs.get("scores", np.zeros(0)).sum()):
            raise ImageError(picture.source, f"{self!r} gave values that are not numbers")
        if self.config.has_points:
            outputs = without_grain(outputs, quality.brightness, self.config.decoding.grain)
            heads = best(outputs["scores"], int(outputs["count"]))
            points, scores = outputs["points"][heads], outputs["scores"][heads]
            sizes = outputs["sizes"][heads] / np.float32(scale) if "sizes" in self.config.outputs else None
        elif outputs["count"] <= math.prod(seen):
            points, scores = points_from_density(
                outputs["density"], int(outputs["count"]), self.config.decoding.placing
            )
        else:
            raise ImageError(picture.source, f"{self!r} gave more people than pixels")
        size = np.array([picture.width, picture.height], np.float32)
        points *= np.divide(size, seen, dtype=np.float32)
        return Result(
            picture,
            points.clip(0, size - np.float32(0.01)),
            scores,
            scale,
            outputs.get("density"),
            sizes=sizes,
            model=self.config.name,
            quality=quality,
            calibration=self.config.calibration,
        )


def _attempt[Outcome](work: Callable[..., Outcome], *arguments: Any, **options: Any) -> Outcome | ImageError:
    """One image's failure must not end a stream."""
    try:
        return work(*arguments, **options)
    except ImageError as error:
        return error


def _check_scale(scale: float | None) -> None:
    if scale is not None and not (math.isfinite(scale) and 0.01 <= scale <= 16):
        raise CrowdzooError(f"The scale must be between 0.01 and 16, not {scale}")
