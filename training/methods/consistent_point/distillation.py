"""Learning from a finished, larger model: its count map, its sizes and its features, on the same crops."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crowdzoo.errors import CrowdzooError
from crowdzoo.nets.p2pnet import P2PNet, Proposals
from crowdzoo.training.methods.consistent_point.compact import crop_shares
from crowdzoo.training.methods.count_loss import crop_count_losses
from crowdzoo.training.methods.teacher import Teacher

_FINE_SAMPLING = 3  # neighbouring cells say much the same


class Distillation(nn.Module):
    """Its weights translate the student's features into the teacher's."""

    def __init__(self, teacher: str, student: P2PNet) -> None:
        super().__init__()
        if not student.settings.sizes:
            raise CrowdzooError("method.teacher needs a student that gives head sizes")
        self.teacher = Teacher(teacher)
        self.translations = nn.ModuleList(
            nn.Conv2d(*widths, 1)
            for widths in zip(student.feature_widths, self.teacher.network.feature_widths, strict=True)
        )

    def unlikeness(self, student: Proposals, teacher: Proposals) -> Tensor:
        """Of their features, from 0 to 2 at each stride."""
        every, gaps = (_FINE_SAMPLING, 1), []
        for translate, own, wanted, n in zip(
            self.translations, student.features, teacher.features, every, strict=True
        ):
            own, wanted = translate(own[: len(wanted), :, ::n, ::n]), wanted[..., ::n, ::n]
            gaps.append(1 - functional.cosine_similarity(own.float(), wanted.float()).mean())
        return torch.stack(gaps).sum()


def imitation_losses(student: Proposals, teacher: Proposals, total_weight: float) -> tuple[Tensor, Tensor]:
    """Of the count map, and of the sizes where the teacher sees people. Each is a mean over the crops."""
    assert student.density is not None and teacher.density is not None
    assert student.log_sizes is not None and teacher.log_sizes is not None
    shares = crop_shares(teacher.density) / len(teacher.density)
    sizes = ((student.log_sizes - teacher.log_sizes).abs() * teacher.density).sum((1, 2))
    return crop_count_losses(student.density, teacher.density, total_weight) @ shares, sizes @ shares
