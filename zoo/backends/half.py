"""An exported graph with its network in float16. Scans, exponentials, sums and coordinates stay float32."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crowdzoo.backends.base import HEAD_TENSOR
from crowdzoo.errors import CrowdzooError

# These move to float16 always; the next two kinds only where their data is in float16 already.
_HEAVY = {"Conv", "MatMul"}
_ON_ALL_INPUTS = {"Add", "Sub", "Mul", "Div", "Concat", "LayerNormalization", "BatchNormalization", "Clip"}
_ON_FIRST_INPUT = {
    *("Relu", "Sigmoid", "Erf", "HardSigmoid", "HardSwish", "MaxPool", "AveragePool"),
    *("Transpose", "Slice", "Reshape", "Resize"),
}


def read_graph(content: bytes, where: object) -> onnx.ModelProto:
    """With weights that were stored in float16 widened, so that every one is a plain initializer."""
    try:
        model = onnx.load_from_string(content)
    except Exception as error:  # protobuf's
        raise CrowdzooError(f"{where} is damaged, or is not an ONNX model") from error
    stored = {t.name: t for t in model.graph.initializer if t.name.endswith(".half")}
    for node in [node for node in model.graph.node if node.op_type == "Cast" and node.input[0] in stored]:
        tensor = stored[node.input[0]]
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), node.output[0])
        )
        model.graph.node.remove(node)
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
    """Also drops the weights that nothing reads any more."""
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)
    used = {name for node in graph.node for name in inputs_of(node)}
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in used:
            del graph.initializer[place]


def graph_for_gpu(content: bytes, precision: str, where: object) -> bytes:
    """Strongly typed runtimes take their precision from the graph."""
    model = read_graph(content, where)
    if precision == "fp16" and not any(t.name.endswith(".fp16") for t in model.graph.initializer):
        convert_to_half(model)
    return model.SerializeToString()
