"""Write model folders, and keep their config, ONNX file and card in step."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import save

from crowdzoo.config import ModelConfig
from crowdzoo.errors import CrowdzooError, is_installed, require
from crowdzoo.export.card import write_card
from crowdzoo.files import create_new, write_atomically, write_pending
from crowdzoo.images import Picture
from crowdzoo.nets import CountingNetwork, load_network
from crowdzoo.stored import CARD_FILE, CONFIG_FILE, ONNX_FILE, WEIGHTS_FILE, StoredModel

MODEL_FILES = (CONFIG_FILE, WEIGHTS_FILE, ONNX_FILE, CARD_FILE)
_EXPORT_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def can_export() -> bool:
    return all(map(is_installed, _EXPORT_PACKAGES))


def require_no_model(folder: Path) -> None:
    if taken := [name for name in MODEL_FILES if (folder / name).exists()]:
        raise CrowdzooError(f"{folder} already has a {taken[0]}. Choose another --out.")


def write_folder(
    folder: Path, network: CountingNetwork, config: ModelConfig, *, half: bool = False
) -> StoredModel:
    """Config, weights and card: a valid model, which `complete_folder` makes fast."""
    folder.mkdir(parents=True, exist_ok=True)
    # Vectors stay float32: a small batch variance would round to zero.
    tensors = {
        name: (value.half() if half and value.ndim > 1 else value).contiguous()
        for name, value in network.state_dict().items()
    }
    (folder / ONNX_FILE).unlink(missing_ok=True)  # that of earlier weights
    write_atomically(folder / WEIGHTS_FILE, save(tensors))
    return _write_config(folder, config)


def complete_folder(model: StoredModel, pictures: list[tuple[Picture, int | None]]) -> StoredModel:
    """Add the ONNX file. With pictures, also find the precisions in which its counts hold."""
    config = _export_onnx(model, model.path / ONNX_FILE, pictures)
    return _write_config(model.path, config)


def export_model(model: StoredModel, out: Path | None, pictures: list[tuple[Picture, int | None]]) -> Path:
    """Write NAME.onnx in `out`. With no `out`, a folder that has no ONNX file gets it instead."""
    if out is None and model.onnx is None:
        return complete_folder(model, pictures).require_onnx()
    model.require_weights()
    (folder := out or Path()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
        _export_onnx(model, checked := Path(scratch, ONNX_FILE), pictures)
        return checked.replace(create_new(folder, Path(model.config.name).name or "model", ".onnx"))


def _export_onnx(model: StoredModel, file: Path, pictures: list[tuple[Picture, int | None]]) -> ModelConfig:
    """The file appears only once it has passed its checks. Returns the config that it carries."""
    require("export", *_EXPORT_PACKAGES)
    from crowdzoo.export.checks import check_parity, check_precisions
    from crowdzoo.export.graph import to_onnx, with_config

    network, config = load_network(model), model.config
    float32_bytes = 4 * sum(weight.numel() for weight in network.parameters())
    graph = to_onnx(network, half=model.require_weights().stat().st_size < float32_bytes)
    if pictures:
        drift = check_precisions(graph, config, pictures)
        holding: Any = tuple(name for name, figures in drift.items() if figures["holds"])
        config = replace(config, precisions=holding, precision_check=drift)
    pending = write_pending(file, with_config(graph, config))
    try:
        check_parity(network, pending, config)
        pending.replace(file)
    finally:
        pending.unlink(missing_ok=True)
    return config


def record_results(model: StoredModel, results: dict[str, Any]) -> StoredModel:
    """Add measured figures, by the name of their data, to a folder's config, card and ONNX file."""
    config = replace(model.config, results=model.config.results | results)
    if model.onnx:
        require("export", "onnx")
        import onnx

        from crowdzoo.export.graph import with_config

        write_atomically(model.onnx, with_config(onnx.load(model.onnx, load_external_data=False), config))
    return _write_config(model.path, config)


def _write_config(folder: Path, config: ModelConfig) -> StoredModel:
    write_atomically(folder / CARD_FILE, write_card(config).encode(errors="backslashreplace"))
    write_atomically(folder / CONFIG_FILE, config.to_json().encode())
    return StoredModel.from_folder(folder)
