"""Which NVIDIA GPUs there are, asked of the driver itself, so that it needs no CUDA package."""

import ctypes
import queue
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from crowdzoo.errors import CrowdzooError

LANES = 3
_SMALL_NETWORK_BYTES = 20_000_000
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_NO_DEVICE = 100
_CUDA_VERSION = 13


class Card(NamedTuple):
    number: int
    name: str
    capability: str
    driver: int

    @property
    def device(self) -> str:
        return f"cuda:{self.number}"

    @property
    def kind(self) -> str:
        return f"{self.name} (compute capability {self.capability})"

    def require_driver(self) -> None:
        if self.driver < 1000 * _CUDA_VERSION:
            raise CrowdzooError(
                f"It needs a driver for CUDA {_CUDA_VERSION} (580 or later), and this one is for CUDA "
                f"{self.driver // 1000}.{self.driver % 1000 // 10}"
            )


def find(device: str = "auto") -> Card:
    number, device = int(device.partition(":")[2] or 0), device.replace("auto", "cuda")
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise CrowdzooError(f"Cannot use {device}: this machine has no NVIDIA driver") from None
    if (status := driver.cuInit(0)) not in (0, _NO_DEVICE):
        raise CrowdzooError(
            f"Cannot use {device}: the NVIDIA driver failed to start, with CUDA error {status}"
        )

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(driver, function)(ctypes.byref(answer), *arguments)
        return answer.value

    if number >= (count := ask("cuDeviceGetCount")):
        raise CrowdzooError(f"Cannot use {device}: the NVIDIA driver sees {count} GPUs")
    handle, name = ask("cuDeviceGet", number), ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), handle)
    capability = ".".join(str(ask("cuDeviceGetAttribute", part, handle)) for part in _CAPABILITY_ATTRIBUTES)
    return Card(number, name.value.decode(), capability, ask("cuDriverGetVersion"))


def batch_and_lanes(weight_bytes: int) -> tuple[int, int]:
    """A large network fills a GPU with one image, and would fill its memory with twelve."""
    return (4, LANES) if weight_bytes < _SMALL_NETWORK_BYTES else (1, 2)


def is_present() -> bool:
    try:
        return bool(find())
    except CrowdzooError:
        return False


class Lanes[Lane]:
    """Sets of a stream and its buffers. Each is made at first need, and serves one call at a time."""

    def __init__(self, make: Callable[[], Lane]) -> None:
        self._make = make
        self._free: queue.LifoQueue[Lane | None] = queue.LifoQueue()
        for _ in range(LANES):
            self._free.put(None)

    @contextmanager
    def borrow(self) -> Iterator[Lane]:
        lane = self._free.get()
        try:
            yield (lane := lane or self._make())
        finally:
            self._free.put(lane)
