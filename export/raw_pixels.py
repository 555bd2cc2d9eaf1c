"""Let a graph's first convolutions read the pixels as they are.

Normalising, padding and reordering them in float32 would take a third of a small int8 network's time.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crowdzoo.backends.half import replace_nodes

FLOATS, PLANES = ".pixels.floats", ".pixels.planes"
"""How the names end of the padded picture, and of the same with its channels first."""

_PREPARATION = ("Pad", "Mul", "Sub")


def fold_normalisation(graph: onnx.GraphProto) -> None:
    """In place. The padding becomes a plain grey."""
    makers = {node.output[0]: node for node in graph.node}
    nodes: list[onnx.NodeProto] = []
    for node in list(graph.node):
        steps = [node]
        while len(steps) < 5 and steps[-1].input and steps[-1].input[0] in makers:
            steps.append(makers[steps[-1].input[0]])
        pools = [step for step in steps[1:2] if step.op_type == "AveragePool"]
        preparation = steps[1 + len(pools) :][: len(_PREPARATION)]
        is_first = node.op_type == "Conv" and tuple(step.op_type for step in preparation) == _PREPARATION
        if is_first and len(node.input) == 3:
            nodes += _fold(graph, node, preparation, _ints(pools[0], "strides")[0] if pools else 1)
        nodes.append(node)
    replace_nodes(graph, nodes)


def _fold(
    graph: onnx.GraphProto, layer: onnx.NodeProto, preparation: list[onnx.NodeProto], pooling: int
) -> Iterator[onnx.NodeProto]:
    """Changes the layer, and gives the nodes that feed it. An average before it widens its kernel."""
    (pad, multiply, subtract), prefix = preparation, f"{layer.output[0]}.pixels"
    weights = {tensor.name: tensor for tensor in graph.initializer}
    kernel, bias, gain, mean = (
        numpy_helper.to_array(weights[name])
        for name in (*layer.input[1:], multiply.input[1], subtract.input[1])
    )
    kernel = (kernel * gain).repeat(pooling, 2).repeat(pooling, 3) / pooling**2
    top, left, bottom, right = (pooling * margin for margin in _ints(layer, "pads"))
    _ints(layer, "pads")[:] = [0] * 4
    _ints(layer, "strides")[:] = [pooling * stride for stride in _ints(layer, "strides")]
    for shape in (attribute.ints for attribute in layer.attribute if attribute.name == "kernel_shape"):
        shape[:] = kernel.shape[2:]
    constants = {
        "kernel": kernel,
        "bias": bias - (kernel * mean).sum((1, 2, 3)),
        "grey": np.array(round(mean.mean()), np.uint8),
        "rows": np.array([0, 0, -1]),
        "channels": np.array([0, 0, -1, 3]),
        "axes": np.array([0, 2, 3, 4, 6, 7]),
        "own": np.array([0, top, left, 0, bottom, right]),
        "units": np.array([1, 1, 3] * 2),
    }
    graph.initializer.extend(numpy_helper.from_array(v, f"{prefix}.{name}") for name, v in constants.items())
    layer.input[:] = (f"{prefix}.{name}" for name in ("planes", "kernel", "bias"))

    def node(kind: str, inputs: list[str], output: str, **attributes: object) -> onnx.NodeProto:
        names = [name if name in ("image", pad.input[1]) else f"{prefix}.{name}" for name in inputs]
        return helper.make_node(kind, names, [f"{prefix}.{output}"], **attributes)  # type: ignore[arg-type]

    # Padded as rows of bytes: runtimes copy an innermost axis of three one pixel at a time.
    yield node("Gather", [pad.input[1], "axes"], "aligning")
    yield node("Add", ["aligning", "own"], "margins")
    yield node("Mul", ["margins", "units"], "pads")
    yield node("Reshape", ["image", "rows"], "flat")
    yield node("Pad", ["flat", "pads", "grey"], "padded")
    yield node("Reshape", ["padded", "channels"], "picture")
    yield node("Cast", ["picture"], "floats", to=onnx.TensorProto.FLOAT)
    yield node("Transpose", ["floats"], "planes", perm=[0, 3, 1, 2])


def _ints(node: onnx.NodeProto, name: str) -> list[int]:
    return next(attribute for attribute in node.attribute if attribute.name == name).ints
