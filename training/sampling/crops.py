"""Random crops, cut on the CPU and handed to the training device."""

import math
from collections import deque
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from crowdzoo.training.recipe import CropSettings, SetSettings
from crowdzoo.training.sampling.odds import FEWEST_IN_A_CROWD, Odds
from crowdzoo.training.sampling.store import ImageStore, upload
from crowdzoo.training.sampling.window import Window, overhang
from crowdzoo.training.sampling.workers import Workers

_MOST_TILT = math.radians(20)
_PADDING = (124, 116, 104)  # ImageNet's mean, which a network's normalisation makes zero
_PLANNED_BATCHES = 50  # reading the odds makes a GPU wait

type _Labels = tuple[list[Window], list[NDArray[np.float32]], NDArray[np.bool_]]


class Heads(NamedTuple):
    """The heads of a batch of crops, in crop order."""

    points: Tensor  # (N, 2)
    crop: Tensor  # (N,)
    sizes: Tensor  # (N,), 0 where unknown


class Crops(NamedTuple):
    images: Tensor  # (batch, size, size, 3), float, from 0 to 255
    heads: Heads
    windows: list[Window]
    known: NDArray[np.bool_]
    """(batch, rows, columns): the cells whose labels are whole."""
    counts: list[int]


class CropSampler:
    def __init__(
        self,
        store: ImageStore,
        settings: CropSettings,
        device: torch.device,
        seed: int,
        odds: Odds | None = None,
        sets: dict[str, SetSettings] | None = None,
        workers: int = 0,
    ) -> None:
        """With no `odds`, the images come in turn, shuffled anew for each pass."""
        self.settings = settings
        self.store = store
        self.odds = odds
        self._device = device
        self._seed = seed
        self._sets = sets or {}
        self._worker_count = workers
        self._workers: Workers | None = None
        self._planned: deque[list[int]] = deque()
        self._coming: deque[Future[tuple[Tensor, _Labels]]] = deque()

    def __len__(self) -> int:
        return len(self.store)

    def draw(self, batch_number: int, rng: np.random.Generator) -> Crops:
        settings = self.settings
        shape = (settings.images * settings.per_image, settings.size, settings.size, 3)
        if self._worker_count:
            pictures, (windows, heads, known) = self._from_workers(batch_number, shape)
        else:
            pictures = torch.empty(shape, dtype=torch.uint8)
            windows, heads, known = self._cut_batch(
                pictures, self._choose_images(batch_number, 1, rng)[0], rng
            )
        pictures = pictures.to(self._device, non_blocking=True).permute(0, 3, 1, 2)
        counts, table = list(map(len, heads)), upload(np.concatenate(heads), self._device)
        crop = upload(np.repeat(np.arange(len(heads)), counts), self._device)
        return Crops(
            pictures.to(torch.float, memory_format=torch.contiguous_format).permute(0, 2, 3, 1),
            Heads(table[:, :2], crop, table[:, 2]),
            windows,
            known,
            counts,
        )

    def cut(self, image: Tensor, window: Window) -> Tensor:
        """(3, size, size) in uint8, on the CPU."""
        (_, left, top, width, height, flip, tilt), size = window, self.settings.size
        if (repeats := window.repeats(image.shape)) != (1, 1):
            image = image.repeat(*repeats, 1)
        part = image[None, top : top + height, left : left + width].contiguous().permute(0, 3, 1, 2)
        part = functional.interpolate(part, round(size * overhang(tilt)), mode="bicubic", antialias=True)
        picture = Image.fromarray(part[0].permute(1, 2, 0).numpy())
        if tilt:
            shift = picture.width / 2 - window.rotation.sum(1) * size / 2
            matrix = np.column_stack([window.rotation, shift]).ravel().tolist()
            picture = picture.transform(
                (size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
            )
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else picture
        return torch.from_numpy(np.array(picture)).permute(2, 0, 1)

    def _cut_batch(self, pictures: Tensor, images: list[int], rng: np.random.Generator) -> _Labels:
        settings, size, windows = self.settings, self.settings.size, []
        for index in images:
            scales, flip = self._choose_scales(index, rng), rng.random() < 0.5
            windows += [self._choose_window(index, scales, flip, rng) for _ in range(settings.per_image)]
        heads, known = [], []
        for picture, window in zip(pictures.numpy(), windows, strict=True):
            picture[:] = self.cut(self.store.images[window.image], window).permute(1, 2, 0).numpy()
            edges = np.full(2, size)
            if settings.edge_share and rng.random() < settings.edge_share:
                edges = rng.integers(size // 8, 3 * size // 2, 2).clip(max=size)
                picture[:, edges[0] :] = picture[edges[1] :] = _PADDING
            points = window.place(self.store, size)
            sizes = np.resize(self.store.labels[window.image].sizes, len(points)) * np.float32(
                window.zoom(size)
            )
            heads.append(np.column_stack([points, sizes])[((points >= 0) & (points <= edges)).all(axis=1)])
            known.append(window.known_cells(self.store, size, heads[-1]))
        return windows, heads, np.stack(known)

    def _from_workers(self, batch_number: int, shape: tuple[int, ...]) -> tuple[Tensor, _Labels]:
        """Their batches are chosen some steps ahead, so a resumed run does not get the very same ones."""
        if self._workers is None:
            self._workers = Workers(
                self._cut_batch, shape, self._worker_count, pinned=self._device.type == "cuda"
            )
            self._rng = np.random.default_rng([self._seed, batch_number, 1])
            self._next_number = batch_number
        while len(self._coming) <= self._workers.count:
            if not self._planned:
                self._planned.extend(self._choose_images(self._next_number, _PLANNED_BATCHES, self._rng))
                self._next_number += _PLANNED_BATCHES
            self._coming.append(self._workers.submit(self._planned.popleft(), *self._rng.spawn(1)))
        return self._coming.popleft().result()

    def _choose_images(self, batch_number: int, batches: int, rng: np.random.Generator) -> list[list[int]]:
        count, total = self.settings.images, len(self.store)
        if self.odds:
            return rng.choice(total, (batches, count), p=self.odds.chances()).tolist()
        turns = [divmod(batch_number * count + place, total) for place in range(batches * count)]
        orders = {lap: np.random.default_rng([self._seed, lap]).permutation(total) for lap in dict(turns)}
        return np.reshape([orders[lap][place] for lap, place in turns], (batches, count)).tolist()

    def _choose_scales(self, index: int, rng: np.random.Generator) -> tuple[float, float] | None:
        """Across and down. None leaves the pixels exactly as they are."""
        settings, labels, kind = self.settings, self.store.labels[index], rng.random()
        own = self._sets.get(labels.group, SetSettings())
        if kind >= 1 - settings.native_share and not own.stretch:
            return None
        if settings.sparse_scale and len(labels.points) < FEWEST_IN_A_CROWD:
            scale = log_uniform(settings.sparse_scale, rng)
        elif kind < settings.wide_share:
            scale = log_uniform(own.wide_scale or settings.wide_scale, rng)
        else:
            least, most = sorted(own.scale or settings.scale)
            scale = rng.uniform(least, most)
        scale = max(scale, labels.least_scale)
        return scale * log_uniform(own.stretch or settings.stretch, rng), scale

    def _choose_window(
        self, index: int, scales: tuple[float, float] | None, flip: bool, rng: np.random.Generator
    ) -> Window:
        settings, heads = self.settings, self.store.labels[index].points
        tilted = scales and settings.tilt_share and rng.random() < settings.tilt_share
        tilt = rng.uniform(-_MOST_TILT, _MOST_TILT) if tilted else 0.0
        sides = np.array(self.store.images[index].shape[1::-1])
        span = settings.size * overhang(tilt) / np.array(scales or (1, 1))
        span = (span if settings.repeat else span * min(1, *sides / span)).round().clip(1).astype(int)
        room = np.where(span <= sides, sides - span, sides - 1)
        corner = rng.integers(room + 1)
        if len(heads) and rng.random() < settings.around_head_share:
            corner = (heads[rng.integers(len(heads))] - span * rng.random(2)).clip(0, room).astype(int)
        (left, top), (width, height) = corner.tolist(), span.tolist()
        return Window(index, left, top, width, height, flip, tilt)


def crops_with_gaps(known: NDArray[np.bool_]) -> NDArray[np.intp]:
    """In a large batch, some whole ones make up the number: a GPU plans its work anew for each size."""
    whole, step = known.all((1, 2)), max(1, len(known) // 8)
    return np.argsort(whole, kind="stable")[: -(-np.count_nonzero(~whole) // step) * step]


def log_uniform(limits: tuple[float, ...], rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(min(limits)), np.log(max(limits)))))
