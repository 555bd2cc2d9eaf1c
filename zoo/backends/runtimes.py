"""Open a model in a named runtime, or in the fastest one for the CPU."""

import importlib
from pathlib import Path
from types import ModuleType

from crowdzoo.backends.base import Backend, FixedShape
from crowdzoo.errors import CrowdzooError, is_installed, require
from crowdzoo.models.config import METADATA_KEY, ModelConfig
from crowdzoo.models.stored import StoredModel

ONNX_BACKENDS = ("openvino", "onnxruntime")  # on the CPU, fastest first


def open_in(model: StoredModel, backend: str, device: str, precision: str) -> Backend:
    opened = _module(backend).open_model(model, device, precision)
    return FixedShape(opened, model.config.export.batch) if model.config.export.batch else opened


def open_on_cpu(model: StoredModel, backend: str, precision: str) -> Backend:
    if backend == "auto":
        runtimes = installed_onnx_backends()
        backend = runtimes[0] if runtimes and _has_graph(model, precision) else "torch"
    return open_in(model, backend, "cpu", precision)


def installed_onnx_backends() -> list[str]:
    return [name for name in ONNX_BACKENDS if is_installed(name)]


def read_onnx_config(file: Path) -> ModelConfig:
    metadata = _module((installed_onnx_backends() or ["onnxruntime"])[0]).read_metadata(file)
    if METADATA_KEY not in metadata:
        raise CrowdzooError(f"{file} was not exported by crowdzoo: it carries no config")
    return ModelConfig.from_json(str(metadata[METADATA_KEY]), str(file))


def _has_graph(model: StoredModel, precision: str) -> bool:
    """Looking for a file downloads it, so the float graph is left alone where int8 may be run."""
    return precision == "int8" or (precision == "auto" and model.allows("int8")) or model.onnx is not None


def _module(backend: str) -> ModuleType:
    if backend == "openvino" and not is_installed(backend):
        raise CrowdzooError("This needs OpenVINO. Run: pip install openvino")
    require(
        "export", *{"torch": ("torch", "timm", "safetensors"), "onnxruntime": (backend,)}.get(backend, ())
    )
    return importlib.import_module(f"{__package__}.{backend}")
