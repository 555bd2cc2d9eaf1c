"""The PyTorch networks. Prediction does not need them: it runs their ONNX export."""

from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file

from crowdzoo.errors import CrowdzooError
from crowdzoo.nets.base import CountingNetwork
from crowdzoo.nets.p2pnet import P2PNet, P2PNetSettings
from crowdzoo.nets.tmtb import TMTB, TMTBSettings
from crowdzoo.records import read_record
from crowdzoo.stored import StoredModel

__all__ = ["CountingNetwork", "build_network", "load_network"]

_FAMILIES: dict[str, tuple[Any, type]] = {"p2pnet": (P2PNet, P2PNetSettings), "tmtb": (TMTB, TMTBSettings)}


def build_network(architecture: dict[str, Any], *, imagenet: bool = False) -> CountingNetwork:
    """With `imagenet`, the backbone starts from its ImageNet weights, downloaded if need be."""
    family = architecture.get("family")
    if family not in _FAMILIES:
        raise CrowdzooError(f"Unknown network family {family!r}. Known: {', '.join(_FAMILIES)}")
    network, settings = _FAMILIES[family]
    return network(read_record(settings, architecture, "network"), imagenet=imagenet)


def load_network(model: StoredModel) -> CountingNetwork:
    file = model.require_weights()
    network = build_network(model.config.architecture)
    try:
        network.load_state_dict(load_file(file))
    except (SafetensorError, RuntimeError) as error:
        raise CrowdzooError(f"{file} is damaged, or does not fit its config: {str(error)[:300]}") from error
    return network.eval()
