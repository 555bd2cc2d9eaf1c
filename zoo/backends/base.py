"""What the predictor asks of a runtime."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crowdzoo.errors import CrowdzooError, require
from crowdzoo.models.stored import WEIGHTS_FILE, StoredModel

Images = NDArray[np.uint8] | Sequence[NDArray[np.uint8]]
"""RGB: (batch, height, width, 3), or a list of images of one size."""
Outputs = dict[str, NDArray[np.float32]]

HEAD_TENSOR = "head"
"""In an exported graph, the last tensor that may be computed in reduced precision."""
_SHARED = b"\x08location\x12%c%s" % (len(WEIGHTS_FILE), WEIGHTS_FILE.encode())  # as ONNX encodes it


class Backend:
    name: str
    device = "cpu"
    precision = "fp32"
    batch = 1
    """How many images of one size are worth running together."""
    lanes = 1
    """How many calls can overlap. On a GPU, one copies while another computes."""
    max_side = 65_536

    def run(self, images: Images) -> Outputs:
        """The exported graph's outputs. Safe to call from several threads."""
        raise NotImplementedError

    def shortlist(self, images: Images) -> Outputs:
        """Likewise, but proposals that are not among the `count` best may be left out."""
        return self.run(images)


class FixedShape(Backend):
    """Fills up the batches of an export that takes one batch size only."""

    def __init__(self, backend: Backend, batch: int) -> None:
        self.name, self.device, self.precision = backend.name, backend.device, backend.precision
        self.batch, self.lanes, self.max_side = batch, backend.lanes, backend.max_side
        self._backend = backend

    def run(self, images: Images) -> Outputs:
        outputs = self._backend.run([*images, *[images[0]] * (self.batch - len(images))])
        return {name: values[: len(images)] for name, values in outputs.items()}


def graph_source(file: Path) -> bytes | str:
    """Its content, or its real path where it reads tensors from the weights' file beside it."""
    content = file.read_bytes()
    return str(file.resolve()) if _SHARED in content else content


def standing_alone(file: Path) -> bytes:
    """A graph with the tensors that it reads from the weights' file put into it."""
    if isinstance(source := graph_source(file), bytes):
        return source
    require("export", "onnx")
    import onnx

    return onnx.load(source).SerializeToString()


def choose_precision(model: StoredModel, asked: str, possible: Sequence[str], runtime: str) -> str:
    """`possible` is fastest first. A file exported in fp16 or int8 has no other precision."""
    exported = model.config.export.precision
    if exported != "fp32":
        if asked not in ("auto", exported):
            raise CrowdzooError(f"{model.name} was exported in {exported}, and cannot run in {asked}")
        return exported
    if asked == "auto":
        return next(filter(model.allows, possible))
    if asked not in possible:
        raise CrowdzooError(f"{runtime} runs this model in {' or '.join(possible)}, not in {asked}")
    return asked
