"""The training loop, shared by every method."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from crowdzoo._util.progress import progress_bar
from crowdzoo.backends.torch import autocast, fastest_precision
from crowdzoo.errors import CrowdzooError, is_installed
from crowdzoo.nets import CountingNetwork
from crowdzoo.training.cpu import exempt_slow_layers_from_autocast
from crowdzoo.training.journal import Journal
from crowdzoo.training.methods.base import Method, MovingAverage, Step
from crowdzoo.training.optimizers import build_optimizers
from crowdzoo.training.processes import Processes
from crowdzoo.training.recipe import Recipe
from crowdzoo.training.sampling.crops import CropSampler

Validate = Callable[[CountingNetwork], dict[str, Any]]

_BAR = "training {percentage:3.0f}% |{bar}| {elapsed}<{remaining}{postfix}"
_LOG_STEPS = 25
_RUNAWAY_LOSS = 1e4  # times the first step's, or 1 if that is larger
_RUNAWAY_WEIGHT = 1e4
_OVERFLOWS_ALLOWED = 30  # in a row, while fp16's loss scale comes down


class DivergedError(CrowdzooError):
    pass


@dataclass
class State:
    step: int = 0
    seconds: float = 0.0
    budget_seconds: float | None = None
    first_loss: float = 1.0
    validations: int = 0
    best_mae: float = math.inf
    best_step: int = 0


class Loop:
    def __init__(
        self,
        recipe: Recipe,
        method: Method,
        labelled: CropSampler,
        unlabelled: CropSampler | None,
        processes: Processes,
        epoch_images: int,
    ) -> None:
        self.state = State()
        self.method = method.to(processes.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._recipe, self._schedule, self._processes = recipe, recipe.schedule, processes
        self._samplers, self._odds = (labelled, unlabelled), labelled.odds
        epoch_batch = recipe.crops.unlabelled_images or recipe.crops.images
        self._steps_per_epoch = math.ceil(epoch_images / (epoch_batch * processes.count))
        self.total_steps = recipe.schedule.steps or recipe.schedule.epochs * self._steps_per_epoch
        asked = recipe.schedule.precision
        self.precision = fastest_precision(processes.device) if asked == "auto" else asked

        _freeze(method.train(), recipe.optimizer.frozen)
        if processes.device.type == "cpu":
            exempt_slow_layers_from_autocast(method)
        elif recipe.schedule.compile and is_installed("triton"):
            method.compile_networks()
        self._norms = [layer for layer in method.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        self._optimizers = build_optimizers(method, recipe.optimizer)
        self._weights = [weight for weight in method.parameters() if weight.requires_grad]
        self._scaler = torch.amp.GradScaler(processes.device.type, enabled=self.precision == "fp16")
        self._overflows = 0
        self._unchecked: list[tuple[int, Tensor]] = []
        self._average = copy.deepcopy(method.network) if recipe.schedule.average_decay else method.network
        self._averaging = MovingAverage(self._average, method.network)
        self._best: dict[str, Tensor] = {}

    @property
    def progress(self) -> float:
        state = self.state
        return min(
            1.0, max(state.step / self.total_steps, state.seconds / (state.budget_seconds or math.inf))
        )

    def limit_minutes(self, minutes: float | None) -> None:
        """The whole run's time, resumed parts included. If that is already spent, this much more."""
        state = self.state
        if minutes is not None:
            state.budget_seconds = 60 * minutes + (state.seconds if state.seconds >= 60 * minutes else 0)
        elif self.progress == 1:
            state.budget_seconds = None
        state.validations = int(self.progress * self._schedule.validations)

    def run(
        self,
        journal: Journal | None,
        validate: Validate | None,
        identity: dict[str, Any],
        say: Callable[[str], object],
    ) -> CountingNetwork:
        """Train to the end, and return the network to keep. Only the main process has a journal."""
        state, module = self.state, self._processes.synchronised(self.method)
        started, saved = time.monotonic() - state.seconds, state.seconds
        recent: dict[str, list[Tensor]] = defaultdict(list)
        with progress_bar(
            total=1.0, initial=self.progress, bar_format=_BAR, shown=journal is not None
        ) as bar:
            while self.progress < 1:
                for name, value in self.take_step(module, time.monotonic() - started).items():
                    recent[name].append(value.detach())
                if journal is None:
                    continue
                journal.confirm_checkpoint()
                if state.step % _LOG_STEPS == 0 or self.progress == 1:
                    means = {name: torch.stack(values).mean().item() for name, values in recent.items()}
                    journal.log(state.step, "train", means | {"seconds": round(state.seconds, 1)})
                    bar.set_postfix_str(f"step {state.step}, loss {means['loss']:.4f}", refresh=False)
                    recent.clear()
                if validate and self.progress * self._schedule.validations >= state.validations + 1:
                    figures = self._validate(validate)
                    journal.log(state.step, "validation", figures)
                    bar.clear()
                    say(f"Step {state.step}: validation MAE {figures['mae']:.2f}")
                if state.seconds - saved >= self._schedule.checkpoint_seconds or self.progress == 1:
                    journal.prepare_checkpoint(self._checkpoint() | {"identity": identity})
                    saved = state.seconds
                bar.update(self.progress - bar.n)
        if not all(value.isfinite().all() for value in self._average.state_dict().values()):
            raise DivergedError(f"Training diverged at step {state.step}: the weights are not numbers.")
        if journal:
            journal.confirm_checkpoint()
        if self._best:
            self._average.load_state_dict(self._best)
        if self._schedule.statistics_batches:
            update_bn(self._clean_batches(), self._average)
        return self._average

    def take_step(self, module: torch.nn.Module, seconds: float) -> dict[str, Tensor]:
        state, schedule, processes = self.state, self._schedule, self._processes
        batch_number = state.step * processes.count + processes.rank
        rng = np.random.default_rng([schedule.seed, batch_number])
        torch.manual_seed(rng.integers(2**62))
        step = Step(
            state.step,
            self.progress,
            self._steps_per_epoch,
            batch_number,
            rng,
            *self._samplers,
            lambda: autocast(processes.device, self.precision),
        )
        while self._norms and step.progress >= schedule.fixed_statistics_from:
            self._norms.pop().eval()
        figures = module(step)
        self._scaler.scale(figures["loss"]).backward()
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(
            self._weights, self._recipe.optimizer.clip or math.inf, foreach=True
        )
        largest = torch.nn.utils.get_total_norm(self._weights, math.inf)
        health = torch.stack([figures["loss"].detach(), norm, largest]).nan_to_num(math.inf, math.inf)
        state.seconds = seconds
        if processes.count > 1:  # shared, so that every process stops at the same step
            shared = processes.largest(torch.cat([health, health.new_full((1,), seconds)]))
            health, state.seconds = shared[:-1], shared[-1].item()
        self._unchecked.append((state.step, health))
        if not health.is_cuda or len(self._unchecked) >= _LOG_STEPS:  # a GPU idles after each look
            self._check_health()

        warm = (state.step + 1) / max(schedule.warmup_steps, 1)
        rate = min(1, warm, (1 - step.progress) / (schedule.decay_share or 1e-12))
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * rate
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()
        self.method.after_step(step)
        if schedule.average_decay:
            self._averaging.update_at_step(state.step, schedule.average_decay)
        state.step += 1
        return figures

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.state = State(**checkpoint["state"])
        self.method.load_state_dict(checkpoint["method"])
        self._average.load_state_dict(checkpoint["average"])
        self._best = checkpoint["best"]
        if self._odds and checkpoint["miscounts"] is not None:
            self._odds.restore(checkpoint["miscounts"])
        if checkpoint["scaler"]:
            self._scaler.load_state_dict(checkpoint["scaler"])
        for optimizer, saved in zip(self._optimizers, checkpoint["optimizers"], strict=True):
            # The recipe's rates stand, so that a diverged run can go on with lower ones.
            optimizer.load_state_dict(saved | {"param_groups": optimizer.state_dict()["param_groups"]})

    def _clean_batches(self) -> Iterator[Tensor]:
        rng, samplers = np.random.default_rng(self._schedule.seed), list(filter(None, self._samplers))
        for number in range(self._schedule.statistics_batches):
            yield torch.cat([sampler.draw(number, rng).images for sampler in samplers])

    def _checkpoint(self) -> dict[str, Any]:
        self._check_health()
        return {
            "state": asdict(self.state),
            "architecture": self._average.architecture(),
            "method": self.method.state_dict(),
            "average": self._average.state_dict(),
            "best": self._best,
            "miscounts": self._odds.miscounts if self._odds else None,
            "scaler": self._scaler.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
        }

    def _check_health(self) -> None:
        while self._unchecked:
            step, health = self._unchecked.pop(0)
            self._check_step(step, *health.tolist())

    def _check_step(self, step: int, loss: float, gradient: float, largest_weight: float) -> None:
        if step == 0:
            self.state.first_loss = max(loss, 1.0)
        self._overflows = 0 if math.isfinite(gradient) else self._overflows + 1
        if not math.isfinite(loss):
            cause = "the loss is not a number"
        elif loss > _RUNAWAY_LOSS * self.state.first_loss:
            cause = f"the loss has grown to {loss:.3g}"
        elif largest_weight > _RUNAWAY_WEIGHT:  # on crops of nobody, a ruined network can have no loss
            cause = f"a weight has grown to {largest_weight:.3g}"
        elif self._overflows > (_OVERFLOWS_ALLOWED if self._scaler.is_enabled() else 0):
            cause = "the gradients are not numbers"
        else:
            return
        raise DivergedError(f"Training diverged at step {step + 1}: {cause}.")

    def _validate(self, validate: Validate) -> dict[str, Any]:
        state, figures = self.state, validate(self._average)
        state.validations = int(self.progress * self._schedule.validations)
        if self._schedule.keep == "best" and figures["mae"] <= state.best_mae:
            state.best_mae, state.best_step = figures["mae"], state.step
            self._best = {
                name: value.to("cpu", copy=True) for name, value in self._average.state_dict().items()
            }
        return figures


def _freeze(method: Method, names: tuple[str, ...]) -> None:
    layers = [(name.partition(".")[2], layer) for name, layer in method.named_modules()]
    if unknown := set(names) - {name for name, _ in layers}:
        raise CrowdzooError(
            f"optimizer.frozen names layers that this network lacks: {', '.join(sorted(unknown))}"
        )
    for name, layer in layers:
        if name in names:
            layer.requires_grad_(False).eval()
