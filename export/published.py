"""Checkpoints in the authors' layout, turned into model folders."""

import argparse
import pickle
import re
import warnings
from pathlib import Path

import torch
from torch import Tensor

from crowdzoo.config import ModelConfig
from crowdzoo.errors import CrowdzooError
from crowdzoo.export.folder import complete_folder, require_no_model, write_folder
from crowdzoo.images import Picture
from crowdzoo.nets import CountingNetwork, build_network
from crowdzoo.stored import StoredModel

_VGG_STAGE_STARTS = {"1": 0, "2": 13, "3": 23, "4": 33}
_HEAD_LAYERS = {
    "fpn.P4_1": "fine",
    "fpn.P5_1": "coarse",
    "fpn.P4_2": "smooth",
    **{
        f"{tower}.{layer}": f"{tower}.{place}"
        for tower in ("regression", "classification")
        for layer, place in (("conv1", 0), ("conv2", 2), ("output", 4))
    },
}
_UNUSED = re.compile(r"(fpn\.(P5_2|P3_1|P3_2)|(regression|classification)\.conv[34])\.(weight|bias)")


def import_checkpoint(
    checkpoint: Path, folder: Path, pictures: list[tuple[Picture, int | None]] | None = None
) -> StoredModel:
    """With pictures, reduced precisions are checked on them before `auto` may use one."""
    require_no_model(folder)
    network = _p2pnet(_read_tensors(checkpoint), checkpoint)
    config = ModelConfig(
        folder.resolve().name,
        network.architecture(),
        description="P2PNet with VGG-16-BN, imported from a checkpoint in its authors' layout.",
        terms="The checkpoint's own terms apply. P2PNet's authors allow theirs for academic research only.",
        training={"imported_from": checkpoint.name},
    )
    return complete_folder(write_folder(folder, network, config), pictures or [])


def _read_tensors(checkpoint: Path) -> dict[str, Tensor]:
    try:
        # Training scripts often save their options too. A Namespace is inert.
        with torch.serialization.safe_globals([argparse.Namespace]), warnings.catch_warnings(action="ignore"):
            content = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise CrowdzooError(
            f"{checkpoint} is not a checkpoint of plain tensors. Loading it could run code, so it is refused."
        ) from error
    except (RuntimeError, EOFError, LookupError, ValueError) as error:
        raise CrowdzooError(f"{checkpoint} is truncated, or is not a PyTorch checkpoint") from error
    if isinstance(content, dict):
        content = content.get("model", content.get("state_dict", content))
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise CrowdzooError(f"{checkpoint} holds no state dict")
    return {str(key).removeprefix("module."): value for key, value in content.items()}


def _p2pnet(tensors: dict[str, Tensor], checkpoint: Path) -> CountingNetwork:
    network = build_network({"family": "p2pnet"})
    wanted, state = network.state_dict(), {}
    for key, value in tensors.items():
        if _UNUSED.fullmatch(key):
            continue
        name = _our_name(key)
        if name not in wanted:
            raise CrowdzooError(f"{checkpoint} is not in P2PNet's layout, which has no {key}")
        if value.shape != wanted[name].shape:
            raise CrowdzooError(f"{checkpoint}: {key} is {list(value.shape)}, not {list(wanted[name].shape)}")
        if not value.isfinite().all():
            raise CrowdzooError(f"{checkpoint}: {key} holds values that are not numbers")
        state[name] = value
    if missing := [name for name in wanted if name not in state and not name.endswith("num_batches_tracked")]:
        raise CrowdzooError(f"{checkpoint} lacks {len(missing)} of P2PNet's tensors, such as {missing[0]}")
    network.load_state_dict(wanted | state)
    return network


def _our_name(key: str) -> str | None:
    layer, _, tensor = key.rpartition(".")
    if stage := re.fullmatch(r"backbone\.body([1-4])\.(\d+)", layer):
        return f"backbone.features_{_VGG_STAGE_STARTS[stage[1]] + int(stage[2])}.{tensor}"
    return f"head.{_HEAD_LAYERS[layer]}.{tensor}" if layer in _HEAD_LAYERS else None
