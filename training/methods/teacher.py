"""A finished point network that another network learns from."""

from collections.abc import Callable

import torch
from torch import Tensor

from crowdzoo.catalogue import find_model
from crowdzoo.errors import CrowdzooError
from crowdzoo.nets import load_network
from crowdzoo.nets.context import credence
from crowdzoo.nets.p2pnet import P2PNet, Proposals


class Teacher:
    """No module, so that it is in no checkpoint."""

    def __init__(self, model: str) -> None:
        network = load_network(find_model(model)).requires_grad_(False)
        if not isinstance(network, P2PNet) or not network.settings.sizes:
            raise CrowdzooError(f"method.teacher needs a model that gives head sizes, unlike {model}")
        self.network = network.channels_last()
        self._propose: Callable[..., Proposals] = network.propose

    def compile(self) -> None:
        self._propose = torch.compile(self._propose, dynamic=False)

    @torch.no_grad()
    def propose(self, images: Tensor, *, mosaic: bool = False) -> Proposals:
        if self.network.mean.device != images.device:
            self.network.to(images.device)
        found = self._propose(images, mosaic=mosaic)
        if found.presence is None or found.density is None:
            return found
        # Much of what it knows of empty scenes is in its check of presence, which a student may lack.
        kept = credence(found.presence, found.density, self.network.settings.presence)
        return found._replace(density=found.density * kept)
