"""What the reader of one project's checkpoints gives."""

from typing import Any, NamedTuple

from crowdzoo.nets import CountingNetwork


class Imported(NamedTuple):
    network: CountingNetwork
    title: str
    terms: str = ""
    """What its authors say of their weights."""
    settings: dict[str, Any] | None = None
    """Of its `ModelConfig`."""
