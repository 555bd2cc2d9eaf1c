"""Taste More, Taste Better (arXiv 2503.17984): a mean teacher on masked and on inpainted images."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from crowdzoo._util.records import read_record
from crowdzoo.errors import CrowdzooError, require
from crowdzoo.nets import CountingNetwork
from crowdzoo.nets.tmtb import TMTB, Estimate
from crowdzoo.training.methods.base import Method, MovingAverage, Step, Workplace
from crowdzoo.training.methods.count_loss import count_loss
from crowdzoo.training.methods.teacher import Teacher
from crowdzoo.training.methods.tmtb import losses, views
from crowdzoo.training.methods.tmtb.inpainters import InpaintingSettings
from crowdzoo.training.methods.tmtb.rounds import InpaintingRounds
from crowdzoo.training.methods.tmtb.targets import DensityTargets, count_classes
from crowdzoo.training.recipe import require_within
from crowdzoo.training.sampling.colour import recolour
from crowdzoo.training.sampling.crops import Crops, crops_with_gaps
from crowdzoo.training.sampling.store import upload
from crowdzoo.training.sampling.window import Window


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's. Times are shares of the run, which there has 1,000 epochs."""

    name: Literal["tmtb"]
    sigma: tuple[float, float] = (0.0, 1e4)
    """The limits, in pixels, of a head's geometry-adaptive width."""
    structure_weight: float = 1.0
    total_variation_weight: float = 0.01
    class_weight: float = 1.0
    count_weight: float = 0.0
    total_weight: float = 0.0
    teacher: str = ""
    """A finished point model, whose count map is the target in a labelled image's ignored regions."""
    unlabelled_weight: float = 1.0
    """0 trains on the labelled images only."""
    hidden_share: float = 0.3
    teacher_decay: float = 0.97
    burn_in: float = 0.0
    ramp: float = 0.02
    """After the burn-in, the unlabelled losses grow to their full weight over this long."""
    trust_decay: float = 0.1
    """The paper's T: how long until inpainted cells of unsteady class count for little."""
    weigh_inconsistency: bool = True
    """Off, every inpainted cell counts alike."""
    inpainting: InpaintingSettings = InpaintingSettings()  # noqa: RUF009 (frozen)

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "hidden_share", "teacher_decay", "burn_in")
        require_within(self, 1e-6, 1, "ramp", "trust_decay")
        require_within(self, 0, 1e6, "sigma", "structure_weight", "total_variation_weight", "class_weight")
        require_within(self, 0, 1e6, "count_weight", "total_weight", "unlabelled_weight")
        if not self.sigma[1] >= max(self.sigma[0], 0.1):
            raise ValueError("sigma must be [least, most]")


