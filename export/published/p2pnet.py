"""Checkpoints of P2PNet, and of Consistent-Point, as their authors save them."""

import re
from pathlib import Path

from torch import Tensor

from crowdzoo.export.published.layout import Imported
from crowdzoo.nets import build_network
from crowdzoo.nets.checkpoints import fill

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


def read(tensors: dict[str, Tensor], checkpoint: Path) -> Imported | None:
    if not any(key.startswith(("backbone.body", "fpn.")) for key in tensors):
        return None
    network = build_network({"family": "p2pnet"})
    fill(network, tensors, _p2pnet_name, checkpoint, "P2PNet")
    return Imported(
        network, "P2PNet with VGG-16-BN", "P2PNet's authors allow theirs for academic research only."
    )


def _p2pnet_name(key: str) -> str | None:
    layer, _, tensor = key.rpartition(".")
    if stage := re.fullmatch(r"backbone\.body([1-4])\.(\d+)", layer):
        return f"backbone.features_{_VGG_STAGE_STARTS[stage[1]] + int(stage[2])}.{tensor}"
    return None if _P2PNET_UNUSED.fullmatch(key) else f"head.{_P2PNET_HEAD.get(layer)}.{tensor}"
