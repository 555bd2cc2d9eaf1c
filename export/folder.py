"""Write model folders, and keep their config, ONNX file and card in step."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import save

from crowdzoo._util.files import write_atomically, write_pending
from crowdzoo.backends.base import standing_alone
from crowdzoo.errors import CrowdzooError, is_installed, require
from crowdzoo.export.card import write_card
from crowdzoo.inputs.picture import Picture
from crowdzoo.models.config import ExportForm, ModelConfig
from crowdzoo.models.stored import (
    CARD_FILE,
    CONFIG_FILE,
    INT8_FILE,
    MODEL_FILES,
    ONNX_FILE,
    WEIGHTS_FILE,
    StoredModel,
)
from crowdzoo.nets import CountingNetwork, load_network
from crowdzoo.nets.storage import Storage, packed

_EXPORT_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def can_export() -> bool:
    return all(map(is_installed, _EXPORT_PACKAGES))


def require_no_model(folder: Path) -> None:
    if taken := [name for name in MODEL_FILES if (folder / name).exists()]:
        raise CrowdzooError(f"{folder} already has a {taken[0]}. Choose another --out.")


def write_folder(
    folder: Path, network: CountingNetwork, config: ModelConfig, *, storage: Storage = "fp32"
) -> StoredModel:
    """Config, weights and card: a valid model, which `complete_folder` makes fast."""
    folder.mkdir(parents=True, exist_ok=True)
    for graph in (ONNX_FILE, INT8_FILE):  # those of earlier weights
        (folder / graph).unlink(missing_ok=True)
    write_atomically(folder / WEIGHTS_FILE, save(packed(network.state_dict(), storage)))
    return _write_config(folder, config)


def complete_folder(model: StoredModel, pictures: Sequence[tuple[Picture, int | None]]) -> StoredModel:
    """Add the ONNX file. With pictures, also find the precisions in which its counts hold."""
    folder = model.require_folder()
    return _write_config(folder, write_checked_onnx(model, folder / ONNX_FILE, pictures))


def add_int8(model: StoredModel, checked: StoredModel) -> Path:
    """Move an int8 export into its model's folder, and let `auto` use it."""
    folder, config = model.require_folder(), model.config
    file = checked.require_onnx("int8").replace(folder / INT8_FILE)
    drift = config.precision_check | {"int8": checked.config.precision_check["int8"]}
    allowed = tuple(dict.fromkeys((*config.precisions, "int8")))
    _write_config(
        folder,
        replace(
            config, precisions=allowed, precision_check=drift, int8_with_bf16=checked.config.int8_with_bf16
        ),
    )
    return file


def write_checked_onnx(
    model: StoredModel, file: Path, pictures: Sequence[tuple[Picture, int | None]]
) -> ModelConfig:
    """The file appears only once it has passed its checks. Returns the config that it carries."""
    require("export", *_EXPORT_PACKAGES)
    from crowdzoo.export.checks import check_parity, check_precisions
    from crowdzoo.export.graph import to_onnx, with_config

    network, config = load_network(model), _for_graph(model.config)
    graph = _current_graph(model, network)
    traced = graph is None
    if graph is None:
        float32_bytes = 4 * sum(weight.numel() for weight in network.parameters())
        graph = to_onnx(network, half=model.require_weights().stat().st_size < float32_bytes)
    if pictures:
        drift = check_precisions(graph, config, pictures)
        holding: Any = tuple(name for name, figures in drift.items() if figures["holds"])
        config = replace(config, precisions=holding, precision_check=drift)
    pending = write_pending(file, with_config(graph, config))
    try:
        if traced:
            check_parity(network, pending, config)
        pending.replace(file)
    finally:
        pending.unlink(missing_ok=True)
    return config


def record_results(model: StoredModel, results: dict[str, Any]) -> StoredModel:
    """Add measured figures, by the name of their data, to a folder's config, card and ONNX files."""
    folder, config = model.require_folder(), replace(model.config, results=model.config.results | results)
    graphs = {model.onnx: _for_graph(config), model.locate(INT8_FILE): _for_int8_graph(config)}
    for file, own in graphs.items():
        if file:
            require("export", "onnx")
            import onnx

            from crowdzoo.export.graph import with_config

            write_atomically(file, with_config(onnx.load(file, load_external_data=False), own))
    return _write_config(folder, config)


def share_tensors(model: StoredModel) -> None:
    """Halves the size of a folder whose weights are stored in 8 bits."""
    from crowdzoo.backends.half import read_graph
    from crowdzoo.export.graph import store_in_half
    from crowdzoo.export.sharing import share_weights

    graph = read_graph(model.require_onnx())
    share_weights(graph.graph, model.require_weights())
    store_in_half(graph.graph)
    write_atomically(model.require_onnx(), graph.SerializeToString())


def _current_graph(model: StoredModel, network: CountingNetwork) -> Any:
    """The model's own graph, if it gives these weights' answers. Tracing a large network takes minutes."""
    import onnx

    from crowdzoo.export.checks import check_parity

    if model.onnx:
        with suppress(CrowdzooError):
            check_parity(network, model.onnx, model.config)
            return onnx.load_from_string(standing_alone(model.onnx))
    return None


def _for_graph(config: ModelConfig) -> ModelConfig:
    """A float32 graph travels without the int8 file."""
    return replace(config, precisions=tuple(name for name in config.precisions if name != "int8"))


def _for_int8_graph(config: ModelConfig) -> ModelConfig:
    return replace(_for_graph(config), export=ExportForm("int8"))


def _write_config(folder: Path, config: ModelConfig) -> StoredModel:
    write_atomically(folder / CARD_FILE, write_card(config).encode(errors="backslashreplace"))
    write_atomically(folder / CONFIG_FILE, config.to_json().encode())
    return StoredModel.from_folder(folder)
