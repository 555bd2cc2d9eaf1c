"""An exported graph with its network in float16. Scans, exponentials, sums and coordinates stay float32."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crowdzoo.backends.base import HEAD_TENSOR, graph_source
from crowdzoo.errors import CrowdzooError

# These move to float16 always; the next two kinds only where their data is in float16 already.
_HEAVY = {"Conv", "MatMul"}
_ON_ALL_INPUTS = {"Add", "Sub", "Mul", "Div", "Concat", "LayerNormalization", "BatchNormalization", "Clip"}
_ON_FIRST_INPUT = {
    *("Relu", "Sigmoid", "Erf", "HardSigmoid", "HardSwish", "MaxPool", "AveragePool"),
    *("Transpose", "Slice", "Reshape", "Resize"),
}
_STORED = re.compile(r"\.(half|stored|stored\.scale)$")
_WIDENING: dict[str, Callable[..., np.ndarray]] = {
    "Cast": lambda node, values: values.astype(np.float32),
    "Mul": lambda node, steps, scales: steps * scales,
    "Transpose": lambda node, values: values.transpose(node.attribute[0].ints),
}


def read_graph(file: Path) -> onnx.ModelProto:
    """With weights that were stored in fewer bits widened, so that every one is a plain initializer."""
    try:
        source = graph_source(file)
        model = onnx.load(source) if isinstance(source, str) else onnx.load_from_string(source)
    except Exception as error:  # protobuf's
        raise CrowdzooError(f"{file} is damaged, or is not an ONNX model") from error
    graph = model.graph
    values = {t.name: numpy_helper.to_array(t) for t in graph.initializer if _STORED.search(t.name)}
    nodes = []
    for node in graph.node:
        if node.op_type in _WIDENING and all(name in values for name in node.input):
            values[node.output[0]] = _WIDENING[node.op_type](node, *(values[name] for name in node.input))
        else:
            nodes.append(node)
    needed = {name for node in nodes for name in inputs_of(node)} - {t.name for t in graph.initializer}
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in values.items() if name in needed)
    replace_nodes(graph, nodes)
    return model


def convert_to_half(model: onnx.ModelProto) -> None:
    """In place. A tensor keeps its name for its float32 form, and has `.fp16` added for the other."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    in_network = network_tensors(graph)
    narrow: set[str] = set()  # those that have a float16 form
    only_narrow: set[str] = set()
    nodes = []

    def narrowed(name: str) -> str:
        if name in weights and name not in narrow:
            values = numpy_helper.to_array(weights[name]).astype(np.float16)
            graph.initializer.append(numpy_helper.from_array(values, f"{name}.fp16"))
        elif name not in narrow:
            nodes.append(helper.make_node("Cast", [name], [f"{name}.fp16"], to=onnx.TensorProto.FLOAT16))
        narrow.add(name)
        return f"{name}.fp16"

    computed_narrow: set[str] = set()
    for node in list(graph.node):
        places = range(1 if node.op_type in _ON_FIRST_INPUT else len(node.input))
        data = {node.input[place] for place in places} - weights.keys() - {""}
        follows = node.op_type in _ON_ALL_INPUTS | _ON_FIRST_INPUT and data and data <= computed_narrow
        if node.output[0] in in_network and (node.op_type in _HEAVY or follows):
            for place in places:
                node.input[place] = node.input[place] and narrowed(node.input[place])
            for names in (narrow, only_narrow, computed_narrow):
                names.add(node.output[0])
            node.output[0] += ".fp16"
        else:
            for name in sorted(only_narrow.intersection(inputs_of(node))):
                nodes.append(helper.make_node("Cast", [f"{name}.fp16"], [name], to=onnx.TensorProto.FLOAT))
                only_narrow.remove(name)
        nodes.append(node)
    replace_nodes(graph, nodes)


def network_tensors(graph: onnx.GraphProto) -> set[str]:
    """The head map and everything that it is computed from."""
    needed = {HEAD_TENSOR}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(inputs_of(node))
    return needed


def inputs_of(node: onnx.NodeProto) -> Iterator[str]:
    """A loop's body may read tensors that the loop does not list."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inputs_of(inner)


def replace_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Also drops the nodes and weights that nothing reads any more."""
    used, kept = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if used.intersection(node.output):
            kept.append(node)
            used.update(inputs_of(node))
    copies = onnx.GraphProto(node=kept[::-1])
    del graph.node[:]
    graph.node.extend(copies.node)
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in used:
            del graph.initializer[place]


def graph_for_gpu(file: Path, precision: str) -> bytes:
    """Strongly typed runtimes take their precision from the graph."""
    model = read_graph(file)
    if precision == "fp16" and not any(t.name.endswith(".fp16") for t in model.graph.initializer):
        convert_to_half(model)
    return model.SerializeToString()
