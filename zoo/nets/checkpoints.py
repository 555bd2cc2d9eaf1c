"""Read other projects' PyTorch checkpoints without running code from them."""

import argparse
import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from crowdzoo.errors import CrowdzooError

_VMAMBA_RELEASE = "https://github.com/MzeroMiko/VMamba/releases/download/%23v2cls"
_OLD_VMAMBA_NAMES = {r"\.ln_1\.": ".norm.", r"\.self_attention\.": ".op.", r"^classifier\.": ""}
# Training scripts save their options too. These stand-ins only hold data.
_INERT: list[Any] = [argparse.Namespace, (OrderedDict, "yacs.config.CfgNode"), set]


def read_tensors(checkpoint: Path) -> dict[str, Tensor]:
    try:
        with torch.serialization.safe_globals(_INERT), warnings.catch_warnings(action="ignore"):
            content = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise CrowdzooError(
            f"{checkpoint} is not a checkpoint of plain tensors. Loading it could run code, so it is refused."
        ) from error
    except (RuntimeError, EOFError, LookupError, ValueError) as error:
        raise CrowdzooError(f"{checkpoint} is truncated, or is not a PyTorch checkpoint") from error
    if isinstance(content, dict):
        keys = ("model", "state_dict", "model_state_dict")
        content = next((content[key] for key in keys if key in content), content)
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise CrowdzooError(f"{checkpoint} holds no state dict")
    return {str(key).removeprefix("module."): value for key, value in content.items()}


def fill(
    network: nn.Module,
    tensors: dict[str, Tensor],
    our_name: Callable[[str], str | None],
    checkpoint: Path,
    layout: str,
) -> None:
    """Every tensor must fit, and none may be missing. `our_name` gives None for one that goes unused."""
    wanted, state = network.state_dict(), {}
    for key, value in tensors.items():
        if (name := our_name(key)) is None:
            continue
        if name not in wanted:
            raise CrowdzooError(f"{checkpoint} is not in {layout}'s layout, which has no {key}")
        if value.shape != wanted[name].shape:
            raise CrowdzooError(f"{checkpoint}: {key} is {list(value.shape)}, not {list(wanted[name].shape)}")
        if not value.isfinite().all():
            raise CrowdzooError(f"{checkpoint}: {key} holds values that are not numbers")
        state[name] = value
    if missing := [name for name in wanted if name not in state and not name.endswith("num_batches_tracked")]:
        raise CrowdzooError(f"{checkpoint} lacks {len(missing)} of {layout}'s tensors, such as {missing[0]}")
    network.load_state_dict(wanted | state)


def vmamba_name(key: str) -> str | None:
    for old, new in _OLD_VMAMBA_NAMES.items():
        key = re.sub(old, new, key)
    return None if key.startswith("head.") else key


def load_vmamba_imagenet(backbone: nn.Module, name: str) -> None:
    """From PyTorch's download cache, where a copy can also be put by hand."""
    file, address = Path(torch.hub.get_dir(), "checkpoints", name), f"{_VMAMBA_RELEASE}/{name}"
    if not file.is_file():
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(address, str(file))
        except OSError as error:
            raise CrowdzooError(f"Could not download {address} ({error}). Put a copy at {file}") from error
    fill(backbone, read_tensors(file), vmamba_name, file, "VMamba")
    backbone.get_submodule("norm").reset_parameters()  # type: ignore[operator]  # as TMTB does
