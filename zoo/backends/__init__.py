"""Runtimes that map a batch of images to the exported graph's outputs, and the choice among them."""

import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from crowdzoo.config import METADATA_KEY, Precision
from crowdzoo.errors import CrowdzooError, is_installed, require
from crowdzoo.stored import StoredModel

Outputs = dict[str, NDArray[np.float32]]

ONNX_BACKENDS = ("openvino", "onnxruntime")  # fastest first
BACKENDS = (*ONNX_BACKENDS, "torch")
PRECISIONS = get_args(Precision)

HEAD_TENSOR = "head"
"""In an exported graph, the last tensor that may be computed in reduced precision."""


class Backend(Protocol):
    name: str
    device: str
    precision: str

    def run(self, images: NDArray[np.uint8]) -> Outputs:
        """`images` is RGB, (batch, height, width, 3). Safe to call from several threads."""
        ...


def open_backend(model: StoredModel, backend: str, device: str, precision: str) -> Backend:
    """Whatever is not `auto` is used or refused, never swapped."""
    _check_choice("backend", backend, BACKENDS)
    _check_choice("precision", precision, PRECISIONS)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise CrowdzooError(f"Unknown device {device!r}. Choose auto, cpu, cuda or cuda:N")
    if backend == "auto":
        backend = _fastest(model, device)
    if backend in ONNX_BACKENDS and device.startswith("cuda"):
        raise CrowdzooError(
            f"The {backend} backend runs on the CPU only. For {device}, use the torch backend."
        )
    return _module(backend).open_model(model, device, precision)


def installed_onnx_backends() -> list[str]:
    return [name for name in ONNX_BACKENDS if is_installed(name)]


def read_onnx_config(file: Path) -> str:
    metadata: dict[str, Any] = _module((installed_onnx_backends() or ["onnxruntime"])[0]).read_metadata(file)
    if METADATA_KEY not in metadata:
        raise CrowdzooError(f"{file} was not exported by crowdzoo: it carries no config")
    return str(metadata[METADATA_KEY])


def _fastest(model: StoredModel, device: str) -> str:
    runtimes = installed_onnx_backends()
    if device.startswith("cuda") or model.onnx is None or not runtimes:
        return "torch"
    return runtimes[0]


def _module(backend: str) -> ModuleType:
    if backend == "openvino" and not is_installed(backend):
        raise CrowdzooError("This needs OpenVINO. Run: pip install openvino")
    require("export", *(("torch", "timm", "safetensors") if backend == "torch" else (backend,)))
    return importlib.import_module(f"{__name__}.{backend}")


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in ("auto", *choices):
        raise CrowdzooError(f"Unknown {what} {value!r}. Choose auto, {', '.join(choices)}")
