"""Training images, decoded once."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crowdzoo.inputs.picture import Pixels
from crowdzoo.training.labels.marks import Points


class Labels(NamedTuple):
    """A `Sample`'s, in the stored image's pixels."""

    points: Points
    sizes: NDArray[np.float32]
    ignored: NDArray[np.float32] = np.empty((0, 4), np.float32)
    group: str = ""
    least_scale: float = 0.0

    @classmethod
    def of_points(cls, points: Points) -> "Labels":
        return cls(points, np.zeros(len(points), np.float32))


class ImageStore:
    """In a file that the system pages in."""

    def __init__(self, images: Iterable[tuple[Pixels, Labels]], scratch: Path) -> None:
        self.labels: list[Labels] = []
        shapes = []
        with tempfile.TemporaryFile(dir=scratch) as file:
            for pixels, labels in images:
                file.write(np.ascontiguousarray(pixels).data)
                shapes.append(pixels.shape)
                self.labels.append(labels)
            file.flush()
            everything = torch.from_numpy(np.memmap(file, np.uint8, "c"))
        parts = everything.split([int(np.prod(shape)) for shape in shapes])
        self.images: list[Tensor] = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def __len__(self) -> int:
        return len(self.images)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """To the device, without waiting for its queue."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
