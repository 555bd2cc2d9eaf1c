"""A model on disk: a model folder, or an ONNX file that carries its own config."""

from dataclasses import dataclass
from pathlib import Path

from crowdzoo.config import ModelConfig
from crowdzoo.errors import CrowdzooError

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
ONNX_FILE = "model.onnx"
CARD_FILE = "README.md"


@dataclass(frozen=True)
class StoredModel:
    path: Path
    config: ModelConfig
    onnx: Path | None
    weights: Path | None

    @classmethod
    def from_folder(cls, folder: Path) -> "StoredModel":
        config, onnx, weights = (folder / name for name in (CONFIG_FILE, ONNX_FILE, WEIGHTS_FILE))
        if not config.is_file():
            raise CrowdzooError(f"{folder} is not a model folder: it has no {CONFIG_FILE}")
        if not onnx.is_file() and not weights.is_file():
            raise CrowdzooError(f"{folder} has neither {ONNX_FILE} nor {WEIGHTS_FILE}")
        return cls(
            folder,
            ModelConfig.from_json(config.read_bytes(), str(config)),
            onnx if onnx.is_file() else None,
            weights if weights.is_file() else None,
        )

    @classmethod
    def from_onnx(cls, file: Path) -> "StoredModel":
        from crowdzoo.backends import read_onnx_config

        return cls(file, ModelConfig.from_json(read_onnx_config(file), str(file)), file, None)

    def require_onnx(self) -> Path:
        if self.onnx is None:
            raise CrowdzooError(f"{self.path} has no {ONNX_FILE}. Run: crowdzoo export --model {self.path}")
        return self.onnx

    def require_weights(self) -> Path:
        if self.weights is None:
            raise CrowdzooError(f"This needs a model folder with {WEIGHTS_FILE}, and {self.path} is not one")
        return self.weights
