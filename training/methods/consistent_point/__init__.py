"""Consistent-Point (arXiv 2503.12441). With no unlabelled images it is P2PNet's supervised training."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from crowdzoo.errors import CrowdzooError
from crowdzoo.nets import CountingNetwork
from crowdzoo.nets.p2pnet import P2PNet, Proposals
from crowdzoo.records import read_record
from crowdzoo.training.data.colour import recolour
from crowdzoo.training.data.crops import Heads
from crowdzoo.training.methods.base import Method, MovingAverage, Step
from crowdzoo.training.methods.consistent_point import losses
from crowdzoo.training.methods.consistent_point.matching import match
from crowdzoo.training.methods.consistent_point.pseudo_points import mirrored, pseudo_points
from crowdzoo.training.methods.count_loss import count_loss, heads_per_cell
from crowdzoo.training.recipe import require_within

_PRESENCE_WEIGHT = 0.03  # its layers serve no other loss, so this need only keep clear of gradient clipping


@dataclass(frozen=True)
class Settings:
    """The defaults are the papers'."""

    name: str
    distance_weight: float = 0.05
    match_window: int = 32
    """Anchors a side that a head may be matched to. 32 is all of a 128-pixel crop; 0 solves densely."""
    background_weight: float = 0.5
    location_weight: float = 2e-4
    neighbour_weight: float = 0.0
    count_weight: float = 1.0
    cell_weight: float = 0.0
    total_weight: float = 0.0
    unlabelled_weight: float = 0.1
    """0 trains on the labelled images only."""
    framework: Literal["mean-teacher", "cross-pseudo"] = "mean-teacher"
    neighbours: Literal[0, 4, 16] = 4
    """Position Aggregation's K."""
    calibrate: bool = True
    """Instance-wise Uncertainty Calibration."""
    burn_in: float = 0.011
    """The first share of the run, which uses no unlabelled images."""
    teacher_decay: Literal["epoch"] | float = "epoch"
    """Per step, or once an epoch at min((epoch / 100) ^ 0.4, 0.99)."""
    student_colour: float = 0.0
    """The student alone sees its unlabelled crops recoloured by up to this share."""
    student_mirror: bool = False
    """The student sees them mirrored, so that its errors differ from the teacher's."""

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "burn_in", "student_colour")
        require_within(
            self, 0, 1e6, "distance_weight", "match_window", "background_weight", "location_weight"
        )
        require_within(self, 0, 1e6, "neighbour_weight", "count_weight", "cell_weight", "total_weight")
        require_within(self, 0, 1e6, "unlabelled_weight")
        if self.teacher_decay != "epoch":
            require_within(self, 0, 1, "teacher_decay")


