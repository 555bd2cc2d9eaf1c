"""Runtimes that map a batch of images to the exported graph's outputs, and the choice among them."""

import logging
import re
from typing import get_args

from crowdzoo.backends import gpu
from crowdzoo.backends.base import HEAD_TENSOR, Backend, Images, Outputs
from crowdzoo.backends.runtimes import ONNX_BACKENDS, open_in, open_on_cpu
from crowdzoo.errors import CrowdzooError, is_installed
from crowdzoo.models.config import Precision
from crowdzoo.models.stored import StoredModel

__all__ = ["HEAD_TENSOR", "Backend", "Images", "Outputs", "open_backend"]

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
    if device == "auto" and gpu_is_wanted(backend) and gpu.is_present():
        try:
            return _on_gpu(model, backend, device, precision)
        except CrowdzooError as error:
            logging.getLogger(__name__).warning("%s\nCounting on the CPU instead.", error)
    return open_on_cpu(model, backend, precision)


def gpu_is_wanted(backend: str) -> bool:
    """Waking a GPU takes seconds, so `auto` leaves it alone unless the `gpu` extra or torch was chosen."""
    return backend == "torch" or (backend != "openvino" and is_installed("tensorrt"))


def _on_gpu(model: StoredModel, backend: str, device: str, precision: str) -> Backend:
    from crowdzoo.backends.probe import check_first_use

    if backend == "openvino":
        raise CrowdzooError(f"The openvino backend runs on the CPU only, not on {device}")
    card, causes = gpu.find(device), []
    for name in GPU_BACKENDS if backend == "auto" else [backend]:
        try:
            if name != "torch":  # which brings the CUDA of its own build
                card.require_driver()
            opened = open_in(model, name, card.device, precision)
            check_first_use(model, opened, card)
        except Exception as error:  # the runtimes' errors share no base
            causes.append(f"{name}: {error}")
        else:
            return opened
    raise CrowdzooError("\n".join([f"Cannot use {card.device}.", *causes]))


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in ("auto", *choices):
        raise CrowdzooError(f"Unknown {what} {value!r}. Choose auto, {', '.join(choices)}")
