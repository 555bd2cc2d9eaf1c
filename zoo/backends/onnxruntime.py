"""ONNX Runtime on the CPU: the default where OpenVINO is not installed."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crowdzoo.backends import Outputs
from crowdzoo.backends.quiet import import_onnxruntime
from crowdzoo.errors import CrowdzooError
from crowdzoo.stored import StoredModel

ort = import_onnxruntime()


class OnnxRuntimeBackend:
    name = "onnxruntime"
    device = "cpu"
    precision = "fp32"

    def __init__(self, graph: Path | bytes) -> None:
        self._session = _session(graph)
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, images: NDArray[np.uint8]) -> Outputs:
        outputs = self._session.run(None, {"image": np.ascontiguousarray(images)})
        return dict(zip(self._names, outputs, strict=True))


def open_model(model: StoredModel, device: str, precision: str) -> OnnxRuntimeBackend:
    if precision not in ("auto", "fp32"):
        raise CrowdzooError(f"The onnxruntime backend runs in fp32 only, not {precision}")
    return OnnxRuntimeBackend(model.require_onnx())


def read_metadata(file: Path) -> dict[str, str]:
    return _session(file).get_modelmeta().custom_metadata_map


def _session(graph: Path | bytes) -> Any:
    options = ort.SessionOptions()
    options.enable_mem_pattern = False  # it would keep a plan for every image size
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to the decoder
    content = graph.read_bytes() if isinstance(graph, Path) else graph
    try:
        return ort.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its error classes share no other base
        name = graph if isinstance(graph, Path) else "The graph"
        raise CrowdzooError(f"{name} is damaged, or is not an ONNX model ({error})") from error
