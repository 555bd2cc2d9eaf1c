"""What an engine says about itself. It is the network's name, so the file stays a plain TensorRT plan."""

import json
import mmap
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from crowdzoo._util.records import read_record
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.config import ModelConfig

_START, _END = b"<crowdzoo-engine>", b"</crowdzoo-engine>"
_LONGEST_TEXT = 400  # TensorRT allows a name 4,095 bytes


@dataclass(frozen=True)
class EngineHeader:
    config: ModelConfig
    package: str
    """`tensorrt` or `tensorrt_rtx`, whose plans are not interchangeable."""
    version: str
    system: str
    gpu: str
    """Empty for a `tensorrt_rtx` plan, which is compiled for the GPU when it is loaded."""
    max_batch: int
    max_side: int
    cpu_answer: dict[str, Any]
    """To the probe picture."""

    def to_name(self) -> str:
        terms = self.config.terms.encode("ascii", "replace")[:_LONGEST_TEXT].decode()
        config = replace(
            self.config, description="", terms=terms, training={}, results={}, precision_check={}
        )
        return _START.decode() + json.dumps(asdict(replace(self, config=config))) + _END.decode()


def read_header(file: Path) -> EngineHeader:
    """Needs neither TensorRT nor a GPU."""
    try:
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as plan:
            start = plan.find(_START)
            text = plan[start : start + 4096] if start >= 0 else b""
        table = json.loads(text[len(_START) : text.index(_END)])
        table["config"] = asdict(ModelConfig.from_json(json.dumps(table["config"]), str(file)))  # migrated
    except (ValueError, LookupError, TypeError) as error:
        raise CrowdzooError(f"{file} is damaged, or is not an engine that crowdzoo built") from error
    return read_record(EngineHeader, table, str(file))
