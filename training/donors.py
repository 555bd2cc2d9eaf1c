"""Layers from a finished model whose network is like the one in training."""

from crowdzoo.catalogue import find_model
from crowdzoo.errors import CrowdzooError
from crowdzoo.nets import CountingNetwork, load_network

_OUTPUT = "head.output."


def take_shared_layers(network: CountingNetwork, donor: str, share: float = 1.0) -> None:
    """Move each layer of the same name and shape this far towards the donor's."""
    own, taken = network.state_dict(), 0
    for name, theirs in load_network(find_model(donor)).state_dict().items():
        # Two checks of presence may mean different things, and their mean neither.
        if (ours := own.get(name)) is None or (share < 1 and ".presence." in name):
            continue
        if name.startswith(_OUTPUT):  # only one of the two may have the last channel, for sizes
            ours, theirs = ours[: len(theirs)], theirs[: len(ours)]
        if ours.shape == theirs.shape:
            ours.copy_(ours.lerp(theirs, share) if ours.is_floating_point() else theirs)
            taken += 1
    if not taken:
        raise CrowdzooError(f"model.shared_layers_from: {donor} has no layer in common")
