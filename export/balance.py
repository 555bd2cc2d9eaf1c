"""Even out a graph's channels before int8, which gives all the channels of a tensor one grid.

A faint channel would get a few coarse steps, and in a dark picture those make blots that pass for heads.
Scaling a channel up in one layer and down in the next changes nothing in float (Nagel et al., ICCV 2019).
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from scipy.cluster.hierarchy import DisjointSet

from crowdzoo.backends.half import inputs_of

_PASS_A_GAIN_ON = ("Relu", "Add")
_MOST_GAIN = 32  # a channel that was nearly silent on these pictures may not be on others
_DENSE_SHARE = 0.5  # what such a reader's input gains in precision, its weights lose


class Link(NamedTuple):
    """Tensors that share their channels, and that only convolutions make and read."""

    makers: list[onnx.NodeProto]
    readers: list[onnx.NodeProto]


def links_of(graph: onnx.GraphProto, layers: Sequence[onnx.NodeProto]) -> Iterator[Link]:
    uses = Counter(name for node in graph.node for name in inputs_of(node))
    convolutions = {
        node.output[0]: node
        for node in layers
        if node.op_type == "Conv" and all(uses[weights] == 1 for weights in node.input[1:])
    }
    joined = DisjointSet([*uses, *(name for node in graph.node for name in node.output)])
    made, fixed = set(convolutions), {output.name for output in graph.output}
    for node in graph.node:
        if node.op_type in _PASS_A_GAIN_ON:
            made.add(node.output[0])
            for name in node.input:
                joined.merge(name, node.output[0])
        elif node.op_type != "Shape" and node.output[0] not in convolutions:
            fixed.update(inputs_of(node))
    for tensors in joined.subsets():
        if tensors <= made and not tensors & fixed:
            yield Link(
                [node for name, node in convolutions.items() if name in tensors],
                [node for node in convolutions.values() if node.input[0] in tensors],
            )


def balance(graph: onnx.GraphProto, links: Sequence[Link], peaks: Mapping[str, np.ndarray]) -> None:
    """In place. `peaks` has the largest magnitude in each channel of every reader's input."""
    weights = {tensor.name: tensor for tensor in graph.initializer}

    def multiply(name: str, factors: np.ndarray, axis: int) -> None:
        values = numpy_helper.to_array(weights[name])
        scaled = np.moveaxis(np.moveaxis(values, axis, -1) * factors, -1, axis)
        weights[name].CopyFrom(numpy_helper.from_array(scaled.astype(values.dtype), name))

    for makers, readers in links:
        are_depthwise = [weights[node.input[1]].dims[1] == 1 for node in readers]
        own = np.array([peaks[node.input[0]] for node in readers]) + 1e-12
        gains = (own.max(1, keepdims=True) / own).min(0).clip(max=_MOST_GAIN)
        gains **= 1 if all(are_depthwise) else _DENSE_SHARE
        for name in (name for node in makers for name in node.input[1:]):
            multiply(name, gains, 0)
        for node, is_depthwise in zip(readers, are_depthwise, strict=True):
            multiply(node.input[1], 1 / gains, 0 if is_depthwise else 1)
