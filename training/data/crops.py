"""Random crops, cut on the training device. Every draw follows from the step's number alone."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crowdzoo.training.data.marks import Points
from crowdzoo.training.data.store import ImageStore
from crowdzoo.training.recipe import CropSettings

_LUMA = np.array([0.299, 0.587, 0.114])


class Heads(NamedTuple):
    """The heads of a batch of crops, in crop order."""

    points: Tensor  # (N, 2)
    crop: Tensor  # (N,)


class Crops(NamedTuple):
    images: Tensor  # (batch, size, size, 3), float, from 0 to 255
    heads: Heads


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
        self._store = store
        self._device = device
        self._seed = seed
        self._chances = None if weights is None else weights / weights.sum()

    def __len__(self) -> int:
        return len(self._store)

    def draw(self, batch_number: int, rng: np.random.Generator) -> Crops:
        settings = self.settings
        shape = (settings.images * settings.per_image, 3, settings.size, settings.size)
        planes = torch.empty(shape, device=self._device)
        points: list[Points] = []
        for index in self._choose_images(batch_number, rng):
            scale, flip = self._choose_scale(rng), rng.random() < 0.5
            for _ in range(settings.per_image):
                planes[len(points)], heads = self._cut(index, scale, flip, rng)
                points.append(heads)
        crop = np.repeat(np.arange(len(points)), [len(heads) for heads in points])
        heads_in_batch = Heads(upload(np.concatenate(points), self._device), upload(crop, self._device))
        return Crops(planes.permute(0, 2, 3, 1), heads_in_batch)

    def _choose_images(self, batch_number: int, rng: np.random.Generator) -> list[int]:
        count, total = self.settings.images, len(self._store)
        if self._chances is not None:
            return rng.choice(total, count, p=self._chances).tolist()
        turns = [divmod(batch_number * count + place, total) for place in range(count)]
        orders = {lap: np.random.default_rng([self._seed, lap]).permutation(total) for lap in dict(turns)}
        return [int(orders[lap][place]) for lap, place in turns]

    def _choose_scale(self, rng: np.random.Generator) -> float:
        if rng.random() < self.settings.wide_share:
            return float(np.exp(rng.uniform(*np.log(sorted(self.settings.wide_scale)))))
        return rng.uniform(min(self.settings.scale), max(self.settings.scale))

    def _cut(self, index: int, scale: float, flip: bool, rng: np.random.Generator) -> tuple[Tensor, Points]:
        image, heads, size = self._store.images[index], self._store.points[index], self.settings.size
        height, width = image.shape[:2]
        side = min(round(size / scale), height, width)
        room = np.array([width - side, height - side])
        corner = rng.integers(room + 1)
        if len(heads) and rng.random() < self.settings.around_head_share:
            corner = (heads[rng.integers(len(heads))] - side * rng.random(2)).clip(0, room).astype(int)
        left, top = corner.tolist()
        window = image[None, top : top + side, left : left + side].to(self._device, non_blocking=True)
        window = window.contiguous().permute(0, 3, 1, 2)
        if window.is_cuda:  # only the CPU resizes uint8
            window = window.float()
        plane = torch.nn.functional.interpolate(window, (size, size), mode="bicubic", antialias=True)[0]
        heads = ((heads - corner) * (size / side)).astype(np.float32)
        heads = heads[((heads >= 0) & (heads <= size)).all(axis=1)]
        if flip:
            plane = plane.contiguous().flip(2)
            heads[:, 0] = size - heads[:, 0]
        return plane, heads


def recolour(images: Tensor, strength: float, grey_share: float, rng: np.random.Generator) -> Tensor:
    """Change each crop's brightness, contrast and saturation, as one matrix product."""
    if not strength and not grey_share:
        return images
    batch, height, width, _ = images.shape
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, (3, batch, 1, 1))
    saturation = saturation * (rng.random((batch, 1, 1)) >= grey_share)
    mixing = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    shift = brightness * (1 - contrast) * 115
    planes = images.permute(0, 3, 1, 2).flatten(2)
    offsets, matrices = (upload(array.astype(np.float32), images.device) for array in (shift, mixing))
    mixed = torch.baddbmm(offsets, matrices, planes)
    return mixed.clamp_(0, 255).view(batch, 3, height, width).permute(0, 2, 3, 1)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """To the device, without waiting for its queue."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
