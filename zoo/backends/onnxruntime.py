"""ONNX Runtime, on CUDA or on the CPU, where it is the default if OpenVINO is not installed."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from crowdzoo.backends import gpu
from crowdzoo.backends.base import Backend, Images, Outputs, choose_precision, graph_source
from crowdzoo.backends.quiet import import_onnxruntime
from crowdzoo.errors import CrowdzooError, require
from crowdzoo.models.stored import StoredModel

ort = import_onnxruntime()

_CUDA = "CUDAExecutionProvider"


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"

    def __init__(self, session: Any, precision: str = "fp32") -> None:
        self.precision = precision
        self._session = session
        self._names = [output.name for output in session.get_outputs()]

    def run(self, images: Images) -> Outputs:
        outputs = self._session.run(None, {"image": np.ascontiguousarray(images)})
        return dict(zip(self._names, outputs, strict=True))


class CudaBackend(OnnxRuntimeBackend):
    def __init__(self, file: Path, device: str, precision: str) -> None:
        require("gpu", "onnx", "cuda")
        from crowdzoo.backends.cuda_memory import Memory
        from crowdzoo.backends.half import graph_for_gpu

        if _CUDA not in ort.get_available_providers():
            raise CrowdzooError("This build of ONNX Runtime has no CUDA. Replace it with onnxruntime-gpu")
        with redirect_stdout(sys.stderr):  # standard output may be JSON
            ort.preload_dlls()
        # An exhaustive search would be repeated for every image size.
        options = {"device_id": int(device.partition(":")[2]), "cudnn_conv_algo_search": "HEURISTIC"}
        options["use_tf32"] = 0
        session = open_session(content := graph_for_gpu(file, precision), [(_CUDA, options)])
        if _CUDA not in session.get_providers():  # it falls back to the CPU without an error
            raise CrowdzooError(
                "ONNX Runtime could not load its CUDA and cuDNN libraries. "
                'In the crowdzoo checkout, run: pip install ".[gpu]"'
            )
        session.disable_fallback()
        super().__init__(session, precision)
        self.device = device
        self.batch, self.lanes = gpu.batch_and_lanes(len(content))
        self._staging = gpu.Lanes(lambda: Memory(pinned=True))

    def run(self, images: Images) -> Outputs:
        with self._staging.borrow() as pinned:
            try:
                return super().run(pinned.stage(images))
            except Exception as error:  # its error classes share no other base
                raise CrowdzooError(f"ONNX Runtime failed on {self.device}: {error}") from error


def open_model(model: StoredModel, device: str, precision: str) -> OnnxRuntimeBackend:
    if device == "cpu":
        precision = choose_precision(model, precision, ("fp32", "int8"), "On the CPU, ONNX Runtime")
        return OnnxRuntimeBackend(open_session(model.require_onnx(precision)), precision)
    precision = choose_precision(model, precision, ("fp16", "fp32"), "On a GPU, ONNX Runtime")
    return CudaBackend(model.require_onnx(precision), device, precision)


def read_metadata(file: Path) -> dict[str, str]:
    return open_session(file).get_modelmeta().custom_metadata_map


def open_session(graph: Path | bytes, providers: list[Any] | None = None) -> Any:
    options = ort.SessionOptions()
    options.enable_mem_pattern = False  # it would keep a plan for every image size
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to the decoder
    options.add_session_config_entry("session.x64quantprecision", "1")  # without VNNI, int8 sums can saturate
    content = graph_source(graph) if isinstance(graph, Path) else graph
    try:
        return ort.InferenceSession(content, options, providers=providers or ["CPUExecutionProvider"])
    except Exception as error:  # its error classes share no other base
        name = graph if isinstance(graph, Path) else "The graph"
        raise CrowdzooError(f"{name} is damaged, or is not an ONNX model ({error})") from error
