"""Random crops, cut on the training device."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from crowdzoo.training.data.odds import FEWEST_IN_A_CROWD, Odds
from crowdzoo.training.data.store import ImageStore, upload
from crowdzoo.training.data.window import Window, overhang
from crowdzoo.training.recipe import CropSettings, SetSettings

_MOST_TILT = math.radians(20)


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
    ) -> None:
        """With no `odds`, the images come in turn, shuffled anew for each pass."""
        self.settings = settings
        self.store = store
        self.odds = odds
        self._device = device
        self._seed = seed
        self._sets = sets or {}

    def __len__(self) -> int:
        return len(self.store)

    def draw(self, batch_number: int, rng: np.random.Generator) -> Crops:
        size, windows = self.settings.size, []
        for index in self._choose_images(batch_number, rng):
            scales, flip = self._choose_scales(index, rng), rng.random() < 0.5
            windows += [self._choose_window(index, scales, flip, rng) for _ in range(self.settings.per_image)]
        planes = torch.empty((len(windows), 3, size, size), device=self._device)
        heads, known = [], []
        for plane, window in zip(planes, windows, strict=True):
            plane.copy_(self.cut(self.store.images[window.image], window))
            points = window.place(self.store, size)
            sizes = np.resize(self.store.labels[window.image].sizes, len(points)) * np.float32(
                window.zoom(size)
            )
            heads.append(np.column_stack([points, sizes])[((points >= 0) & (points <= size)).all(axis=1)])
            known.append(window.known_cells(self.store, size, heads[-1]))
        counts, table = list(map(len, heads)), upload(np.concatenate(heads), self._device)
        crop = upload(np.repeat(np.arange(len(heads)), counts), self._device)
        return Crops(
            planes.permute(0, 2, 3, 1),
            Heads(table[:, :2], crop, table[:, 2]),
            windows,
            np.stack(known),
            counts,
        )

    def cut(self, image: Tensor, window: Window) -> Tensor:
        """(3, size, size), on the training device."""
        (_, left, top, width, height, flip, tilt), size = window, self.settings.size
        if (repeats := window.repeats(image.shape)) != (1, 1):
            image = image.repeat(*repeats, 1)
        part = image[None, top : top + height, left : left + width].to(self._device, non_blocking=True)
        part = part.contiguous().permute(0, 3, 1, 2)
        if part.is_cuda:  # only the CPU resizes uint8
            part = part.float()
        part = functional.interpolate(part, round(size * overhang(tilt)), mode="bicubic", antialias=True)
        if part.is_cuda:
            part = part.clamp_(0, 255)
        if tilt:
            matrix = upload(np.pad(window.rotation / overhang(tilt), ((0, 0), (0, 1)))[None], self._device)
            grid = functional.affine_grid(matrix, [1, 3, size, size], align_corners=False)
            part = functional.grid_sample(part.float(), grid, padding_mode="border", align_corners=False)
        return part[0].contiguous().flip(2) if flip else part[0]

    def _choose_images(self, batch_number: int, rng: np.random.Generator) -> list[int]:
        count, total = self.settings.images, len(self.store)
        if self.odds:
            return rng.choice(total, count, p=self.odds.chances()).tolist()
        turns = [divmod(batch_number * count + place, total) for place in range(count)]
        orders = {lap: np.random.default_rng([self._seed, lap]).permutation(total) for lap in dict(turns)}
        return [int(orders[lap][place]) for lap, place in turns]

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
            scale = rng.uniform(*sorted(own.scale or settings.scale))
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


def log_uniform(limits: tuple[float, ...], rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(min(limits)), np.log(max(limits)))))
