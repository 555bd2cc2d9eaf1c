"""int8 as quantize and dequantize nodes around the heavy layers, with ranges from the user's images."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crowdzoo.backends.half import network_tensors, replace_nodes
from crowdzoo.backends.onnxruntime import open_session
from crowdzoo.export.checks import CountedPictures
from crowdzoo.models.config import ModelConfig
from crowdzoo.predictor.exposure import view
from crowdzoo.predictor.resolution import first_scale

_FEWEST_CHANNELS = 16  # the first and last layers, depthwise ones and a scan's projections stay in float
_CROP = 384
_CROPS = 64
_VALUES_PER_CROP = 40_000
_WIDEST_COMPENSATED = 1024  # a wider layer averages its rounding errors out, and would need far more samples


class Statistics(NamedTuple):
    """Of a layer's input."""

    patches: np.ndarray
    """(samples, what one output sees), in the order of the layer's weights."""
    low: float
    high: float
    channel_means: np.ndarray


def calibrate(
    model: onnx.ModelProto, config: ModelConfig, pictures: CountedPictures
) -> dict[str, Statistics]:
    """By each heavy layer's output name."""
    layers, shapes = list(_heavy_nodes(model.graph)), {t.name: t.dims for t in model.graph.initializer}
    watched, outputs = list({node.input[0]: None for node in layers}), len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in watched)
    session = open_session(model.SerializeToString())
    del model.graph.output[outputs:]
    rng = np.random.default_rng(0)
    seen: dict[str, list[Statistics]] = {node.output[0]: [] for node in layers}
    for crop in _crops(config, pictures, rng):
        inputs = dict(zip(watched, session.run(watched, {"image": crop[None]}), strict=True))
        for node in layers:
            values, kernel = inputs[node.input[0]], tuple(shapes[node.input[1]][2:]) or (1, 1)
            planes = values[0] if node.op_type == "Conv" else values.reshape(1, -1, values.shape[-1]).T
            seen[node.output[0]].append(
                Statistics(_patches(planes, kernel, rng), values.min(), values.max(), planes.mean((1, 2)))
            )
    merged = {}
    for name, parts in seen.items():
        patches, lows, highs, means = zip(*parts, strict=True)
        merged[name] = Statistics(
            np.concatenate(patches), min(0, *lows), max(1e-6, *highs), np.mean(means, 0)
        )
    return merged


def quantize(model: onnx.ModelProto, statistics: dict[str, Statistics], *, symmetric: bool) -> None:
    """In place. TensorRT takes only the `symmetric` form.

    The other is for CPUs: unsigned activations, and 7-bit weights, whose sums cannot saturate without VNNI.
    """
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    heavy = {node.output[0] for node in _heavy_nodes(graph)}
    grids = {node.input[0]: _grid(statistics[node.output[0]], symmetric) for node in _heavy_nodes(graph)}
    pools = [node for node in graph.node if node.op_type == "MaxPool" and node.output[0] in grids]
    grids |= {
        pool.input[0]: grids[pool.output[0]] for pool in pools
    }  # so that the pooling runs on integers too
    heavy_pools = {pool.output[0] for pool in pools}
    nodes: list[onnx.NodeProto] = []
    done: set[str] = set()

    def constant(name: str, values: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    for node in list(graph.node):
        source = node.input[0] if node.output[0] in heavy | heavy_pools else None
        if source and source not in done:
            grid = [
                constant(f"{source}.{part}", v)
                for part, v in zip(("scale", "zero"), grids[source], strict=True)
            ]
            nodes.append(helper.make_node("QuantizeLinear", [source, *grid], [f"{source}.int8"]))
            nodes.append(
                helper.make_node("DequantizeLinear", [f"{source}.int8", *grid], [f"{source}.rounded"])
            )
            done.add(source)
        if source and node.output[0] in heavy:
            own, exact, axis = (
                node.output[0],
                numpy_helper.to_array(weights[node.input[1]]),
                int(node.op_type == "MatMul"),
            )
            rounded = _round_weights(
                exact.T if axis else exact, statistics[own].patches, 127 if symmetric else 63
            )
            integers, scales = (part.T if axis else part for part in rounded)
            parts = {"kernel": integers, "scales": scales.ravel(), "zeros": np.zeros(scales.size, np.int8)}
            names = [constant(f"{own}.{part}", values) for part, values in parts.items()]
            nodes.append(helper.make_node("DequantizeLinear", names, [f"{own}.weights"], axis=axis))
            node.input[1] = f"{own}.weights"
            if (
                len(node.input) == 3
            ):  # take out the mean error of the rounded weights, which would bias the count
                shift = (integers * scales - exact).sum((2, 3)) @ statistics[own].channel_means
                node.input[2] = constant(f"{own}.bias", numpy_helper.to_array(weights[node.input[2]]) - shift)
        if source:
            node.input[0] = f"{source}.rounded"
        nodes.append(node)
    replace_nodes(graph, nodes)


def _heavy_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    shapes, in_network = {tensor.name: tensor.dims for tensor in graph.initializer}, network_tensors(graph)
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul") and node.output[0] in in_network and node.input[1] in shapes:
            grouped = any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)
            if not grouped and min(shapes[node.input[1]][:2]) >= _FEWEST_CHANNELS:
                yield node


