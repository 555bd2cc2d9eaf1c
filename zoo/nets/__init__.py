"""The PyTorch networks. Prediction does not need them: it runs their ONNX export."""

from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file

from crowdzoo._util.plugins import subclass_named
from crowdzoo._util.records import read_record
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.stored import StoredModel
from crowdzoo.nets.base import CountingNetwork
from crowdzoo.nets.storage import unpacked

__all__ = ["CountingNetwork", "build_network", "load_network"]


def build_network(architecture: dict[str, Any], *, imagenet: bool = False) -> CountingNetwork:
    """With `imagenet`, the backbone starts from its ImageNet weights, downloaded if need be."""
    kind: Any = subclass_named(
        CountingNetwork, __name__, "family", architecture.get("family"), "network family"
    )
    return kind(read_record(kind.settings_type, architecture, "network"), imagenet=imagenet)


def load_network(model: StoredModel) -> CountingNetwork:
    file = model.require_weights()
    network = build_network(model.config.architecture)
    try:
        network.load_state_dict(unpacked(load_file(file)))
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise CrowdzooError(f"{file} is damaged, or does not fit its config: {str(error)[:300]}") from error
    return network.eval()