class TasteMoreTasteBetter(Method):
    name = "tmtb"
    network: TMTB
    teacher: TMTB
    inpainted_crops: Tensor

    def __init__(self, table: dict[str, Any], make_network: Callable[[], CountingNetwork]) -> None:
        super().__init__(table, make_network)
        self.settings = settings = read_record(Settings, table, "method")
        self.uses_unlabelled = settings.unlabelled_weight > 0
        if self.uses_unlabelled and settings.inpainting.kind == "diffusion":
            require("inpaint", "diffusers", "transformers")
        network, teacher = make_network(), make_network().requires_grad_(False)
        if not isinstance(network, TMTB) or not isinstance(teacher, TMTB):
            raise CrowdzooError("TMTB trains networks of the tmtb family only")
        if network.context:  # no loss here reads it, and several processes wait for every gradient
            network.context.presence.requires_grad_(False)
        self.network, self.teacher = network, teacher
        self.register_buffer("inpainted_crops", torch.tensor(0))
        self._following = MovingAverage(teacher, network)
        self._targets = DensityTargets(settings.sigma)
        self._helper = Teacher(settings.teacher) if settings.teacher else None
        self._rounds: InpaintingRounds | None = None

    @contextmanager
    def working_in(self, workplace: Workplace) -> Iterator[None]:
        if not self.uses_unlabelled or self.settings.inpainting.kind == "none":
            yield
            return
        with closing(InpaintingRounds(self.settings.inpainting, workplace)) as self._rounds:
            yield

    def forward(self, step: Step) -> dict[str, Tensor]:
        settings, labelled = self.settings, step.labelled.draw(step.batch_number, step.rng)
        figures = self._supervised(labelled, step)
        if not self.uses_unlabelled or step.progress < settings.burn_in:
            return figures
        elapsed, windows = step.progress - settings.burn_in, {"labelled": labelled.windows}
        if step.unlabelled:
            unlabelled = step.unlabelled.draw(step.batch_number, step.rng)
            windows["unlabelled"] = unlabelled.windows
            figures["consistency"] = self._consistency_loss(_weak_view(unlabelled.images, step), step)
        if (inpainted := self._inpainted(windows, step)) is not None:
            self.inpainted_crops += len(inpainted)
            figures["inpainted"] = self._inpainted_loss(inpainted, elapsed / settings.trust_decay, step)
        weight = settings.unlabelled_weight * losses.ramp(elapsed / settings.ramp)
        unsupervised = figures.get("consistency", 0) + figures.get("inpainted", 0)
        return figures | {"loss": figures["loss"] + weight * unsupervised}

    def after_step(self, step: Step) -> None:
        self._following.update_at_step(step.index, self.settings.teacher_decay)
        elapsed = step.progress - self.settings.burn_in
        if self._rounds and elapsed >= 0 and step.index + 1 >= step.steps_per_epoch:
            self._rounds.attend(int(elapsed / self.settings.inpainting.refresh), self.network)

    def describe(self, semi_supervised: bool) -> str:
        settings, inpainting, crops = self.settings, self.settings.inpainting, int(self.inpainted_crops)
        parts = ["TMTB's density and count-class losses"]
        if settings.count_weight:
            parts.append("a Poisson count loss that is not in the paper")
        if settings.teacher:
            parts.append(f"the count map of {Path(settings.teacher).name} where labels are missing")
        if semi_supervised:
            parts.append("its mean teacher on masked unlabelled crops")
        painter = inpainting.model_name if inpainting.kind == "diffusion" else "mixing, not by diffusion"
        parts.append(
            f"{crops:,} crops with backgrounds replaced by {painter}" if crops else "no inpainted crops"
        )
        return "; ".join(parts) + "."

    def _supervised(self, crops: Crops, step: Step) -> dict[str, Tensor]:
        settings, device = self.settings, crops.images.device
        target = self._targets(step.labelled.store, crops.windows, crops.images.shape[1], device)
        known = upload(crops.known, device)
        if self._helper and not crops.known.all():
            gapped = upload(crops_with_gaps(crops.known), device)
            with step.autocast():
                taught = self._helper.propose(crops.images[gapped]).density
            assert taught is not None
            target[gapped] = torch.where(known[gapped], target[gapped], taught)
            known = torch.ones_like(known)
        density, logits = _estimate(self.network, step.spoiled(crops), step)
        target = torch.where(known, target, density.detach())
        classes = functional.cross_entropy(logits, count_classes(target), reduction="none")
        figures = {
            "structure": losses.structure_loss(density, target),
            "total_variation": losses.total_variation_loss(density, target),
            "class": (classes * known).mean(),
            "count": count_loss(density, target, cell_weight=0.5, total_weight=settings.total_weight),
        }
        weighted = [getattr(settings, f"{name}_weight") * value for name, value in figures.items()]
        return figures | {"loss": torch.stack(weighted).sum()}

    def _consistency_loss(self, weak: Tensor, step: Step) -> Tensor:
        strong = views.strong_view(weak, step.rng)
        masked, hidden = views.hide_patches(strong, self.settings.hidden_share, self.network.mean, step.rng)
        taught = _estimate(self.teacher, weak, step)
        return losses.disagreement(_estimate(self.network, masked, step), taught, hidden)

    def _inpainted(self, windows: dict[str, list[Window]], step: Step) -> Tensor | None:
        """Some of this step's crops again, from their images' newest repaintings."""
        if self._rounds is None:
            return None
        candidates = [(group, window) for group, own in windows.items() for window in own]
        planes = []
        for place in step.rng.permutation(len(candidates)):
            group, window = candidates[place]
            if (image := self._rounds.newest(group, window.image)) is not None:
                planes.append(step.labelled.cut(image, window))
            if len(planes) == self.settings.inpainting.crops:
                break
        if not planes:
            return None
        return _weak_view(torch.stack(planes).to(self.network.mean).permute(0, 2, 3, 1), step)

    def _inpainted_loss(self, weak: Tensor, time: float, step: Step) -> Tensor:
        strong = views.strong_view(weak, step.rng)
        taught = _estimate(self.teacher, weak, step)
        weights = torch.ones_like(taught.density)
        if self.settings.weigh_inconsistency:
            strong_logits = _estimate(self.teacher, strong, step).logits
            weights = losses.inconsistency_weights(taught.logits, strong_logits, time)
        return losses.disagreement(_estimate(self.network, strong, step), taught, weights)


def _weak_view(images: Tensor, step: Step) -> Tensor:
    return recolour(images, 0, step.labelled.settings.grey_share, step.rng)


def _estimate(network: TMTB, images: Tensor, step: Step) -> Estimate:
    with step.autocast():
        return network.estimate(images)
