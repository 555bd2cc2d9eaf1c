"""PyTorch on a GPU: pinned uploads, a stream per overlapping call, and CUDA graphs for repeated sizes."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crowdzoo.backends.base import Images, Outputs

Infer = Callable[[Tensor], dict[str, Tensor]]

_RUNS_BEFORE_CAPTURE = 3  # a folder of mixed sizes would never earn a capture back
_CAPTURING = threading.Lock()


class _Replay(NamedTuple):
    graph: torch.cuda.CUDAGraph
    images: Tensor
    outputs: dict[str, Tensor]


class CudaLane:
    def __init__(self, infer: Infer, device: torch.device) -> None:
        self._infer, self._device = infer, device
        self._stream = torch.cuda.Stream(device)
        self._stream.wait_stream(torch.cuda.default_stream(device))  # which prepared the weights
        self._replay: _Replay | None = None
        self._last_shape: tuple[int, ...] = ()
        self._streak = 0

    def run(self, images: Images, *, shortlist: bool) -> Outputs:
        # PyTorch keeps freed pinned blocks, so asking for one each time costs little.
        pinned = torch.empty((len(images), *images[0].shape), dtype=torch.uint8, pin_memory=True)
        np.stack(list(images), out=pinned.numpy())
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            if replay := self._replay_for(tuple(pinned.shape)):
                replay.images.copy_(pinned, non_blocking=True)
                replay.graph.replay()
                outputs = replay.outputs
            else:
                outputs = self._infer(pinned.to(self._device, non_blocking=True))
            if shortlist and "scores" in outputs:
                outputs = outputs | _best_proposals(outputs)
            arriving = {name: values.to("cpu", non_blocking=True) for name, values in outputs.items()}
            self._stream.synchronize()
        # A result keeps its density, which must not hold on to pinned memory.
        return {name: v.numpy().copy() if name == "density" else v.numpy() for name, v in arriving.items()}

    def _replay_for(self, shape: tuple[int, ...]) -> _Replay | None:
        self._streak = self._streak + 1 if shape == self._last_shape else 0
        self._last_shape = shape
        if self._replay and self._replay.images.shape == shape:
            return self._replay
        if self._streak < _RUNS_BEFORE_CAPTURE:
            return None
        # One graph at a time: freeing one also frees the cuBLAS workspace of any other on its stream.
        self._replay = None
        self._replay = self._capture(shape)
        return self._replay

    def _capture(self, shape: tuple[int, ...]) -> _Replay:
        graph, images = torch.cuda.CUDAGraph(), torch.zeros(shape, dtype=torch.uint8, device=self._device)
        self._infer(images)  # cuDNN keeps its plans per thread, and this thread may be new to the shape
        self._stream.synchronize()
        with _CAPTURING:
            graph.capture_begin(capture_error_mode="thread_local")  # the other lanes go on meanwhile
            try:
                outputs = self._infer(images)
            finally:
                graph.capture_end()
        return _Replay(graph, images, outputs)


def _best_proposals(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """All of them would be 2 MB to copy and to sort, for each full HD frame."""
    most = int(outputs["count"].max().nan_to_num(0).clamp(1, outputs["scores"].shape[1]))
    chosen = outputs["scores"].topk(most, sorted=False).indices
    return {
        name: values.take_along_dim(chosen if values.ndim == 2 else chosen[..., None], 1)
        for name, values in outputs.items()
        if name in ("scores", "points", "sizes")
    }
