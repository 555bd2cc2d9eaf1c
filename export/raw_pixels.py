"""Let a graph's first convolution read the pixels as they are.

Normalising, padding and reordering them in float32 would take a third of a small int8 network's time.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crowdzoo.backends.half import replace_nodes

FLOATS, PLANES = "pixels.floats", "pixels.planes"
_PREPARATION = ("Pad", "Mul", "Sub")


def fold_normalisation(graph: onnx.GraphProto) -> None:
    """In place, where one convolution alone reads the picture. The padding becomes a plain grey."""
    makers, weights = {n.output[0]: n for n in graph.node}, {t.name: t for t in graph.initializer}
    first = next(node for node in graph.node if node.op_type == "Conv")
    steps = [first]
    while len(steps) <= len(_PREPARATION) and steps[-1].input[0] in makers:
        steps.append(makers[steps[-1].input[0]])
    readers = sum(first.input[0] in node.input and node.op_type != "Shape" for node in graph.node)
    if tuple(node.op_type for node in steps[1:]) != _PREPARATION or readers > 1 or len(first.input) < 3:
        return
    _, pad, multiply, subtract = steps
    kernel, bias, gain, mean = (
        numpy_helper.to_array(weights[name])
        for name in (*first.input[1:], multiply.input[1], subtract.input[1])
    )
    padding = next(attribute for attribute in first.attribute if attribute.name == "pads").ints
    top, left, bottom, right = padding
    padding[:] = [0] * 4
    constants = {
        "kernel": kernel * gain,
        "bias": bias - (kernel * gain * mean).sum((1, 2, 3)),
        "grey": np.array(round(mean.mean()), np.uint8),
        "rows": np.array([0, 0, -1]),
        "channels": np.array([0, 0, -1, 3]),
        "axes": np.array([0, 2, 3, 4, 6, 7]),
        "own": np.array([0, top, left, 0, bottom, right]),
        "units": np.array([1, 1, 3] * 2),
    }
    graph.initializer.extend(numpy_helper.from_array(v, f"pixels.{name}") for name, v in constants.items())

    def node(kind: str, inputs: list[str], output: str, **attributes: object) -> onnx.NodeProto:
        names = [name if name in ("image", pad.input[1]) else f"pixels.{name}" for name in inputs]
        return helper.make_node(kind, names, [f"pixels.{output}"], **attributes)  # type: ignore[arg-type]

    # Padded as rows of bytes: runtimes copy an innermost axis of three one pixel at a time.
    before = [
        node("Gather", [pad.input[1], "axes"], "aligning"),
        node("Add", ["aligning", "own"], "margins"),
        node("Mul", ["margins", "units"], "pads"),
        node("Reshape", ["image", "rows"], "flat"),
        node("Pad", ["flat", "pads", "grey"], "padded"),
        node("Reshape", ["padded", "channels"], "picture"),
        node("Cast", ["picture"], "floats", to=onnx.TensorProto.FLOAT),
        node("Transpose", ["floats"], "planes", perm=[0, 3, 1, 2]),
    ]
    first.input[:] = PLANES, "pixels.kernel", "pixels.bias"
    nodes = list(graph.node)
    place = nodes.index(first)
    replace_nodes(graph, [*nodes[:place], *before, *nodes[place:]])
