"""What the training loop asks of a method."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from crowdzoo._util.plugins import subclass_named
from crowdzoo.nets import CountingNetwork
from crowdzoo.training.labels.selection import Selection
from crowdzoo.training.recipe import Recipe
from crowdzoo.training.sampling.colour import recolour
from crowdzoo.training.sampling.crops import Crops, CropSampler
from crowdzoo.training.sampling.faults import add_faults, sharpen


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
    """None if the run has no unlabelled images, or the method uses none."""
    autocast: Callable[[], torch.autocast]

    def spoiled(self, crops: Crops) -> Tensor:
        """The crops' images as a poor camera might give them. `crops.images` is overwritten."""
        settings = self.labelled.settings
        images = sharpen(crops.images, settings.sharpen_share, self.rng)
        images = recolour(images, settings.colour, settings.grey_share, self.rng)
        return add_faults(images, settings.fault_share, crops.counts, self.rng)


@dataclass(frozen=True)
class Workplace:
    folder: Path
    """For files that should outlast a resume."""
    recipe: Recipe
    selection: Selection
    is_main: bool


class Method(nn.Module):
    """Holds all its state as submodules and buffers, so that a checkpoint resumes it exactly."""

    name: str
    """What a recipe calls it."""
    network: CountingNetwork
    """The one that is validated and kept."""
    uses_unlabelled: bool
    unchangeable: tuple[str, ...] = ()
    """Its settings that a checkpoint's tensors depend on, and that a resumed run must keep."""

    def __init__(self, table: dict[str, Any], make_network: Callable[[], CountingNetwork]) -> None:
        """For subclasses: the recipe's `[method]` table, and a maker of the run's starting network."""
        super().__init__()

    def working_in(self, workplace: Workplace) -> AbstractContextManager[None]:
        """Entered for the length of the run, for work that goes on beside the steps."""
        return nullcontext()

    def compile_networks(self) -> None:
        """With torch.compile, where a method's shapes are fixed."""

    def forward(self, step: Step) -> dict[str, Tensor]:
        """Figures for the log. The one named `loss` is minimised."""
        raise NotImplementedError

    def after_step(self, step: Step) -> None:
        pass

    def describe(self, semi_supervised: bool) -> str:
        """A sentence for the model card."""
        raise NotImplementedError


def find_method(table: dict[str, Any]) -> type[Method]:
    return subclass_named(Method, __package__, "name", table.get("name"), "method")


class MovingAverage:
    """Moves one network's weights and batch statistics towards another's. Counters are copied."""

    def __init__(self, average: nn.Module, current: nn.Module) -> None:
        self._networks = average, current

    def update(self, decay: float) -> None:
        floats, counters = self._tensors
        torch._foreach_lerp_(*floats, 1 - decay)
        if counters[0]:
            torch._foreach_copy_(*counters)

    def update_at_step(self, step: int, decay: float) -> None:
        """Early in a run it follows closely, so that the starting weights do not linger."""
        self.update(min(decay, step / (step + 10)))

    @cached_property
    def _tensors(self) -> list[tuple[list[Tensor], list[Tensor]]]:
        """Gathered at the first update, by when the networks are on their device."""
        average, current = (network.state_dict().values() for network in self._networks)
        return [
            (
                [t for t in average if t.is_floating_point() == real],
                [t for t in current if t.is_floating_point() == real],
            )
            for real in (True, False)
        ]
