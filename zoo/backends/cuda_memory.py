"""Pinned and device memory through `cuda.bindings`, for the backends that have no PyTorch."""

import ctypes
import math
import weakref
from typing import Any

import numpy as np
from cuda.bindings import runtime as cuda

from crowdzoo.backends.base import Images
from crowdzoo.errors import CrowdzooError


def checked(answer: tuple[Any, ...]) -> Any:
    """Every binding returns a status, and then its result if it has one."""
    status, *results = answer
    if status != cuda.cudaError_t.cudaSuccess:
        raise CrowdzooError(f"CUDA failed with {status.name}")
    return results[0] if results else None


class Memory:
    """A block that grows to the largest size asked of it."""

    def __init__(self, *, pinned: bool) -> None:
        self._allocate, self._free = (
            (cuda.cudaMallocHost, cuda.cudaFreeHost) if pinned else (cuda.cudaMalloc, cuda.cudaFree)
        )
        self._release: Any = lambda: None
        self._size = self._address = 0

    def address(self, size: int) -> int:
        if size > self._size:
            self._release()
            self._size = 0
            self._address, self._size = int(checked(self._allocate(size))), size
            self._release = weakref.finalize(self, self._free, self._address)
        return self._address

    def array(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        """A view of pinned memory, good until the next call."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return (
            np.ctypeslib.as_array((ctypes.c_ubyte * size).from_address(self.address(size)))
            .view(dtype)
            .reshape(shape)
        )

    def stage(self, images: Images) -> np.ndarray:
        return np.stack(list(images), out=self.array((len(images), *images[0].shape), np.uint8))
