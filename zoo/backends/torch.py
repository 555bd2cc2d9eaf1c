"""PyTorch: runs a model that has no ONNX file yet, and validates during training."""

import copy

import numpy as np
import torch
from numpy.typing import NDArray

from crowdzoo.backends import Outputs
from crowdzoo.errors import CrowdzooError
from crowdzoo.nets import CountingNetwork, load_network
from crowdzoo.stored import StoredModel

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class TorchBackend:
    name = "torch"

    def __init__(self, network: CountingNetwork, device: str = "cpu", precision: str = "fp32") -> None:
        self.device = device
        self.precision = precision
        self._network = copy.deepcopy(network).eval().to(device).channels_last()

    @torch.inference_mode()
    def run(self, images: NDArray[np.uint8]) -> Outputs:
        batch = torch.from_numpy(np.array(images, order="C")).to(self.device)
        with autocast(batch.device, self.precision):
            head = self._network(batch)
        outputs = self._network.decode(head.float(), *images.shape[1:3])
        return {name: value.cpu().numpy() for name, value in outputs.items()}


def open_model(model: StoredModel, device: str, precision: str) -> TorchBackend:
    chosen = find_device(device)
    if precision == "auto":
        precision = fastest_precision(chosen)
        precision = precision if precision in model.config.precisions else "fp32"
    if precision not in DTYPES:
        raise CrowdzooError(f"The torch backend does not run in {precision}")
    return TorchBackend(load_network(model), str(chosen), precision)


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise CrowdzooError(f"Unknown device {name!r}. Choose auto, cpu, cuda or cuda:N") from None
    if device.type not in ("cpu", "cuda"):
        raise CrowdzooError(f"Cannot use {name}. Choose auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        cause = (
            f"PyTorch sees {torch.cuda.device_count()} GPUs" if torch.version.cuda else "PyTorch has no CUDA"
        )
        raise CrowdzooError(f"Cannot use {name}: {cause}")
    return device


def fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Emulated bfloat16 is many times slower than float32.
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    reduced = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if reduced else None, enabled=reduced)
