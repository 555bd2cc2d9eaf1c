"""Runtimes that map a batch of images to the exported graph's outputs, and the choice among them."""

import importlib
import logging
import re
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from crowdzoo.backends import gpu
from crowdzoo.backends.base import HEAD_TENSOR, Backend, FixedShape, Images, Outputs
from crowdzoo.config import METADATA_KEY, Precision
from crowdzoo.errors import CrowdzooError, is_installed, require
from crowdzoo.stored import StoredModel

__all__ = ["HEAD_TENSOR", "Backend", "Images", "Outputs", "open_backend"]

ONNX_BACKENDS = ("openvino", "onnxruntime")  # on the CPU, fastest first
GPU_BACKENDS = ("tensorrt", "onnxruntime", "torch")
BACKENDS = (*ONNX_BACKENDS, "tensorrt", "torch")
PRECISIONS = get_args(Precision)


def open_backend(model: StoredModel, backend: str, device: str, precision: str) -> Backend:
    """Whatever is not `auto` is used or refused, never swapped."""
    _check_choice("backend", backend, BACKENDS)
    _check_choice("precision", precision, PRECISIONS)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise CrowdzooError(f"Unknown device {device!r}. Choose auto, cpu, cuda or cuda:N")
    if model.engine and backend not in ("auto", "tensorrt"):
        raise CrowdzooError(f"{model.name} is a TensorRT engine, which the {backend} backend cannot run")
    if model.engine or backend == "tensorrt":
        if device == "cpu":
            raise CrowdzooError("TensorRT runs on an NVIDIA GPU only")
        return _on_gpu(model, "tensorrt", device, precision)
    if device.startswith("cuda"):
        return _on_gpu(model, backend, device, precision)
    if device == "auto" and _gpu_is_meant(backend):
        try:
            return _on_gpu(model, backend, device, precision)
        except CrowdzooError as error:
            logging.getLogger(__name__).warning("%s\nCounting on the CPU instead.", error)
    if backend == "auto":
        runtimes = installed_onnx_backends()
        backend = runtimes[0] if runtimes and _has_graph(model, precision) else "torch"
    return _open(model, backend, "cpu", precision)


def installed_onnx_backends() -> list[str]:
    return [name for name in ONNX_BACKENDS if is_installed(name)]


def read_onnx_config(file: Path) -> str:
    metadata: dict[str, Any] = _module((installed_onnx_backends() or ["onnxruntime"])[0]).read_metadata(file)
    if METADATA_KEY not in metadata:
        raise CrowdzooError(f"{file} was not exported by crowdzoo: it carries no config")
    return str(metadata[METADATA_KEY])


def _has_graph(model: StoredModel, precision: str) -> bool:
    """Looking for a file downloads it, so the float graph is left alone where int8 may be run."""
    return precision == "int8" or "int8" in model.config.precisions or model.onnx is not None


def _gpu_is_meant(backend: str) -> bool:
    """Waking a GPU takes seconds, so `auto` leaves it alone unless the `gpu` extra or torch was chosen."""
    wanted = backend == "torch" or (backend != "openvino" and is_installed("tensorrt"))
    return wanted and gpu.is_present()


def _on_gpu(model: StoredModel, backend: str, device: str, precision: str) -> Backend:
    from crowdzoo.backends.probe import check_first_use

    if backend == "openvino":
        raise CrowdzooError(f"The openvino backend runs on the CPU only, not on {device}")
    card, causes = gpu.find(device), []
    for name in GPU_BACKENDS if backend == "auto" else [backend]:
        try:
            if name != "torch":  # which brings the CUDA of its own build
                card.require_driver()
            opened = _open(model, name, card.device, precision)
            check_first_use(model, opened, card)
        except Exception as error:  # the runtimes' errors share no base
            causes.append(f"{name}: {error}")
        else:
            return opened
    raise CrowdzooError("\n".join([f"Cannot use {card.device}.", *causes]))


def _open(model: StoredModel, backend: str, device: str, precision: str) -> Backend:
    opened = _module(backend).open_model(model, device, precision)
    return FixedShape(opened, model.config.export.batch) if model.config.export.batch else opened


def _module(backend: str) -> ModuleType:
    if backend == "openvino" and not is_installed(backend):
        raise CrowdzooError("This needs OpenVINO. Run: pip install openvino")
    require(
        "export", *{"torch": ("torch", "timm", "safetensors"), "onnxruntime": (backend,)}.get(backend, ())
    )
    return importlib.import_module(f"{__name__}.{backend}")


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in ("auto", *choices):
        raise CrowdzooError(f"Unknown {what} {value!r}. Choose auto, {', '.join(choices)}")
