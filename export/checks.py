"""Does an export give its network's answers, and in which precisions?"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from scipy.spatial import KDTree

from crowdzoo.backends import Outputs, open_backend
from crowdzoo.backends.onnxruntime import OnnxRuntimeBackend, open_session
from crowdzoo.backends.runtimes import installed_onnx_backends
from crowdzoo.backends.torch import TorchBackend
from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.picture import Picture
from crowdzoo.models.config import ModelConfig
from crowdzoo.models.stored import StoredModel
from crowdzoo.nets import CountingNetwork
from crowdzoo.predictor.model import Model
from crowdzoo.predictor.resolution import first_scale
from crowdzoo.results.result import Result
from crowdzoo.scenes import draw_scene

CountedPictures = Sequence[tuple[Picture, int | None]]
"""Pictures, each with its true count where that is known."""

_REDUCED = {"bf16": onnx.TensorProto.BFLOAT16, "fp16": onnx.TensorProto.FLOAT16}
# There is room in these for weights stored in float16.
_TOLERANCES = {"scores": 0.05, "points": 0.5, "sizes": 0.03}
_OTHER_TOLERANCE = 0.02
# One cell's: where two cells all but tie for a head, the least rounding moves the loser far.
_FLIPPED_SCORES = 4
_SCORE_RATIO = 0.05  # for nine scores in ten: most are near 0, where any error passes for a small one
_SUM_TOLERANCE = 0.005
_ALLOWED_DRIFT = {"bf16": 0.01, "fp16": 0.01, "int8": 0.03}
_NEAR_PIXELS = 8
_LEAST_NEAR_SHARE = 0.85
_ROUNDING_HEADS = 2  # over a few small crowds, a count rounded the other way is no evidence of drift
_MOST_PICTURES = 100


def check_parity(network: CountingNetwork, file: Path, config: ModelConfig) -> None:
    """Compare every output of every installed runtime with the network's, at two sizes."""
    source, stored = TorchBackend(network), StoredModel.from_onnx(file, config)
    scenes = [np.asarray(draw_scene(40, *size)[0])[None] for size in ((320, 240), (197, 301))]
    expected = [source.run(scene) for scene in scenes]
    for name in installed_onnx_backends():
        backend = open_backend(stored, name, "cpu", "fp32")
        for scene, wanted in zip(scenes, expected, strict=True):
            outputs = backend.run(scene)
            if outputs.keys() != wanted.keys():
                raise CrowdzooError(f"The export gives {', '.join(outputs)}, not {', '.join(wanted)}")
            for what, gap, allowed in _gaps(outputs, wanted):
                if not gap <= allowed:
                    raise CrowdzooError(
                        f"The export is wrong in {name}: its {what} are off by {gap:.3g}, "
                        f"where {allowed:.3g} is allowed"
                    )


def check_precisions(
    graph: onnx.ModelProto, config: ModelConfig, pictures: CountedPictures
) -> dict[str, Any]:
    """For each precision: the total count, the MAE, and whether both stay within 1% of float32's.

    The rounding is simulated, so that the answer does not depend on this machine's processor.
    """
    counts = {}
    for precision in ("fp32", *_REDUCED):
        rounded = _with_rounding(graph, _REDUCED[precision]) if precision in _REDUCED else graph
        model = Model(config, OnnxRuntimeBackend(open_session(rounded.SerializeToString())))
        try:
            counts[precision] = [_first_look(model, picture).count for picture, _ in _some(pictures)]
        except CrowdzooError:
            if precision == "fp32":
                raise  # in the others, it overflowed
    return {name: _compare(own, counts["fp32"], _some(pictures), name) for name, own in counts.items()}


