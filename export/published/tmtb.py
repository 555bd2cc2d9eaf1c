"""Checkpoints of TMTB, as its authors save them."""

from pathlib import Path

from torch import Tensor

from crowdzoo.errors import CrowdzooError
from crowdzoo.export.published.layout import Imported
from crowdzoo.nets import build_network
from crowdzoo.nets.checkpoints import fill, vmamba_name
from crowdzoo.nets.vmamba import VARIANTS

_TMTB_HEADS = {
    "reg_head.count.count.": "head.density.",
    "cls_head.conv1.": "head.classes.0.",
    "cls_head.conv2.": "head.classes.3.",
}


def read(tensors: dict[str, Tensor], checkpoint: Path) -> Imported | None:
    if "patch_embed.0.weight" in tensors:
        raise CrowdzooError(f"{checkpoint} holds VMamba's ImageNet weights, which cannot count until trained")
    if not any(key.startswith("vmamba.") for key in tensors):
        return None
    variant = _vmamba_variant(tensors, checkpoint)
    network = build_network({"family": "tmtb", "backbone": variant})
    fill(network, tensors, _tmtb_name, checkpoint, "TMTB")
    # Its authors shrink to 1920, and scan the whole image.
    return Imported(network, f"TMTB with {variant}", settings={"resolution": 1920, "tile": 2048})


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
