"""int8 as quantize and dequantize nodes around the heavy layers, with ranges from the user's images."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from crowdzoo.backends.half import network_tensors, replace_nodes
from crowdzoo.backends.onnxruntime import open_session
from crowdzoo.export.balance import Link, balance, links_of
from crowdzoo.export.checks import CountedPictures
from crowdzoo.export.raw_pixels import FLOATS, PLANES, fold_normalisation
from crowdzoo.models.config import ModelConfig
from crowdzoo.predictor.exposure import view
from crowdzoo.predictor.resolution import first_scale

_FEWEST_CHANNELS = 12  # a scan's projections and a density's last layer stay in float
_CROP = 384
_CROPS = 64
_WHOLE_CROPS = 0.9  # the share that a range holds unclipped: one odd texture would coarsen it for all
_VALUES_PER_CROP = 40_000
_WIDEST_COMPENSATED = 1024  # a wider layer averages its rounding errors out, and would need far more samples


class _Seen(NamedTuple):
    """Of a layer's input."""

    patches: np.ndarray
    """(samples, what one output sees), in the order of the layer's weights."""
    channel_means: np.ndarray


def quantize(
    model: onnx.ModelProto, config: ModelConfig, pictures: CountedPictures, *, symmetric: bool
) -> None:
    """In place. TensorRT takes only the `symmetric` form.

    The other is for CPUs: unsigned activations, and 7-bit weights, whose sums cannot saturate without VNNI.
    """
    graph = model.graph
    if not symmetric:
        fold_normalisation(graph)
    layers, rounded = list(_heavy_nodes(graph)), _rounded_tensors(graph)
    crops = list(_crops(config, pictures))
    # Balancing moves TMTB's symmetric form further from its source.
    if not symmetric and (links := list(links_of(graph, layers))):
        balance(graph, links, _channel_peaks(model, links, crops))
    ranges, seen = _calibrate(model, layers, set(rounded.values()), crops)
    weights, heavy = {tensor.name: tensor for tensor in graph.initializer}, {n.output[0] for n in layers}
    nodes: list[onnx.NodeProto] = []

    def constant(name: str, values: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    for node in list(graph.node):
        own = node.output[0]
        if own in heavy:
            exact, axis = numpy_helper.to_array(weights[node.input[1]]), int(node.op_type == "MatMul")
            steps = _round_weights(exact.T if axis else exact, seen[own].patches, 127 if symmetric else 63)
            integers, scales = (part.T if axis else part for part in steps)
            parts = {"kernel": integers, "scales": scales.ravel(), "zeros": np.zeros(scales.size, np.int8)}
            names = [constant(f"{own}.{part}", values) for part, values in parts.items()]
            nodes.append(helper.make_node("DequantizeLinear", names, [f"{own}.weights"], axis=axis))
            node.input[1] = f"{own}.weights"
            if len(node.input) == 3:  # the rounded weights' mean error would bias the count
                errors, means = (integers * scales - exact).sum((2, 3)), seen[own].channel_means
                shift = errors @ means if errors.shape[1] == len(means) else errors[:, 0] * means
                node.input[2] = constant(f"{own}.bias", numpy_helper.to_array(weights[node.input[2]]) - shift)
        if own in heavy or own.endswith(PLANES) or node.op_type in ("Add", "MaxPool", "Resize"):
            node.input[:] = [f"{name}.rounded" if name in rounded else name for name in node.input]
        nodes.append(node)
        if own in rounded:
            low, high = (0, 255) if own.endswith(FLOATS) else ranges[rounded[own]]
            scale, zero = _grid(low, high, symmetric)
            grid = [constant(f"{own}.scale", scale), constant(f"{own}.zero", zero)]
            nodes.append(helper.make_node("QuantizeLinear", [own, *grid], [f"{own}.int8"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{own}.int8", *grid], [f"{own}.rounded"]))
    replace_nodes(graph, nodes)


def _rounded_tensors(graph: onnx.GraphProto) -> dict[str, str]:
    """Each with the tensor whose range it takes. A run of integer layers then never goes back to float."""
    makers, layers = {node.output[0]: node for node in graph.node}, list(_heavy_nodes(graph))
    rounded = {node.input[0]: node.input[0] for node in layers}
    convolved = {node.output[0] for node in layers if node.op_type == "Conv"}
    for node in graph.node:  # a convolution adds a shortcut as it writes
        if (
            node.op_type == "Add"
            and len(others := set(node.input) - convolved) == 1
            and others <= makers.keys()
        ):
            rounded |= {name: name for name in others}
    for node in graph.node:  # these move values without changing them, so they can move integers
        if (name := node.output[0]) in rounded and (
            name.endswith(PLANES) or node.op_type in ("MaxPool", "Resize")
        ):
            rounded.setdefault(node.input[0], name if node.op_type == "MaxPool" else rounded.pop(name))
    return rounded


def _watched(
    model: onnx.ModelProto, tensors: list[str], crops: list[np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    outputs = len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    session = open_session(model.SerializeToString())
    del model.graph.output[outputs:]
    for crop in crops:
        yield dict(zip(tensors, session.run(tensors, {"image": crop[None]}), strict=True))


def _channel_peaks(
    model: onnx.ModelProto, links: list[Link], crops: list[np.ndarray]
) -> dict[str, np.ndarray]:
    peaks: dict[str, np.ndarray] = {}
    for seen in _watched(model, sorted({node.input[0] for link in links for node in link.readers}), crops):
        for name, values in seen.items():
            peaks[name] = np.maximum(peaks.get(name, 0), np.abs(values).max((0, 2, 3)))
    return peaks


def _calibrate(
    model: onnx.ModelProto, layers: list[onnx.NodeProto], tensors: set[str], crops: list[np.ndarray]
) -> tuple[dict[str, tuple[float, float]], dict[str, _Seen]]:
    """Each tensor's range, and what each layer saw, by its output's name."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    watched = sorted(tensors | {node.input[0] for node in layers})
    rng, extremes = np.random.default_rng(0), []
    seen: dict[str, list[_Seen]] = {node.output[0]: [] for node in layers}
    for inputs in _watched(model, watched, crops):
        extremes.append([(-inputs[name].min(), inputs[name].max()) for name in watched])
        for node in layers:
            values, kernel = inputs[node.input[0]], tuple(shapes[node.input[1]][2:]) or (1, 1)
            planes = values[0] if node.op_type == "Conv" else values.reshape(1, -1, values.shape[-1]).T
            seen[node.output[0]].append(_Seen(_patches(planes, kernel, rng), planes.mean((1, 2))))
    reaches = zip(watched, np.quantile(np.array(extremes, float), _WHOLE_CROPS, axis=0).tolist(), strict=True)
    ranges = {name: (min(-below, 0), max(above, 1e-6)) for name, (below, above) in reaches}
    return ranges, {
        name: _Seen(np.concatenate([p.patches for p in parts]), np.mean([p.channel_means for p in parts], 0))
        for name, parts in seen.items()
    }


def _heavy_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    shapes, in_network = {tensor.name: tensor.dims for tensor in graph.initializer}, network_tensors(graph)
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul") and node.output[0] in in_network and node.input[1] in shapes:
            outputs, inputs = shapes[node.input[1]][:2]
            groups = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
            is_wide = groups in (1, outputs) and min(outputs, inputs * groups) >= _FEWEST_CHANNELS
            if is_wide or node.input[0].endswith(PLANES):
                yield node


def _crops(config: ModelConfig, pictures: CountedPictures) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for picture, _ in pictures:
        pixels = view(picture, first_scale(picture, config.resolution, config.decoding), config.decoding)
        for _ in range(min(8, max(1, _CROPS // len(pictures)))):
            top, left = (rng.integers(max(1, side - _CROP + 1)) for side in pixels.shape[:2])
            yield np.ascontiguousarray(pixels[top : top + _CROP, left : left + _CROP])


def _grid(low: float, high: float, symmetric: bool) -> tuple[np.ndarray, np.ndarray]:
    """The scale and zero point, over the whole range: the rare large values are the heads."""
    if symmetric:
        return np.array(max(-low, high) / 127, np.float32), np.array(0, np.int8)
    scale = (high - low) / 255
    return np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)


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
    if len(steps) == patches.shape[1] <= min(_WIDEST_COMPENSATED, len(patches) / 2):
        covariance = np.cov(patches.T)
        covariance += np.eye(len(steps)) * (0.01 * covariance.diagonal().mean() + 1e-12)
        spread = np.linalg.cholesky(np.linalg.inv(covariance))
        for place, exact in enumerate(steps):
            error = exact - exact.round().clip(-largest, largest)
            steps[place:] -= np.outer(spread[place:, place] / spread[place, place], error)
    integers = steps.T.round().clip(-largest, largest).astype(np.int8).reshape(weights.shape)
    return integers, scales.reshape(-1, *[1] * (weights.ndim - 1))
