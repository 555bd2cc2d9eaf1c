"""Consistent-Point (arXiv 2503.12441). With no unlabelled images it is P2PNet's supervised training."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from crowdzoo._util.records import read_record
from crowdzoo.errors import CrowdzooError
from crowdzoo.models.config import ANCHORS_PER_CELL, STRIDE
from crowdzoo.nets import CountingNetwork
from crowdzoo.nets.p2pnet import P2PNet, Proposals
from crowdzoo.training.methods.base import Method, MovingAverage, Step
from crowdzoo.training.methods.consistent_point import losses
from crowdzoo.training.methods.consistent_point.compact import Targets, compact_losses, presence_loss
from crowdzoo.training.methods.consistent_point.distillation import Distillation, imitation_losses
from crowdzoo.training.methods.consistent_point.matching import match
from crowdzoo.training.methods.consistent_point.pseudo_points import mirrored, pseudo_points
from crowdzoo.training.methods.count_loss import heads_per_cell
from crowdzoo.training.recipe import require_within
from crowdzoo.training.sampling.colour import recolour
from crowdzoo.training.sampling.crops import Crops, crops_with_gaps
from crowdzoo.training.sampling.store import upload

_DOUBTFUL_CELL = 0.1  # people; where the teacher counts more but is sure of no point, no point is wrong


@dataclass(frozen=True)
class Settings:
    """The defaults are the papers'."""

    name: str
    # For the published head.
    distance_weight: float = 0.05
    match_window: int = 32
    """Anchors a side that a head may be matched to. 32 is all of a 128-pixel crop; 0 solves densely."""
    background_weight: float = 0.5
    location_weight: float = 2e-4
    neighbour_weight: float = 0.0
    # For the compact head.
    classification_weight: float = 0.7
    offset_weight: float = 0.7
    count_weight: float = 1.0
    total_weight: float = 1.0
    size_weight: float = 0.3
    presence_weight: float = 0.0
    teacher: str = ""
    """A finished model that teaches in place of the network's own average, and on labelled crops too."""
    teacher_share: float = 1.0
    """Of each labelled batch. On a CPU, a crop costs the large model more than it does its student."""
    imitation_weight: float = 1.0
    feature_weight: float = 1.5
    """It fades over the second half of the run, which leaves the student's capacity to the heads."""
    # For both.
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
    """The student sees the mirror image of the teacher's view, so that their errors differ."""

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "burn_in", "student_colour", "teacher_share")
        require_within(
            self, 0, 1e6, "distance_weight", "match_window", "background_weight", "location_weight"
        )
        require_within(self, 0, 1e6, "neighbour_weight", "count_weight", "offset_weight", "total_weight")
        require_within(self, 0, 1e6, "classification_weight", "size_weight", "unlabelled_weight")
        require_within(self, 0, 1e6, "imitation_weight", "feature_weight", "presence_weight")
        if self.teacher and self.framework != "mean-teacher":
            raise ValueError("a teacher needs the framework mean-teacher")
        if self.teacher_decay != "epoch":
            require_within(self, 0, 1, "teacher_decay")


