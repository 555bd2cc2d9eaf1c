"""What `config.json` holds. An ONNX file carries the same text as metadata."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from crowdzoo._util.records import read_record
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.calibration import Calibration
from crowdzoo.models.decoding import Decoding

FORMAT_VERSION = 2
METADATA_KEY = "crowdzoo"

STRIDE = 8  # pixels per cell of every network's output
ALIGNMENT = 16  # networks pad their input to a multiple of this
ANCHORS_PER_CELL = 4

Precision = Literal["fp32", "bf16", "fp16", "int8"]
ExportedPrecision = Literal["fp32", "fp16", "int8"]
Resolution = Literal["native", "auto"] | int
Layout = Literal["proposals", "cells", "total"]
"""After the batch axis: a row for each anchor, a map whose last two axes are cells, or the count."""


def aligned(length: float, multiple: int = ALIGNMENT) -> int:
    """A side's length once a network has padded it."""
    return math.ceil(length / multiple) * multiple


@dataclass(frozen=True)
class ExportForm:
    """How an exported file differs from its model's own graph."""

    precision: ExportedPrecision = "fp32"
    size: tuple[int, ...] = ()
    """Width and height, if it takes no other."""
    batch: int = 0
    """The batch size, if it takes no other."""

    def __post_init__(self) -> None:
        if self.size and (len(self.size) != 2 or not 32 <= min(self.size) <= max(self.size) <= 4096):
            raise ValueError("A fixed size must be a width and a height from 32 to 4096")
        if not 0 <= self.batch <= 256:
            raise ValueError("A fixed batch must be from 1 to 256")


@dataclass(frozen=True)
class ModelConfig:
    name: str
    architecture: dict[str, Any]
    """`family` picks the network in `crowdzoo.nets`; the other keys are that network's settings."""
    outputs: dict[str, Layout]
    """The graph's. Its heads are the `count` best `scores`' `points`, or else are placed on its `density`."""
    resolution: Resolution = "native"
    """A number is the longest side that the network is shown."""
    tile: int = 1280
    """An image of more than `tile` x `tile` pixels is run in tiles."""
    decoding: Decoding = field(default_factory=Decoding)
    calibration: Calibration | None = None
    """Without it, results have no range."""
    precisions: tuple[Precision, ...] = ("fp32", "bf16", "fp16")
    """Those that `auto` may choose."""
    int8_with_bf16: bool = False
    """In int8, the layers that stay in floating point may run in bf16."""
    precision_check: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    terms: str = ""
    training: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)
    export: ExportForm = field(default_factory=ExportForm)
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if self.tile < 512:
            raise ValueError("tile must be at least 512")
        if isinstance(self.resolution, int) and self.resolution < 1:
            raise ValueError("resolution must be positive")

    @property
    def has_points(self) -> bool:
        return "points" in self.outputs

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, where: str) -> "ModelConfig":
        try:
            table = json.loads(text)
        except ValueError as error:
            raise CrowdzooError(f"{where} is not valid JSON: {error}") from error
        if not isinstance(table, dict) or not isinstance(table.get("format_version"), int):
            raise CrowdzooError(f"{where} is not a crowdzoo model config")
        if table["format_version"] > FORMAT_VERSION:
            raise CrowdzooError(
                f"{where} has format version {table['format_version']}, and this crowdzoo reads up to "
                f"{FORMAT_VERSION}. Upgrade crowdzoo."
            )
        if table["format_version"] == 1 and isinstance(table.get("architecture"), dict):
            table["outputs"] = _outputs_at_version_1(table["architecture"])
            table["decoding"] = {"brightening": {}} if table.pop("brighten", False) else {}
        return read_record(cls, table | {"format_version": FORMAT_VERSION}, where)


def _outputs_at_version_1(network: dict[str, Any]) -> dict[str, Layout]:
    if network.get("family") == "tmtb":
        classes: Any = {"class_probabilities": "cells"} if network.get("class_output") else {}
        return {"density": "cells", "count": "total"} | classes
    density: Any = {"density": "cells"} if network.get("head") == "compact" else {}
    return {"scores": "proposals", "points": "proposals", "count": "total"} | density