def _crops(config: ModelConfig, pictures: CountedPictures, rng: np.random.Generator) -> Iterator[np.ndarray]:
    for picture, _ in pictures:
        pixels = view(picture, first_scale(picture, config.resolution, config.decoding), config.decoding)
        for _ in range(min(8, max(1, _CROPS // len(pictures)))):
            top, left = (rng.integers(max(1, side - _CROP + 1)) for side in pixels.shape[:2])
            yield np.ascontiguousarray(pixels[top : top + _CROP, left : left + _CROP])


def _grid(figures: Statistics, symmetric: bool) -> tuple[np.ndarray, np.ndarray]:
    """The scale and zero point, over the whole range: the rare large values are the heads."""
    if symmetric:
        return np.array(max(-figures.low, figures.high) / 127, np.float32), np.array(0, np.int8)
    scale = (figures.high - figures.low) / 255
    return np.array(scale, np.float32), np.array(round(-figures.low / scale), np.uint8)


def _patches(planes: np.ndarray, kernel: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    padded = np.pad(planes, [(0, 0), *((side // 2, side // 2) for side in kernel)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel, (1, 2))
    count = max(1, _VALUES_PER_CROP // windows[:, 0, 0].size)
    rows, columns = (rng.integers(side, size=count) for side in windows.shape[1:3])
    return windows[:, rows, columns].swapaxes(0, 1).reshape(count, -1)


def _round_weights(weights: np.ndarray, patches: np.ndarray, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Integers, and a scale per output channel.

    As in GPTQ (Frantar et al., 2023), the weights not yet rounded make up for each one's error.
    """
    rows = weights.reshape(len(weights), -1)
    scales = np.maximum(np.abs(rows).max(1, keepdims=True), 1e-8) / np.float32(largest)
    steps = (rows / scales).T.astype(float, order="C")
    if len(steps) <= min(_WIDEST_COMPENSATED, len(patches) / 2):
        covariance = np.cov(patches.T)
        covariance += np.eye(len(steps)) * (0.01 * covariance.diagonal().mean() + 1e-12)
        spread = np.linalg.cholesky(np.linalg.inv(covariance))
        for place, exact in enumerate(steps):
            error = exact - exact.round().clip(-largest, largest)
            steps[place:] -= np.outer(spread[place:, place] / spread[place, place], error)
    integers = steps.T.round().clip(-largest, largest).astype(np.int8).reshape(weights.shape)
    return integers, scales.reshape(-1, *[1] * (weights.ndim - 1))
