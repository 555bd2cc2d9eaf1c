"""Checkpoints in the authors' layout, turned into model folders."""

import re
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from crowdzoo.config import ModelConfig
from crowdzoo.errors import CrowdzooError
from crowdzoo.export.folder import complete_folder, require_no_model, write_folder
from crowdzoo.images import Picture
from crowdzoo.nets import CountingNetwork, build_network
from crowdzoo.nets.checkpoints import fill, read_tensors, vmamba_name
from crowdzoo.nets.vmamba import VARIANTS
from crowdzoo.stored import StoredModel

_VGG_STAGE_STARTS = {"1": 0, "2": 13, "3": 23, "4": 33}
_P2PNET_HEAD = {
    "fpn.P4_1": "fine",
    "fpn.P5_1": "coarse",
    "fpn.P4_2": "smooth",
    **{
        f"{tower}.{layer}": f"{tower}.{place}"
        for tower in ("regression", "classification")
        for layer, place in (("conv1", 0), ("conv2", 2), ("output", 4))
    },
}
_P2PNET_UNUSED = re.compile(r"(fpn\.(P5_2|P3_1|P3_2)|(regression|classification)\.conv[34])\.(weight|bias)")
_TMTB_HEADS = {
    "reg_head.count.count.": "head.density.",
    "cls_head.conv1.": "head.classes.0.",
    "cls_head.conv2.": "head.classes.3.",
}


def import_checkpoint(
    checkpoint: Path, folder: Path, pictures: list[tuple[Picture, int | None]] | None = None
) -> StoredModel:
    """With pictures, reduced precisions are checked on them before `auto` may use one."""
    require_no_model(folder)
    network, title, terms = read_network(checkpoint)
    config = ModelConfig(
        folder.resolve().name,
        network.architecture(),
        description=f"{title}, imported from a checkpoint in its authors' layout.",
        terms=f"The checkpoint's own terms apply. {terms}".strip(),
        training={"imported_from": checkpoint.name},
    )
    if config.architecture["family"] == "tmtb":  # its authors shrink to 1920, and scan the whole image
        config = replace(config, resolution=1920, tile=2048)
    return complete_folder(write_folder(folder, network, config), pictures or [])


def read_network(checkpoint: Path) -> tuple[CountingNetwork, str, str]:
    """The network, what to call it, and what its authors say of their weights."""
    tensors = read_tensors(checkpoint)
    if "patch_embed.0.weight" in tensors:
        raise CrowdzooError(f"{checkpoint} holds VMamba's ImageNet weights, which cannot count until trained")
    if any(key.startswith("vmamba.") for key in tensors):
        variant = _vmamba_variant(tensors, checkpoint)
        network = build_network({"family": "tmtb", "backbone": variant})
        fill(network, tensors, _tmtb_name, checkpoint, "TMTB")
        return network, f"TMTB with {variant}", ""
    network = build_network({"family": "p2pnet"})
    fill(network, tensors, _p2pnet_name, checkpoint, "P2PNet")
    return network, "P2PNet with VGG-16-BN", "P2PNet's authors allow theirs for academic research only."


def _p2pnet_name(key: str) -> str | None:
    layer, _, tensor = key.rpartition(".")
    if stage := re.fullmatch(r"backbone\.body([1-4])\.(\d+)", layer):
        return f"backbone.features_{_VGG_STAGE_STARTS[stage[1]] + int(stage[2])}.{tensor}"
    return None if _P2PNET_UNUSED.fullmatch(key) else f"head.{_P2PNET_HEAD.get(layer)}.{tensor}"


def _tmtb_name(key: str) -> str | None:
    if key.startswith("vmamba."):
        name = vmamba_name(key.removeprefix("vmamba."))
        return name and f"backbone.{name}"
    return next((key.replace(theirs, ours) for theirs, ours in _TMTB_HEADS.items() if theirs in key), key)


def _vmamba_variant(tensors: dict[str, Tensor], checkpoint: Path) -> str:
    width = next((value.numel() for key, value in tensors.items() if key.endswith("patch_embed.5.bias")), 0)
    depth = len({key.split(".")[4] for key in tensors if key.startswith("vmamba.layers.2.blocks.")})
    for name, variant in VARIANTS.items():
        if (variant.width, variant.depths[2]) == (width, depth):
            return name
    raise CrowdzooError(
        f"{checkpoint} fits none of {', '.join(VARIANTS)}: width {width}, {depth} third-stage blocks"
    )
