"""A network as one self-contained ONNX graph of standard operators, for any image size."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from crowdzoo.backends import HEAD_TENSOR
from crowdzoo.models.config import METADATA_KEY, ExportForm, Layout, ModelConfig
from crowdzoo.nets import CountingNetwork
from crowdzoo.nets.scan.standard import expand_scans

OPSET = 18
_SMALLEST_HALVED = 256  # smaller tensors hold biases and constants, where precision is cheap
_AXES: dict[Layout | None, dict[int, str]] = {
    None: {1: "height", 2: "width"},
    "proposals": {1: "proposals"},
    "cells": {-2: "rows", -1: "columns"},
    "total": {},
}


class _Whole(nn.Module):
    def __init__(self, network: CountingNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        head = self.network(image)
        outputs = self.network.decode(head, image.shape[1], image.shape[2])
        return *(outputs[name] for name in self.network.outputs), head


def to_onnx(network: CountingNetwork, *, half: bool = False) -> onnx.ModelProto:
    """With `half`, the weights are stored in float16. The arithmetic stays float32."""
    free = torch.export.Dim.DYNAMIC
    with _quiet():
        program = torch.onnx.export(
            _Whole(network).eval(),
            (torch.zeros(2, 100, 150, 3, dtype=torch.uint8),),
            input_names=["image"],
            output_names=[*network.outputs, HEAD_TENSOR],
            dynamic_shapes=({0: free, 1: free, 2: free},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = expand_scans(program.model_proto)
    del model.graph.output[-1]  # it was an output only to get its name
    _tidy(model, network.outputs)
    if half:
        store_in_half(model.graph)
    return model


def fix_shape(model: onnx.ModelProto, form: ExportForm) -> None:
    width, height = form.size or (0, 0)
    fixed = {"batch": form.batch, "height": height, "width": width}
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            if fixed.get(axis.dim_param):
                axis.dim_value = fixed[axis.dim_param]


def with_config(model: onnx.ModelProto, config: ModelConfig) -> bytes:
    helper.set_model_props(model, {METADATA_KEY: config.to_json()})
    return model.SerializeToString()


def _tidy(model: onnx.ModelProto, outputs: dict[str, Layout]) -> None:
    """Drop the exporter's notes, which hold this machine's file paths, and name the axes."""
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    for value in (*graph.input, *graph.output):
        axes, layout = value.type.tensor_type.shape.dim, outputs.get(value.name)
        places = {0: "batch"} | _AXES[layout]
        for place, name in places.items():
            axes[place].dim_param = name


def store_in_half(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        is_large = len(tensor.dims) > 1 and math.prod(tensor.dims) >= _SMALLEST_HALVED
        if is_large and tensor.data_type == tensor.FLOAT and not tensor.name.endswith(".scale"):
            values = numpy_helper.to_array(tensor)
            name, stored = tensor.name, f"{tensor.name}.half"
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), stored))
            graph.node.insert(0, helper.make_node("Cast", [stored], [name], to=onnx.TensorProto.FLOAT))


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
