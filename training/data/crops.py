"""Random crops, cut on the training device. Every draw follows from the step's number alone."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from crowdzoo.training.data.marks import Points
from crowdzoo.training.data.store import ImageStore, upload
from crowdzoo.training.recipe import CropSettings

FEWEST_IN_A_CROWD = 12
_NATIVE = 1.0  # as a scale: the pixels are left exactly as they are
_MOST_TILT = math.radians(20)


class Heads(NamedTuple):
    """The heads of a batch of crops, in crop order."""

    points: Tensor  # (N, 2)
    crop: Tensor  # (N,)


class Window(NamedTuple):
    """The square of an image that a crop shows. Past its right and bottom edges, the image repeats."""

    image: int
    left: int
    top: int
    side: int
    flip: bool
    tilt: float = 0.0
    """In radians. The crop is then the largest square within the window at that angle."""

    @property
    def rotation(self) -> NDArray[np.float32]:
        """From the crop's axes to the window's."""
        cos, sin = math.cos(self.tilt), math.sin(self.tilt)
        return np.array([[cos, -sin], [sin, cos]], np.float32)

    def zoom(self, size: int) -> float:
        return size * _overhang(self.tilt) / self.side

    def repeats(self, image: Tensor) -> tuple[int, int]:
        """How many copies of the image the window reaches, down and across."""
        height, width = image.shape[:2]
        return math.ceil((self.top + self.side) / height), math.ceil((self.left + self.side) / width)

    def place(self, store: ImageStore, size: int) -> Points:
        """The heads of each of those copies in turn, in the crop's pixels. Some lie outside it."""
        image = store.images[self.image]
        corners = (np.argwhere(np.ones(self.repeats(image))) * image.shape[:2])[:, None, ::-1]
        points = (corners + store.points[self.image]).reshape(-1, 2)
        centred = points - (self.left + self.side / 2, self.top + self.side / 2)
        placed = (centred @ self.rotation * self.zoom(size) + size / 2).astype(np.float32)
        if self.flip:
            placed[:, 0] = size - placed[:, 0]
        return placed


class Crops(NamedTuple):
    images: Tensor  # (batch, size, size, 3), float, from 0 to 255
    heads: Heads
    windows: list[Window]


class CropSampler:
    def __init__(
        self,
        store: ImageStore,
        settings: CropSettings,
        device: torch.device,
        seed: int,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        """With no `weights`, the images come in turn, shuffled anew for each pass."""
        self.settings = settings
        self.store = store
        self._device = device
        self._seed = seed
        self._chances = None if weights is None else weights / weights.sum()

    def __len__(self) -> int:
        return len(self.store)

    def draw(self, batch_number: int, rng: np.random.Generator) -> Crops:
        settings = self.settings
        windows = []
        for index in self._choose_images(batch_number, rng):
            scale, flip = self._choose_scale(index, rng), rng.random() < 0.5
            windows += [self._choose_window(index, scale, flip, rng) for _ in range(settings.per_image)]
        planes = torch.empty((len(windows), 3, settings.size, settings.size), device=self._device)
        points = []
        for plane, window in zip(planes, windows, strict=True):
            plane.copy_(self.cut(self.store.images[window.image], window))
            heads = window.place(self.store, settings.size)
            points.append(heads[((heads >= 0) & (heads <= settings.size)).all(axis=1)])
        crop = np.repeat(np.arange(len(points)), [len(heads) for heads in points])
        heads_in_batch = Heads(upload(np.concatenate(points), self._device), upload(crop, self._device))
        return Crops(planes.permute(0, 2, 3, 1), heads_in_batch, windows)

    def cut(self, image: Tensor, window: Window) -> Tensor:
        """(3, size, size), on the training device."""
        (_, left, top, side, flip, tilt), size = window, self.settings.size
        if (repeats := window.repeats(image)) != (1, 1):
            image = image.repeat(*repeats, 1)
        part = image[None, top : top + side, left : left + side].to(self._device, non_blocking=True)
        part = part.contiguous().permute(0, 3, 1, 2)
        if part.is_cuda:  # only the CPU resizes uint8
            part = part.float()
        part = functional.interpolate(part, round(size * _overhang(tilt)), mode="bicubic", antialias=True)
        if tilt:
            matrix = upload(np.pad(window.rotation / _overhang(tilt), ((0, 0), (0, 1)))[None], self._device)
            grid = functional.affine_grid(matrix, [1, 3, size, size], align_corners=False)
            part = functional.grid_sample(part.float(), grid, padding_mode="border", align_corners=False)
        return part[0].contiguous().flip(2) if flip else part[0]

    def _choose_images(self, batch_number: int, rng: np.random.Generator) -> list[int]:
        count, total = self.settings.images, len(self.store)
        if self._chances is not None:
            return rng.choice(total, count, p=self._chances).tolist()
        turns = [divmod(batch_number * count + place, total) for place in range(count)]
        orders = {lap: np.random.default_rng([self._seed, lap]).permutation(total) for lap in dict(turns)}
        return [int(orders[lap][place]) for lap, place in turns]

    def _choose_scale(self, index: int, rng: np.random.Generator) -> float:
        settings, kind = self.settings, rng.random()
        if kind >= 1 - settings.native_share:
            return _NATIVE
        if settings.sparse_scale and len(self.store.points[index]) < FEWEST_IN_A_CROWD:
            return log_uniform(settings.sparse_scale, rng)
        if kind < settings.wide_share:
            return log_uniform(settings.wide_scale, rng)
        return rng.uniform(min(settings.scale), max(settings.scale))

    def _choose_window(self, index: int, scale: float, flip: bool, rng: np.random.Generator) -> Window:
        settings, heads = self.settings, self.store.points[index]
        tilted = scale != _NATIVE and settings.tilt_share and rng.random() < settings.tilt_share
        tilt = rng.uniform(-_MOST_TILT, _MOST_TILT) if tilted else 0.0
        sides = np.array(self.store.images[index].shape[1::-1])
        side = round(settings.size * _overhang(tilt) / scale)
        side = side if settings.repeat else min(side, int(sides.min()))
        room = np.where(side <= sides, sides - side, sides - 1)
        corner = rng.integers(room + 1)
        if len(heads) and rng.random() < settings.around_head_share:
            corner = (heads[rng.integers(len(heads))] - side * rng.random(2)).clip(0, room).astype(int)
        left, top = corner.tolist()
        return Window(index, left, top, side, flip, tilt)


def _overhang(tilt: float) -> float:
    """A window's side over that of the crop within it."""
    return math.cos(tilt) + abs(math.sin(tilt))


def log_uniform(limits: tuple[float, ...], rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(min(limits)), np.log(max(limits)))))
