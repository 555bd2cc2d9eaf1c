"""Batches cut ahead by other processes: a GPU trains on more crops than one core can cut."""

import gc
import mmap
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

type Cut = Callable[..., Any]
"""Fills its first argument with pictures, and returns their labels."""

_inherited: list[Any] = []


def spare_cores() -> int:
    """Workers share the images by being forked, which only Linux does safely."""
    return max(0, len(os.sched_getaffinity(0)) - 3) if hasattr(os, "sched_getaffinity") else 0


class Workers:
    def __init__(self, cut: Cut, shape: tuple[int, ...], count: int, *, pinned: bool) -> None:
        self.count, self._pinned = count, pinned
        memory = mmap.mmap(-1, count * int(np.prod(shape)))
        self._slots = torch.frombuffer(memory, dtype=torch.uint8).view(count, *shape)
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(count):
            self._free.put(slot)
        self._processes = ProcessPoolExecutor(
            count, multiprocessing.get_context("fork"), _begin, (cut, self._slots)
        )
        self._processes.submit(int).result()  # forks them all now, before there are threads to wait on them
        self._threads = ThreadPoolExecutor(count)

    def submit(self, *arguments: Any) -> Future[tuple[Tensor, Any]]:
        return self._threads.submit(self._fetch, *arguments)

    def _fetch(self, *arguments: Any) -> tuple[Tensor, Any]:
        slot = self._free.get()
        try:
            labels = self._processes.submit(_cut, slot, *arguments).result()
            pictures = torch.empty(self._slots.shape[1:], dtype=torch.uint8, pin_memory=self._pinned)
            np.copyto(pictures.numpy(), self._slots[slot].numpy())  # torch would start threads for it
            return pictures, labels
        finally:
            self._free.put(slot)


def _begin(cut: Cut, slots: Tensor) -> None:
    gc.freeze()  # freeing one of the parent's GPU tensors would crash a forked process
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _inherited[:] = cut, slots


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _cut(slot: int, *arguments: Any) -> Any:
    cut, slots = _inherited
    return cut(slots[slot], *arguments)