class ConsistentPoint(Method):
    name = "consistent-point"
    unchangeable = ("framework", "teacher")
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
        self.distillation = Distillation(self.settings.teacher, network) if self.settings.teacher else None
        # A check that is averaged over a reach means something else, and this loss would make it hide people.
        self._learns_presence = self.settings.presence_weight > 0 and not network.settings.presence.reach
        self._has_filled_gaps = False
        self._propose: Callable[..., Proposals] = network.propose

    def compile_networks(self) -> None:
        self._propose = torch.compile(self._propose, dynamic=False)
        if self.distillation:
            self.distillation.teacher.compile()

    def forward(self, step: Step) -> dict[str, Tensor]:
        settings, crops = self.settings, step.labelled.draw(step.batch_number, step.rng)
        # A teacher that moves once an epoch knows nothing until the first one has ended.
        taught = settings.teacher_decay != "epoch" or self._crossed or step.index >= step.steps_per_epoch
        taught = self.uses_unlabelled and (
            bool(self.distillation) or (taught and step.progress >= settings.burn_in)
        )
        known = upload(crops.known, crops.images.device).float()
        shown = self._shown_to_teacher(len(known), step)
        gapped = upload(crops_with_gaps(crops.known[shown]) if taught else np.empty(0, int), known.device)
        unspoiled, guide = crops.images[gapped], self._guide(crops.images[shown], step)
        answers = self._answers(step.spoiled(crops), step)
        targets = _labelled_targets(crops, known)
        parts = [self._losses(answer, targets) for answer in answers]
        figures = parts[0] | {"loss": torch.stack([part["loss"] for part in parts]).sum()}
        if self._learns_presence and answers[0].presence is not None:
            figures["presence"] = presence_loss(answers[0].presence, targets)
            figures["loss"] += settings.presence_weight * figures["presence"]
        if (density := answers[0].density) is not None and step.labelled.odds:
            people = upload(np.array(crops.counts, np.float32), known.device)
            miscounts = ((density * known).sum((1, 2)) - people).abs()
            step.labelled.odds.note([window.image for window in crops.windows], miscounts)
        if guide:
            figures["imitation"], figures["features"] = self._imitate(answers[0], guide, step)
            fading = settings.feature_weight * min(1, 2 * (1 - step.progress))
            figures["loss"] += settings.imitation_weight * figures["imitation"] + fading * figures["features"]
        if len(gapped):
            self._has_filled_gaps = True
            loss, _ = self._taught_loss(
                [answer.of(gapped) for answer in answers],
                unspoiled,
                guide and guide.of(gapped),
                1 - known[gapped],
                step,
            )
            figures["ignored"] = loss * len(gapped) / len(known)
        if taught and step.unlabelled:
            images = step.unlabelled.draw(step.batch_number, step.rng).images
            view = recolour(images, settings.student_colour, settings.student_colour / 2, step.rng)
            everywhere = known.new_ones(len(images), *known.shape[1:])
            figures["unlabelled"], figures["pseudo_points"] = self._taught_loss(
                self._answers(view, step), images, self._guide(images, step), everywhere, step
            )
        unsupervised = figures.get("ignored", 0) + figures.get("unlabelled", 0)
        return figures | {"loss": figures["loss"] + settings.unlabelled_weight * unsupervised}

    def after_step(self, step: Step) -> None:
        if self._crossed or self.distillation:
            return
        decay = self.settings.teacher_decay
        epoch, place = divmod(step.index, step.steps_per_epoch)
        if decay != "epoch":
            self._teacher.update_at_step(step.index, float(decay))
        elif place == step.steps_per_epoch - 1:
            self._teacher.update(min((epoch / 100) ** 0.4, 0.99))

    def describe(self, semi_supervised: bool) -> str:
        settings = self.settings
        if settings.teacher:
            return (
                f"The labels, and the count map, sizes and features of {Path(settings.teacher).name}, "
                "which is also Consistent-Point's teacher where labels are missing."
            )
        if not semi_supervised:
            gaps = ", and with Consistent-Point in ignored regions" * self._has_filled_gaps
            return f"Supervised, with P2PNet's one-to-one matching{gaps}. No unlabelled image was used."
        return (
            f"Consistent-Point ({settings.framework}, Position Aggregation with K = {settings.neighbours}, "
            f"{'with' if settings.calibrate else 'without'} uncertainty calibration), "
            f"after a supervised first {settings.burn_in:.0%} of the run."
        )

    def _answers(self, images: Tensor, step: Step) -> list[Proposals]:
        students = [self._propose, self.partner.propose] if self._crossed else [self._propose]
        with step.autocast():
            return [propose(images, mosaic=step.labelled.settings.mosaic) for propose in students]

    def _shown_to_teacher(self, crops: int, step: Step) -> slice:
        """Whole mosaics, where there are any, so that both networks see the same pictures."""
        share = self.settings.teacher_share if self.distillation else 1
        together = 1 if not step.labelled.settings.mosaic else 4 if crops % 4 == 0 else crops
        return slice(together * max(1, round(share * crops / together)))

    def _guide(self, images: Tensor, step: Step) -> Proposals | None:
        with step.autocast():
            mosaic = step.labelled.settings.mosaic
            return self.distillation.teacher.propose(images, mosaic=mosaic) if self.distillation else None

    def _imitate(self, answer: Proposals, guide: Proposals, step: Step) -> tuple[Tensor, Tensor]:
        assert self.distillation
        answer = answer.of(torch.arange(len(guide.logits), device=guide.logits.device))
        counts, sizes = imitation_losses(answer, guide, self.settings.total_weight)
        with step.autocast():
            return counts + self.settings.size_weight * sizes, self.distillation.unlikeness(answer, guide)

    def _taught_loss(
        self, answers: list[Proposals], images: Tensor, guide: Proposals | None, region: Tensor, step: Step
    ) -> tuple[Tensor, Tensor]:
        """The loss in the cells that have no labels, and the pseudo-points in a crop."""
        mirror = self.settings.student_mirror and not self._crossed and not guide
        with torch.no_grad():
            teachers = [guide] if guide else answers[::-1]
            if not self._crossed and not guide:
                with step.autocast():
                    teachers = [self.partner.eval().propose(images.flip(2) if mirror else images)]
            targets = [self._taught_targets(teacher, region, mirror) for teacher in teachers]
        parts = [self._losses(*pair)["loss"] for pair in zip(answers, targets, strict=True)]
        return torch.stack(parts).sum(), (targets[0].weights > 0).sum() / len(images)

    def _taught_targets(self, teacher: Proposals, region: Tensor, mirror: bool) -> Targets:
        heads, weights = pseudo_points(
            teacher, self.settings.neighbours, region.flip(2) if mirror else region
        )
        density = torch.zeros_like(region) if teacher.density is None else teacher.density.detach()
        if mirror:
            heads, density = mirrored(heads, STRIDE * region.shape[2]), density.flip(2)
        weights = weights if self.settings.calibrate else (weights > 0).float()
        return Targets(heads, weights, density, region, region * (density < _DOUBTFUL_CELL))

    def _losses(self, proposals: Proposals, targets: Targets) -> dict[str, Tensor]:
        settings, heads = self.settings, targets.heads
        if proposals.density is not None:
            sums = compact_losses(proposals, targets, settings.total_weight)
            figures = {name: value / len(targets.density) for name, value in sums.items()}
            weighted = [getattr(settings, f"{name}_weight") * value for name, value in figures.items()]
            return figures | {"loss": torch.stack(weighted).sum()}
        matches = match(proposals, heads, settings.distance_weight, settings.match_window)
        background = settings.background_weight * targets.background.flatten(1)
        figures = {
            "classification": losses.classification_loss(
                proposals, matches, background.repeat_interleave(ANCHORS_PER_CELL, 1), targets.weights
            ),
            "location": losses.location_loss(proposals, matches, heads),
        }
        loss = figures["classification"] + settings.location_weight * figures["location"]
        if settings.neighbour_weight:
            figures["neighbours"] = losses.neighbour_loss(proposals, matches, heads)
            loss = loss + settings.neighbour_weight * figures["neighbours"]
        return figures | {"loss": loss}


def _labelled_targets(crops: Crops, known: Tensor) -> Targets:
    heads = crops.heads
    return Targets(heads, torch.ones_like(heads.sizes), heads_per_cell(heads, known), known, known)
