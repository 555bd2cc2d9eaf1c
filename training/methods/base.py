"""What the training loop asks of a method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from crowdzoo.nets import CountingNetwork
from crowdzoo.training.data.crops import Crops, CropSampler, recolour


@dataclass(frozen=True)
class Step:
    index: int
    progress: float
    """From 0 to 1, by steps or by time, whichever runs out first."""
    steps_per_epoch: int
    batch_number: int
    """Differs between the processes of one step."""
    rng: np.random.Generator
    labelled: CropSampler
    unlabelled: CropSampler | None
    autocast: Callable[[], torch.autocast]

    def labelled_crops(self) -> Crops:
        images, heads = self.labelled.draw(self.batch_number, self.rng)
        settings = self.labelled.settings
        return Crops(recolour(images, settings.colour, settings.grey_share, self.rng), heads)


class Method(nn.Module):
    """Holds all its state as submodules and buffers, so that a checkpoint resumes it exactly."""

    network: CountingNetwork
    """The one that is validated and kept."""

    def __init__(self, table: dict[str, Any], make_network: Callable[[], CountingNetwork]) -> None:
        super().__init__()

    def forward(self, step: Step) -> dict[str, Tensor]:
        """Figures for the log. The one named `loss` is minimised."""
        raise NotImplementedError

    def after_step(self, step: Step) -> None:
        pass

    def describe(self, semi_supervised: bool) -> str:
        """A sentence for the model card."""
        raise NotImplementedError


@torch.no_grad()
def move_towards(average: nn.Module, current: nn.Module, decay: float) -> None:
    """One update of a moving average of all weights and batch statistics. Counters are copied."""
    pairs = list(zip(average.state_dict().values(), current.state_dict().values(), strict=True))
    floats = [pair for pair in pairs if pair[0].is_floating_point()]
    torch._foreach_lerp_([old for old, _ in floats], [new for _, new in floats], 1 - decay)
    if counters := [pair for pair in pairs if not pair[0].is_floating_point()]:
        torch._foreach_copy_([old for old, _ in counters], [new for _, new in counters])
