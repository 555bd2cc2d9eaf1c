"""A stored model: a model folder, a Hub repository, or one ONNX or engine file that carries its config."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from crowdzoo.errors import CrowdzooError
from crowdzoo.models.config import ModelConfig

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
ONNX_FILE = "model.onnx"
INT8_FILE = "model-int8.onnx"
CARD_FILE = "README.md"
MODEL_FILES = (CONFIG_FILE, WEIGHTS_FILE, ONNX_FILE, INT8_FILE, CARD_FILE)


def home_folder() -> Path:
    """For installed models and cached engines."""
    return Path(os.environ.get("CROWDZOO_HOME") or "~/.crowdzoo").expanduser()


@dataclass(frozen=True)
class StoredModel:
    name: str
    """What `--model` would be."""
    config: ModelConfig
    locate: Callable[[str], Path | None]
    """One of `MODEL_FILES`, downloaded if need be, or None if the model has no such file."""
    folder: Path | None = None
    """Where it is a folder that may be written to."""
    engine: Path | None = None

    @classmethod
    def from_folder(cls, folder: Path) -> "StoredModel":
        def locate(name: str) -> Path | None:
            return folder / name if (folder / name).is_file() else None

        if not (config := locate(CONFIG_FILE)):
            raise CrowdzooError(f"{folder} is not a model folder: it has no {CONFIG_FILE}")
        if not locate(ONNX_FILE) and not locate(WEIGHTS_FILE):
            raise CrowdzooError(f"{folder} has neither {ONNX_FILE} nor {WEIGHTS_FILE}")
        return cls(str(folder), ModelConfig.from_json(config.read_bytes(), str(config)), locate, folder)

    @classmethod
    def from_onnx(cls, file: Path, config: ModelConfig) -> "StoredModel":
        return cls(str(file), config, {ONNX_FILE: file}.get)

    @classmethod
    def from_engine(cls, file: Path, config: ModelConfig) -> "StoredModel":
        return cls(str(file), config, lambda name: None, engine=file)

    @property
    def onnx(self) -> Path | None:
        return self.locate(ONNX_FILE)

    @property
    def weights(self) -> Path | None:
        return self.locate(WEIGHTS_FILE)

    def allows(self, precision: str) -> bool:
        """Whether `auto` may choose it. A copy of a folder may have been made without its int8 graph."""
        listed = precision in ("fp32", *self.config.precisions)
        return listed and (precision != "int8" or self.locate(INT8_FILE) is not None)

    def require_onnx(self, precision: str = "fp32") -> Path:
        """int8 needs a calibrated graph of its own. Every other precision starts from the model's graph."""
        int8 = precision == "int8" != self.config.export.precision
        name = INT8_FILE if int8 else ONNX_FILE
        if file := self.locate(name):
            return file
        options = " --precision int8 --data IMAGES" * int8
        raise CrowdzooError(f"{self.name} has no {name}. Run: crowdzoo export --model {self.name}{options}")

    def require_weights(self) -> Path:
        if file := self.weights:
            return file
        raise CrowdzooError(f"This needs a model folder with {WEIGHTS_FILE}, and {self.name} is not one")

    def require_folder(self) -> Path:
        if self.folder is None:
            raise CrowdzooError(f"This needs a model folder, and {self.name} is not one")
        return self.folder
