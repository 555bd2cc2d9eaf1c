"""Model names, and where their weights are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from crowdzoo._util.text import advice
from crowdzoo.backends.runtimes import read_onnx_config
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.config import ModelConfig
from crowdzoo.models.stored import CONFIG_FILE, StoredModel, home_folder

DEFAULT_MODEL = "consistent-point-small"
PAPER_MODELS = tuple(
    f"{file.stem}-{dataset}{labelled}"
    for file in sorted((Path(__file__).parent / "models/papers").glob("*.txt"))
    for dataset in file.read_text().split()
    for labelled in ("", "-5", "-10")
)
_SHANGHAITECH = "from https://github.com/desenzhou/ShanghaiTechDataset"
_DATASETS = {
    "sha": f"ShanghaiTech's part A {_SHANGHAITECH}",
    "shb": f"ShanghaiTech's part B {_SHANGHAITECH}",
    "qnrf": "UCF-QNRF from https://www.crcv.ucf.edu/data/ucf-qnrf/",
    "jhu": "JHU-Crowd++ from http://www.crowd-counting.com/",
    "nwpu": "NWPU-Crowd from https://gjy3035.github.io/NWPU-Crowd-Sample-Code/",
}
_SUCCESSORS = {"tmtb-nano": "tmtb-small"}
_BUNDLED = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class Entry:
    name: str
    status: Literal["bundled", "installed", "no weights"]
    folder: Path | None = None

    @property
    def config(self) -> ModelConfig | None:
        return StoredModel.from_folder(self.folder).config if self.folder else None


def list_models() -> list[Entry]:
    """Bundled models, those installed by training, and the papers' names that have no weights yet."""
    entries = {folder.name: Entry(folder.name, "bundled", folder) for folder in _folders_in(_BUNDLED)}
    for folder in _folders_in(_installed_root()):
        entries.setdefault(folder.name, Entry(folder.name, "installed", folder))
    for name in PAPER_MODELS:
        entries.setdefault(name, Entry(name, "no weights"))
    return list(entries.values())


def find_model(model: str | os.PathLike[str] | None) -> StoredModel:
    """Open a catalogue name, a model folder, an ONNX or engine file, or hf:owner/repo[@revision]."""
    entries = {entry.name: entry for entry in list_models()}
    text = DEFAULT_MODEL if model is None else os.fspath(model)
    if isinstance(model, str) and model.startswith("hf:"):
        return _from_hub(model.removeprefix("hf:"))
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (never raises)
    entry = entries.get(text) if model is None or isinstance(model, str) else None
    if entry and entry.folder:
        if model is not None and (path / CONFIG_FILE).is_file() and not path.samefile(entry.folder):
            raise CrowdzooError(
                f"{text} is both a model's name and a folder here. Write ./{text} or {entry.folder}"
            )
        return StoredModel.from_folder(entry.folder)
    if path.is_dir():
        return StoredModel.from_folder(path)
    if path.is_file():
        if path.suffix.lower() == ".onnx":
            return StoredModel.from_onnx(path, read_onnx_config(path))
        if path.suffix.lower() in (".engine", ".plan"):
            from crowdzoo.backends.tensorrt.header import read_header

            return StoredModel.from_engine(path, read_header(path).config)
        if folder := next((above for above in path.parents[:2] if (above / CONFIG_FILE).is_file()), None):
            raise CrowdzooError(f"{text} is a part of a model folder. Give the folder: --model {folder}")
        raise CrowdzooError(
            f"{text} is not a model folder, an .onnx file or an .engine file. "
            f"If it is a P2PNet or TMTB checkpoint, run: crowdzoo import {text} --out FOLDER"
        )
    if entry and (namespace := os.environ.get("CROWDZOO_HUB_NAMESPACE", "").strip("/ ")):
        return _from_hub(f"{namespace}/{text}")
    if entry:
        raise CrowdzooError(
            f"{text} has no weights yet. To make them, download {_dataset_of(text)}\n"
            f"and run: crowdzoo train {text} --data FOLDER\n"
            "Or fetch them: set CROWDZOO_HUB_NAMESPACE to a Hub namespace that has them, and that you trust\n"
            f"Meanwhile, use the bundled --model {DEFAULT_MODEL}"
        )
    if text in _SUCCESSORS:
        raise CrowdzooError(
            f"{text} is no longer bundled. Use --model {_SUCCESSORS[text]}, or a copy of its old folder"
        )
    looks_remote = re.fullmatch(r"[\w.-]+/[\w.@-]+", text) and not path.parent.exists()
    otherwise = f"For the Hub, write hf:{text}" if looks_remote else "`crowdzoo models` lists the names."
    raise CrowdzooError(
        f"{text} is not a model name, a model folder or an .onnx file. {advice(text, entries, otherwise)}"
    )


def _dataset_of(name: str) -> str:
    return next((_DATASETS[word] for word in name.split("-") if word in _DATASETS), "its dataset")


def is_bundled(model: StoredModel) -> bool:
    return model.folder is not None and model.folder.parent == _BUNDLED


def _from_hub(address: str) -> StoredModel:
    from crowdzoo.models.hub import open_repository

    return open_repository(address)


def install_folder(name: str) -> Path:
    """Where a model must be written to be found by this name."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
        raise CrowdzooError(f"A model's name is made of letters, digits, '.', '_' and '-', unlike {name!r}")
    if (_BUNDLED / name).exists():
        raise CrowdzooError(f"{name} is a bundled model. Choose another name.")
    return _installed_root() / name


def _installed_root() -> Path:
    return home_folder() / "models"


def _folders_in(root: Path) -> list[Path]:
    return sorted(config.parent for config in root.glob(f"[!.]*/{CONFIG_FILE}"))
