"""What a run leaves in its `training` folder: a checkpoint, a metrics log and TensorBoard events."""

import io
import json
import pickle
from pathlib import Path
from typing import Any

import torch

from crowdzoo._util.files import write_pending
from crowdzoo.errors import CrowdzooError, is_installed

FOLDER = "training"
CHECKPOINT_FILE = "checkpoint.pt"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_VERSION = 2

_NANO = {"family": "p2pnet", "backbone": "mobilenetv4_conv_small.e2400_r224_in1k", "head": "compact"}
_NANO_1 = _NANO | {"width": 64, "tower": [48, 32]}
_BUNDLED_AT_VERSION_1 = {
    "consistent-point-nano": _NANO_1,
    "consistent-point-small": _NANO_1 | {"blocks": 1, "context": True, "sure_score": 0.55},
}


def read_checkpoint(file: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError, LookupError) as error:
        raise CrowdzooError(f"{file} is damaged, or is not a crowdzoo checkpoint") from error
    if not isinstance(checkpoint, dict) or checkpoint.get("version") not in (1, CHECKPOINT_VERSION):
        raise CrowdzooError(
            f"{file} is not a checkpoint up to version {CHECKPOINT_VERSION}. Upgrade crowdzoo."
        )
    if checkpoint["version"] == 1:  # it knows its starting model by name alone, and two names have moved on
        start = checkpoint["identity"]["settings"].get("--from")
        checkpoint |= {"architecture": _BUNDLED_AT_VERSION_1.get(start), "miscounts": None}
    return checkpoint


class Journal:
    def __init__(self, folder: Path, resumed: dict[str, Any] | None) -> None:
        self.checkpoint = folder / CHECKPOINT_FILE
        self._pending: Path | None = None
        self._metrics = (folder / METRICS_FILE).open("ab")
        # Lines after the checkpoint belong to steps that are about to be taken again.
        self._metrics.truncate(min(self._metrics.tell(), resumed["metrics_bytes"] if resumed else 0))
        self._metrics.seek(0, io.SEEK_END)
        self._board = None
        if is_installed("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(folder, purge_step=resumed["state"]["step"] + 1 if resumed else 0)

    def log(self, step: int, kind: str, figures: dict[str, Any]) -> None:
        self._metrics.write(json.dumps({"step": step, "kind": kind} | figures).encode() + b"\n")
        self._metrics.flush()
        for name, value in figures.items():
            if self._board and value is not None:
                self._board.add_scalar(f"{kind}/{name}", value, step)

    def prepare_checkpoint(self, content: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(content | {"version": CHECKPOINT_VERSION, "metrics_bytes": self._metrics.tell()}, buffer)
        self._pending = write_pending(self.checkpoint, buffer.getvalue())

    def confirm_checkpoint(self) -> None:
        """Called once its weights have proved sound, so that the checkpoint in force is always a good one."""
        if self._pending:
            self._pending.replace(self.checkpoint)
            self._pending = None

    def close(self) -> None:
        self._metrics.close()
        if self._pending:
            self._pending.unlink()
        if self._board:
            self._board.close()
