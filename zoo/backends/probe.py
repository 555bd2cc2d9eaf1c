"""A GPU path earns trust by answering one drawn picture as the CPU does."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from crowdzoo.backends import gpu
from crowdzoo.backends.base import Backend
from crowdzoo.backends.cache import cache_file
from crowdzoo.backends.runtimes import open_on_cpu
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.config import ANCHORS_PER_CELL, STRIDE, ModelConfig, aligned
from crowdzoo.models.stored import StoredModel

_PICTURE = Path(__file__).with_name("probe.jpg")  # engines store their answer to it, so it must never change
_GRID = 4
_ALLOWED = {"int8": 0.1, "bf16": 0.06}
_ALLOWED_OTHERWISE = 0.03
_ALLOWED_PIXELS = 1.0


def probe(backend: Backend, config: ModelConfig) -> dict[str, list[float]]:
    """The outputs, short enough to store: sums over a coarse grid, and the points' mean offsets."""
    with Image.open(_PICTURE) as picture:
        width, height = config.export.size or picture.size
        pixels = np.asarray(picture.resize((width, height), Image.Resampling.NEAREST))
    outputs = {name: values[0].astype(float) for name, values in backend.run(pixels[None]).items()}
    answer = {"density": _coarse(outputs["density"])} if "density" in config.outputs else {}
    if config.has_points:
        scores = outputs["scores"].reshape(aligned(height) // STRIDE, -1, ANCHORS_PER_CELL)
        centres = STRIDE * (np.indices(scores.shape[:2])[::-1].transpose(1, 2, 0) + 0.5)
        offsets = outputs["points"].reshape(*scores.shape, 2) - centres[:, :, None]
        answer["scores"] = _coarse(scores.sum(2))
        answer["points"] = np.average(np.abs(offsets).reshape(-1, 2), 0, scores.ravel() + 1e-9)
    return {name: values.round(3).tolist() for name, values in answer.items()}


def require_agreement(backend: Backend, config: ModelConfig, expected: dict[str, list[float]]) -> None:
    for name, values in probe(backend, config).items():
        gap = np.abs(np.subtract(values, expected[name])).sum()
        share = _ALLOWED.get(backend.precision, _ALLOWED_OTHERWISE)
        allowed = _ALLOWED_PIXELS if name == "points" else share * max(sum(expected[name]), 10)
        if not gap <= allowed:
            raise CrowdzooError(
                f"In {backend.precision}, {backend.name} disagrees with the CPU: on a test picture, its "
                f"{name} are off by {gap:.3g}, where {allowed:.3g} is allowed. Try another --precision."
            )


def check_first_use(model: StoredModel, backend: Backend, card: gpu.Card) -> None:
    """Once for each model, runtime, precision, GPU and driver. An engine is checked at every load."""
    if backend.name == "tensorrt":
        return
    file = model.require_weights() if backend.name == "torch" else model.require_onnx(backend.precision)
    stamp = cache_file(
        file, ".checked", backend.name, _version(backend.name), backend.precision, card.kind, card.driver
    )
    if stamp.exists():
        return
    on_cpu = open_on_cpu(model, backend.name, model.config.export.precision)
    require_agreement(backend, model.config, probe(on_cpu, model.config))
    with suppress(OSError):  # with a read-only home, it is checked each time
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()


def _version(package: str) -> str:
    return str(__import__(package).__version__)


def _coarse(cells: np.ndarray) -> np.ndarray:
    bands = np.array_split(cells, _GRID)
    return np.array([part.sum() for band in bands for part in np.array_split(band, _GRID, axis=1)])