class ConsistentPoint(Method):
    unchangeable = ("framework",)
    network: P2PNet
    partner: P2PNet
    """The teacher, or the second network of cross pseudo supervision."""

    def __init__(self, table: dict[str, Any], make_network: Callable[[], CountingNetwork]) -> None:
        super().__init__(table, make_network)
        self.settings = read_record(Settings, table, "method")
        self.uses_unlabelled = self.settings.unlabelled_weight > 0
        self._crossed = self.settings.framework == "cross-pseudo"
        network = make_network()
        partner = make_network() if self._crossed else copy.deepcopy(network).requires_grad_(False)
        if not isinstance(network, P2PNet) or not isinstance(partner, P2PNet):
            raise CrowdzooError("Consistent-Point trains networks of the p2pnet family only")
        if self._crossed:  # two copies of one starting model would have nothing to teach each other
            with torch.no_grad():
                for weight in partner.head.parameters():
                    weight.mul_(1 + 0.2 * torch.randn_like(weight))
        self.network, self.partner = network, partner
        self._teacher = MovingAverage(partner, network)

    def forward(self, step: Step) -> dict[str, Tensor]:
        students = [self.network, self.partner] if self._crossed else [self.network]
        images, heads, _ = step.labelled_crops()
        parts = [self._labelled_losses(_propose(student, images, step), heads) for student in students]
        figures = parts[0] | {"loss": torch.stack([part["loss"] for part in parts]).sum()}
        # A teacher that moves once an epoch knows nothing until the first one has ended.
        taught = self.settings.teacher_decay != "epoch" or self._crossed or step.index >= step.steps_per_epoch
        if step.unlabelled and taught and step.progress >= self.settings.burn_in:
            images = step.unlabelled.draw(step.batch_number, step.rng).images
            loss, per_crop = self._unlabelled_loss(students, images, step)
            figures |= {"unlabelled": loss, "pseudo_points": per_crop}
            figures["loss"] = figures["loss"] + self.settings.unlabelled_weight * loss
        return figures

    def after_step(self, step: Step) -> None:
        if self._crossed:
            return
        decay = self.settings.teacher_decay
        epoch, place = divmod(step.index, step.steps_per_epoch)
        if decay != "epoch":
            self._teacher.update_at_step(step.index, float(decay))
        elif place == step.steps_per_epoch - 1:
            self._teacher.update(min((epoch / 100) ** 0.4, 0.99))

    def describe(self, semi_supervised: bool) -> str:
        settings = self.settings
        if not semi_supervised:
            return "Supervised, with P2PNet's one-to-one matching. No unlabelled image was used."
        return (
            f"Consistent-Point ({settings.framework}, Position Aggregation with K = {settings.neighbours}, "
            f"{'with' if settings.calibrate else 'without'} uncertainty calibration), "
            f"after a supervised first {settings.burn_in:.0%} of the run."
        )

    def _labelled_losses(self, proposals: Proposals, heads: Heads) -> dict[str, Tensor]:
        figures = self._losses(proposals, heads)
        # The presence head is a check on the trunk, so it learns from labels and never from its guesses.
        if proposals.presence is not None:
            figures["presence"] = losses.presence_loss(proposals.presence, heads)
            figures["loss"] = figures["loss"] + _PRESENCE_WEIGHT * figures["presence"]
        return figures

    def _unlabelled_loss(self, students: list[P2PNet], images: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        settings = self.settings
        view = recolour(images, settings.student_colour, settings.student_colour / 2, step.rng)
        view = view.flip(2) if settings.student_mirror else view
        answers = [_propose(student, view, step) for student in students]
        total = torch.zeros((), device=images.device)
        with torch.no_grad():
            teachers = answers[::-1] if self._crossed else [_propose(self.partner.eval(), images, step)]
            targets = [pseudo_points(teacher, settings.neighbours) for teacher in teachers]
        for answer, (heads, weights) in zip(answers, targets, strict=True):
            if settings.student_mirror and not self._crossed:
                heads = mirrored(heads, images.shape[2])
            total = total + self._losses(answer, heads, weights if settings.calibrate else None)["loss"]
        return total, torch.full_like(total, len(targets[0][1]) / len(images))

    def _losses(self, proposals: Proposals, heads: Heads, weights: Tensor | None = None) -> dict[str, Tensor]:
        settings = self.settings
        matches = match(proposals, heads, settings.distance_weight, settings.match_window)
        figures = {
            "classification": losses.classification_loss(
                proposals, matches, settings.background_weight, weights
            ),
            "location": losses.location_loss(proposals, matches, heads),
        }
        loss = figures["classification"] + settings.location_weight * figures["location"]
        if settings.neighbour_weight:
            figures["neighbours"] = losses.neighbour_loss(proposals, matches, heads)
            loss = loss + settings.neighbour_weight * figures["neighbours"]
        if proposals.density is not None:
            target = heads_per_cell(heads, proposals.density)
            figures["count"] = count_loss(
                proposals.density, target, settings.cell_weight, settings.total_weight
            )
            loss = loss + settings.count_weight * figures["count"]
        return figures | {"loss": loss}


def _propose(network: P2PNet, images: Tensor, step: Step) -> Proposals:
    with step.autocast():
        return network.propose(images)