def check_drift(exact: Model, reduced: StoredModel, pictures: CountedPictures) -> dict[str, Any]:
    """Run a file in fp16 or int8 against its source, on the pictures or else on drawn scenes."""
    drawn = ((Picture(draw_scene(people, 512, 384, seed=people)[0]), None) for people in (20, 60, 120, 200))
    pictures, precision = _some(pictures) or list(drawn), reduced.config.export.precision
    model = Model(reduced.config, open_backend(reduced, "auto", "cpu", precision))
    counts, exact_counts, near = [], [], 0
    for picture, _ in pictures:
        expected, result = _first_look(exact, picture), _first_look(model, picture)
        counts.append(result.count)
        exact_counts.append(expected.count)
        near += int((KDTree(expected.points).query(result.points)[0] * expected.scale <= _NEAR_PIXELS).sum())
    figures = _compare(counts, exact_counts, pictures, precision)
    if not figures["holds"]:
        raise CrowdzooError(
            f"{precision} drifts by more than {_ALLOWED_DRIFT[precision]:.0%}: {describe_drift(figures)}"
        )
    if near < _LEAST_NEAR_SHARE * sum(counts) - _ROUNDING_HEADS:
        raise CrowdzooError(
            f"{precision} moves the points: only {near} of {sum(counts)} lie near one of fp32's."
        )
    return figures


def describe_drift(figures: dict[str, Any]) -> str:
    text = "on {images} images, it counts {total_count} people against fp32's {fp32_count}"
    return (text + ("." if figures["mae"] is None else ", with MAE {mae} against {fp32_mae}.")).format(
        **figures
    )


def _gaps(outputs: Outputs, wanted: Outputs) -> Iterator[tuple[str, float, float]]:
    """What is compared, how far off it is, and how far it may be."""
    # A count may round the other way, and a score may sit on the threshold.
    tolerances = _TOLERANCES | {"count": 1 + 2 * _SUM_TOLERANCE * float(wanted["count"].max())}
    for name, values in wanted.items():
        fits, unit = outputs[name].shape == values.shape, values if name == "sizes" else 1
        gaps = np.abs((outputs[name] - values) / unit).ravel() if fits else np.array([np.inf])
        excused = _FLIPPED_SCORES if fits and name == "scores" else 0
        yield name, np.sort(gaps)[-1 - excused], tolerances.get(name, _OTHER_TOLERANCE)
    if "scores" in wanted:
        ratios = np.log((outputs["scores"] + 1e-6) / (wanted["scores"] + 1e-6))
        yield "logarithms of scores", float(np.quantile(np.abs(ratios), 0.9)), _SCORE_RATIO
    if "density" in wanted:
        total = float(wanted["density"].sum())
        yield "density's sums", abs(float(outputs["density"].sum()) - total), 0.02 + _SUM_TOLERANCE * total


def _first_look(model: Model, picture: Picture) -> Result:
    """So that every precision sees the same pixels."""
    return model.predict(picture, scale=first_scale(picture, model.config.resolution, model.config.decoding))


def _some(pictures: CountedPictures) -> CountedPictures:
    return pictures[:: -(-len(pictures) // _MOST_PICTURES) or 1]


def _compare(
    counts: list[int], exact: list[int], pictures: CountedPictures, precision: str
) -> dict[str, Any]:
    true = np.array([np.nan if count is None else count for _, count in pictures], float)
    labelled, share = np.isfinite(true).sum(), _ALLOWED_DRIFT.get(precision, 0)
    error, exact_error = (np.nansum(np.abs(own - true)) for own in (counts, exact))
    # int8 is asked for and calibrated, so only a worse MAE counts against it.
    moved = error - exact_error if precision == "int8" else abs(error - exact_error)
    return {
        "images": len(pictures),
        "total_count": sum(counts),
        "mae": round(float(error / labelled), 3) if labelled else None,
        "fp32_count": sum(exact),
        "fp32_mae": round(float(exact_error / labelled), 3) if labelled else None,
        "holds": bool(
            abs(sum(counts) - sum(exact)) <= max(share * sum(exact), _ROUNDING_HEADS)
            and moved <= max(share * exact_error, _ROUNDING_HEADS)
        ),
    }


def _with_rounding(model: onnx.ModelProto, number_type: int) -> onnx.ModelProto:
    """A copy in which each convolution's and matrix product's inputs pass through a narrower type."""
    nodes = []
    for number, original in enumerate(model.graph.node):
        node = onnx.NodeProto()
        node.CopyFrom(original)
        for place in range(2 if node.op_type in ("Conv", "MatMul") else 0):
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
