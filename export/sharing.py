"""Store a folder's 8-bit tensors once: its graph then reads them from the safetensors file beside it."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from crowdzoo.backends.half import replace_nodes

_ALIKE = 2e-3  # of a row's largest weight, which is room for float16


def share_weights(graph: onnx.GraphProto, file: Path) -> None:
    """In place, on a graph of float32 weights. The exporter may have transposed one, or folded a norm in."""
    stored = {name: values for name, values in load_file(file).items() if values.dtype == np.int8}
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        start = stream.tell()
    nodes = []
    for tensor in list(graph.initializer):
        if not (found := _source(numpy_helper.to_array(tensor), stored)):
            continue
        (source, scales, order), name = found, tensor.name
        first, last = header[source]["data_offsets"]
        tensor.CopyFrom(numpy_helper.from_array(stored.pop(source), f"{name}.stored"))
        onnx.external_data_helper.set_external_data(tensor, file.name, start + first, last - first)
        tensor.ClearField("raw_data")
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}.stored.scale"))
        nodes += [
            helper.make_node("Cast", [tensor.name], [f"{name}.steps"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.steps", f"{name}.stored.scale"], [f"{name}.rows"]),
            helper.make_node("Transpose", [f"{name}.rows"], [name], perm=order),
        ]
    replace_nodes(graph, [*nodes, *graph.node])


def _source(values: np.ndarray, stored: dict[str, np.ndarray]) -> tuple[str, np.ndarray, list[int]] | None:
    """The stored tensor whose rows are proportional to these, with the factors and the order of its axes."""
    for order in [list(range(values.ndim)), *[[1, 0]] * (values.ndim == 2)]:
        turned = values.transpose(order)
        for name, steps in stored.items():
            may_be = steps.shape == turned.shape and _factors(turned[:1], steps[:1]) is not None
            if may_be and (factors := _factors(turned, steps)) is not None:
                return name, factors, order
    return None


def _factors(values: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
    axes, steps = tuple(range(1, values.ndim)), steps.astype(np.float32)
    factors = (values * steps).sum(axes, keepdims=True) / (steps * steps).sum(axes, keepdims=True).clip(1)
    misses = np.abs(values - factors * steps) - _ALIKE * np.abs(values).max(axes, keepdims=True)
    return factors if misses.max() <= 1e-7 else None
