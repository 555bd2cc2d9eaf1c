"""PyTorch: runs a model that has no ONNX file yet, and validates during training."""

import copy

import numpy as np
import torch

from crowdzoo.backends import gpu
from crowdzoo.backends.base import Backend, Images, Outputs, choose_precision
from crowdzoo.backends.torch_cuda import CudaLane
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.stored import StoredModel
from crowdzoo.nets import CountingNetwork, load_network
from crowdzoo.nets.folding import fold_batch_norms

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, network: CountingNetwork, device: str = "cpu", precision: str = "fp32") -> None:
        self.device, self.precision = device, precision
        self._network = copy.deepcopy(network).eval()
        fold_batch_norms(self._network)
        for layer in self._network.to(device).channels_last().modules():
            if isinstance(
                layer, torch.nn.Conv2d | torch.nn.Linear
            ):  # or autocast converts them in every call
                layer.to(DTYPES[precision])

    @torch.inference_mode()
    def run(self, images: Images) -> Outputs:
        outputs = self._infer(torch.from_numpy(np.array(images, order="C")).to(self.device))
        return {name: values.cpu().numpy() for name, values in outputs.items()}

    def _infer(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        with autocast(images.device, self.precision):
            head = self._network(images)
        return self._network.decode(head.float(), *images.shape[1:3])


class CudaBackend(TorchBackend):
    def __init__(self, network: CountingNetwork, device: str, precision: str) -> None:
        super().__init__(network, device, precision)
        self.batch, self.lanes = gpu.batch_and_lanes(sum(weight.nbytes for weight in network.parameters()))
        self._lanes = gpu.Lanes(lambda: CudaLane(self._infer, torch.device(device)))

    def run(self, images: Images) -> Outputs:
        return self._in_a_lane(images, shortlist=False)

    def shortlist(self, images: Images) -> Outputs:
        return self._in_a_lane(images, shortlist=True)

    @torch.inference_mode()
    def _in_a_lane(self, images: Images, *, shortlist: bool) -> Outputs:
        try:
            with self._lanes.borrow() as lane:
                return lane.run(images, shortlist=shortlist)
        except RuntimeError as error:
            raise CrowdzooError(f"PyTorch failed on {self.device}: {str(error).splitlines()[0]}") from error


def open_model(model: StoredModel, device: str, precision: str) -> TorchBackend:
    chosen = find_device(device)
    fastest = "fp16" if chosen.type == "cuda" else fastest_precision(chosen)
    precision = choose_precision(model, precision, list(dict.fromkeys([fastest, *DTYPES])), "PyTorch")
    if chosen.type == "cuda" and precision == "fp32":
        torch.backends.cudnn.allow_tf32 = False  # PyTorch has this setting for the whole process only
    return (CudaBackend if chosen.type == "cuda" else TorchBackend)(
        load_network(model), str(chosen), precision
    )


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
