"""Does an export give its network's answers, and in which precisions?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from crowdzoo.backends import installed_onnx_backends, open_backend
from crowdzoo.backends.onnxruntime import OnnxRuntimeBackend
from crowdzoo.backends.torch import TorchBackend
from crowdzoo.config import ModelConfig
from crowdzoo.errors import CrowdzooError
from crowdzoo.images import Picture
from crowdzoo.model import Model
from crowdzoo.nets import CountingNetwork
from crowdzoo.scenes import draw_scene
from crowdzoo.stored import StoredModel

CountedPictures = Sequence[tuple[Picture, int | None]]
"""Pictures, each with its true count where that is known."""

_REDUCED = {"bf16": onnx.TensorProto.BFLOAT16, "fp16": onnx.TensorProto.FLOAT16}
_TOLERANCES = {"scores": 0.05, "points": 0.5, "density": 0.02}  # room for weights stored in float16
_ALLOWED_DRIFT = 0.01
_ROUNDING_HEADS = 2  # over a few small crowds, a count rounded the other way is no evidence of drift
_MOST_PICTURES = 100


def check_parity(network: CountingNetwork, file: Path, config: ModelConfig) -> None:
    """Compare every output of every installed runtime with the network's, at two sizes."""
    source, stored = TorchBackend(network), StoredModel(file, config, file, None)
    scenes = [np.asarray(draw_scene(40, *size)[0])[None] for size in ((320, 240), (197, 301))]
    expected = [source.run(scene) for scene in scenes]
    for name in installed_onnx_backends():
        backend = open_backend(stored, name, "cpu", "fp32")
        for scene, wanted in zip(scenes, expected, strict=True):
            outputs = backend.run(scene)
            for output in wanted.keys() & _TOLERANCES.keys():
                same_shape = outputs[output].shape == wanted[output].shape
                gap = np.abs(outputs[output] - wanted[output]).max() if same_shape else np.inf
                if not gap <= _TOLERANCES[output]:
                    raise CrowdzooError(
                        f"The export is wrong in {name}: its {output} are off by {gap:.3g}, "
                        f"where {_TOLERANCES[output]} is allowed"
                    )


def check_precisions(
    graph: onnx.ModelProto, config: ModelConfig, pictures: CountedPictures
) -> dict[str, Any]:
    """For each precision: the total count, the MAE, and whether both stay within 1% of float32's.

    The rounding is simulated, so that the answer does not depend on this machine's processor.
    """
    pictures = pictures[:: -(-len(pictures) // _MOST_PICTURES)]
    true = np.array([np.nan if count is None else count for _, count in pictures], float)
    totals = {}
    for precision in ("fp32", *_REDUCED):
        rounded = _with_rounding(graph, _REDUCED[precision]) if precision in _REDUCED else graph
        model = Model(config, OnnxRuntimeBackend(rounded.SerializeToString()))
        try:
            counts = np.array([model.predict(picture).count for picture, _ in pictures])
        except CrowdzooError:
            if precision == "fp32":
                raise
            continue  # it overflowed
        totals[precision] = np.array([counts.sum(), np.nansum(np.abs(counts - true))])
    allowed = np.maximum(_ALLOWED_DRIFT * totals["fp32"], _ROUNDING_HEADS)
    labelled = np.isfinite(true).sum()
    return {
        precision: {
            "images": len(pictures),
            "total_count": int(total[0]),
            "mae": round(float(total[1] / labelled), 3) if labelled else None,
            "holds": bool((np.abs(total - totals["fp32"]) <= allowed).all()),
        }
        for precision, total in totals.items()
    }


def _with_rounding(model: onnx.ModelProto, number_type: int) -> onnx.ModelProto:
    """A copy in which each convolution's input and weights pass through a narrower type."""
    nodes = []
    for number, original in enumerate(model.graph.node):
        node = onnx.NodeProto()
        node.CopyFrom(original)
        for place in range(2 if node.op_type == "Conv" else 0):
            narrow, wide = f"narrow.{number}.{place}", f"wide.{number}.{place}"
            nodes.append(helper.make_node("Cast", [node.input[place]], [narrow], to=number_type))
            nodes.append(helper.make_node("Cast", [narrow], [wide], to=onnx.TensorProto.FLOAT))
            node.input[place] = wide
        nodes.append(node)
    rounded = onnx.ModelProto()
    rounded.CopyFrom(model)
    del rounded.graph.node[:]
    rounded.graph.node.extend(nodes)
    return rounded
