"""OpenVINO on the CPU: the fastest path on x86-64."""

import functools
import math
import queue
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from crowdzoo.backends.base import HEAD_TENSOR, Backend, Images, Outputs, choose_precision, graph_source
from crowdzoo.backends.cache import cache_file, recall, remember
from crowdzoo.backends.quiet import import_openvino
from crowdzoo.backends.winograd import rewrite_convolutions
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.stored import StoredModel

ov = import_openvino()

_TYPES = {"fp32": ov.Type.f32, "bf16": ov.Type.bf16, "fp16": ov.Type.f16}
# Kernels are kept per image size. The default, 5000, lets a folder of mixed sizes fill the memory.
_CACHED_KERNELS = 1536
_MOST_LANES = 4  # each holds a picture's maps
_SMALL_NETWORK = 5_000_000  # weights; a larger one keeps every core busy by itself
_CALLS_TO_SETTLE = 3
_PROCESSOR = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES", "RANGE_FOR_STREAMS")


class _Programs:
    """Two, so that pixel coordinates and sums stay float32 whatever the network runs in."""

    def __init__(self, network: Any, decoder: Any, arithmetic: str, kept: str | None, lanes: int) -> None:
        compiled = _compile(network, arithmetic, lanes, kept), _compile(decoder, "fp32", lanes, kept)
        self._free: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        for _ in range(lanes):
            self._free.put([program.create_infer_request() for program in compiled])

    def run(self, images: np.ndarray) -> Iterable[np.ndarray]:
        network, decoder = requests = self._free.get()
        try:
            head = network.infer([images], share_inputs=True, share_outputs=True)[0]
            return decoder.infer([head, images], share_inputs=True).values()
        finally:
            self._free.put(requests)


class OpenVinoBackend(Backend):
    """A lone call gets all of the cores. Calls that overlap get a share each, which wastes less."""

    name = "openvino"

    def __init__(self, graph: Any, file: Path, precision: str, arithmetic: str) -> None:
        """`arithmetic` is that of the layers which the graph leaves in floating point."""
        self.precision = precision
        network, decoder = _split_at_head(graph, file)
        is_small = _weight_count(network) < _SMALL_NETWORK
        self.lanes = min(_MOST_LANES, _core().get_property("CPU", "RANGE_FOR_STREAMS")[1]) if is_small else 1
        if precision == "fp32":
            rewrite_convolutions(network)
        network.friendly_name, decoder.friendly_name = f"network in {precision}", "decoder"
        kept = cache_file(file, "").name if is_small and isinstance(graph_source(file), bytes) else None
        self._programs = functools.cache(functools.partial(_Programs, network, decoder, arithmetic, kept))
        self._programs(1)
        self._names = [result.get_friendly_name().split("/")[0] for result in decoder.get_results()]
        self._lock, self._running, self._lone_calls = threading.Lock(), 0, _CALLS_TO_SETTLE

    def run(self, images: Images) -> Outputs:
        with self._lock:
            self._lone_calls = 0 if self._running else self._lone_calls + 1
            programs = self._programs(self.lanes if self._lone_calls < _CALLS_TO_SETTLE else 1)
            self._running += 1
        try:
            return dict(zip(self._names, programs.run(np.ascontiguousarray(images)), strict=True))
        finally:
            with self._lock:
                self._running -= 1


def open_model(model: StoredModel, device: str, precision: str) -> OpenVinoBackend:
    native = [name.lower() for name in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")]
    reduced = [name for name in ("bf16", "fp16") if name in native]
    preferred = [
        name for name in reduced if _TYPES[name] == _core().get_property("CPU", "INFERENCE_PRECISION_HINT")
    ]
    possible = list(dict.fromkeys(["int8", *preferred, "fp32", *reduced]))
    chosen = choose_precision(model, precision, possible, "On this processor, OpenVINO")
    file = model.require_onnx(chosen)
    graph = _read(file)
    if chosen in reduced and any(node.get_type_name() == "Loop" for node in graph.get_ops()):
        # OpenVINO would narrow a scan's state along with everything else.
        chosen = choose_precision(model, precision, ["int8", "fp32"], "For a network with a scan, OpenVINO")
    arithmetic = "bf16" if chosen == "int8" and model.config.int8_with_bf16 else chosen
    return OpenVinoBackend(graph, file, chosen, arithmetic if arithmetic in reduced else "fp32")


def read_metadata(file: Path) -> dict[str, str]:
    graph = _read(file)
    if not graph.has_rt_info("framework"):
        return {}
    return {key: value.astype(str) for key, value in graph.get_rt_info()["framework"].items()}


@functools.cache
def _core() -> Any:
    return ov.Core()


def _read(file: Path) -> Any:
    try:
        # From bytes: given a path, OpenVINO tries every other framework's reader on a damaged file.
        return _core().read_model(graph_source(file))
    except RuntimeError as error:
        raise CrowdzooError(f"{file} is damaged, or is not an ONNX model") from error


def _split_at_head(graph: Any, file: Path) -> tuple[Any, Any]:
    outputs = (output for node in graph.get_ops() for output in node.outputs())
    head = next((output for output in outputs if HEAD_TENSOR in output.get_names()), None)
    if head is None:
        raise CrowdzooError(f"{file} was not exported by crowdzoo: it has no {HEAD_TENSOR!r} tensor")
    handover = ov.opset13.parameter(head.get_partial_shape(), ov.Type.f32)
    for consumer in head.get_target_inputs():
        consumer.replace_source_output(handover.output(0))
    image = graph.get_parameters()
    return ov.Model([head], image).clone(), ov.Model(graph.get_results(), [handover, *image]).clone()


def _weight_count(graph: Any) -> int:
    return sum(math.prod(node.shape) for node in graph.get_ops() if node.get_type_name() == "Constant")


def _compile(graph: Any, precision: str, lanes: int, source: str | None) -> Any:
    """With the digest of its file, the program is kept: loading one is seven times as fast."""
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": _TYPES[precision],
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # or weights stored in 8 bits would get int8 arithmetic
        "CPU_RUNTIME_CACHE_CAPACITY": _CACHED_KERNELS,
    }
    if lanes > 1:
        settings |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": lanes, "ENABLE_CPU_PINNING": False}
    if source is None:
        return _core().compile_model(graph, "CPU", settings)
    processor = [_core().get_property("CPU", name) for name in _PROCESSOR]
    file = cache_file(None, ".openvino", source, graph.friendly_name, settings, ov.get_version(), processor)
    if content := recall(file):
        with suppress(RuntimeError):
            return _core().import_model(content, "CPU", settings)
    program = _core().compile_model(graph, "CPU", settings)
    remember(file, program.export_model().getvalue())
    return program
