"""Rewrite an OpenVINO graph's wide 3 x 3 convolutions as Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016).

In float32 they already run at the processor's peak, so only doing fewer multiplications helps:
36 for each 4 x 4 block of outputs instead of 144. Reduced precisions cannot afford its rounding.
"""

from typing import Any

import numpy as np

from crowdzoo.backends.quiet import import_openvino

ops = import_openvino().opset13

_BLOCK, _PATCH = 4, 6
_FEWEST_CHANNELS = 256  # below this, moving the data costs more than the multiplications saved


def _transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook's matrices for the patch, the kernel and the block, over both axes."""
    nodes = np.array([0, 1, -1, 2, -0.5])  # and infinity; these keep the rounding small

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(nodes, terms, increasing=True), np.eye(terms)[-1]])

    patch, kernel, block = np.linalg.inv(evaluate(_PATCH)).T, evaluate(3), evaluate(_BLOCK).T
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in (patch, kernel, block))  # type: ignore[return-value]


def rewrite_convolutions(graph: Any) -> None:
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "Convolution" and (kernel := _suitable_kernel(node)) is not None:
            node.output(0).replace(_convolve(node.input_value(0), kernel).output(0))
    graph.validate_nodes_and_infer_types()


def _suitable_kernel(node: Any) -> np.ndarray | None:
    outputs, inputs, *size = node.get_input_shape(1)
    settings = node.get_attributes()
    plain = all(settings[name] == [1, 1] for name in ("strides", "dilations", "pads_begin", "pads_end"))
    if not plain or size != [3, 3] or min(inputs, outputs) < _FEWEST_CHANNELS:
        return None
    source = node.input_value(1).get_node()
    if source.get_type_name() == "Convert":  # stored in half precision
        source = source.input_value(0).get_node()
    return source.data.astype(np.float32) if source.get_type_name() == "Constant" else None


def _convolve(features: Any, kernel: np.ndarray) -> Any:
    outputs, inputs = kernel.shape[:2]
    to_patch, to_kernel, to_block = _transforms()
    batch, height, width = (ops.gather(ops.shape_of(features), [axis], 0) for axis in (0, 2, 3))
    rows, columns = (ops.divide(ops.add(side, _BLOCK - 1), _BLOCK) for side in (height, width))
    tall, wide = (ops.multiply(blocks, _BLOCK) for blocks in (rows, columns))

    after = _sizes(0, ops.subtract(ops.add(tall, 1), height), ops.subtract(ops.add(wide, 1), width), 0)
    padded = ops.pad(ops.transpose(features, [0, 2, 3, 1]), _sizes(0, 1, 1, 0), after, "constant")
    pixels = ops.reshape(padded, [-1, inputs], False)
    patches = ops.gather(pixels, _patch_pixels(batch, rows, columns, ops.add(tall, 2), ops.add(wide, 2)), 0)

    spectra = _transform(to_patch, patches)
    weights = (to_kernel @ kernel.reshape(outputs, inputs, 9).T.reshape(9, -1)).reshape(-1, inputs, outputs)
    mixed = ops.matmul(
        ops.reshape(spectra, [_PATCH**2, -1, inputs], False), ops.constant(weights), False, False
    )
    blocks = _transform(to_block, mixed)

    # Put the indices back in image order and gather, which is far quicker than transposing the values.
    count = ops.reduce_prod(_sizes(batch, tall, wide), 0)
    order = ops.reshape(ops.range(0, count, 1, "i64"), _sizes(_BLOCK, _BLOCK, -1, columns), False)
    order = ops.reshape(ops.transpose(order, [2, 0, 3, 1]), _sizes(batch, tall, wide), False)
    order = ops.slice(order, [0, 0], _sizes(height, width), [1, 1], [1, 2])
    return ops.transpose(ops.gather(ops.reshape(blocks, [-1, outputs], False), order, 0), [0, 3, 1, 2])


def _patch_pixels(batch: Any, rows: Any, columns: Any, height: Any, width: Any) -> Any:
    """Indices into the padded pixels: (row in patch, column in patch, image, block row, block column)."""
    axes = [
        (_sizes(_PATCH), width),
        (_sizes(_PATCH), 1),
        (batch, ops.multiply(height, width)),
        (rows, ops.multiply(width, _BLOCK)),
        (columns, _BLOCK),
    ]
    indices = _sizes(0)
    for length, step in axes:
        positions = ops.range(0, ops.squeeze(length, 0), 1, "i64")
        indices = ops.add(ops.unsqueeze(indices, -1), ops.multiply(positions, step))
    return ops.reshape(indices, [-1], False)


def _transform(matrix: np.ndarray, patches: Any) -> Any:
    return ops.matmul(ops.constant(matrix), ops.reshape(patches, [_PATCH**2, -1], False), False, False)


def _sizes(*parts: Any) -> Any:
    return ops.concat([ops.constant(np.array([p], np.int64)) if isinstance(p, int) else p for p in parts], 0)
