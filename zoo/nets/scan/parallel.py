"""The scan in plain PyTorch, for any device. The backward pass keeps the inputs alone, and scans again."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

SMALLEST_DECAY = 1e-18  # a smaller product has no effect, and subnormal numbers are slow


class ParallelScan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, u: Tensor, delta: Tensor, rate: Tensor, b: Tensor, c: Tensor, reverse: bool
    ) -> Tensor:
        ctx.save_for_backward(u, delta, rate, b, c)
        ctx.reverse = reverse
        return _accumulate(_decays(delta, rate), (delta * b).mul_(u), reverse).mul_(c)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        u, delta, rate, b, c = ctx.saved_tensors
        decays = _decays(delta, rate)
        states = _accumulate(decays.clone(), (delta * b).mul_(u), ctx.reverse)
        # A state reaches the loss through its own output and through the next state.
        of_states = _accumulate(_previous(decays, not ctx.reverse), gradient * c, not ctx.reverse)
        of_exponents = _previous(states, ctx.reverse).mul_(decays).mul_(of_states)
        of_steps = of_states * u
        return (
            of_states.mul_(delta).mul_(b),
            (of_steps * b).addcmul_(of_exponents, rate),
            of_exponents.mul_(delta).sum((0, 1, 2)),
            of_steps.mul_(delta).sum(3, keepdim=True),
            states.mul_(gradient).sum(3, keepdim=True),
            None,
        )


def _decays(delta: Tensor, rate: Tensor) -> Tensor:
    return (delta * rate).exp_().clamp_(min=SMALLEST_DECAY)


def _accumulate(decays: Tensor, values: Tensor, reverse: bool) -> Tensor:
    """h = decay h + value, in place of `values`. It only multiplies decays: dividing by them overflows."""
    order = -1 if reverse else 1
    kept, sums = decays.unbind(0)[::order], values.unbind(0)[::order]
    for place in range(1, len(sums)):
        sums[place].addcmul_(kept[place], sums[place - 1])
        kept[place].mul_(kept[place - 1]).clamp_(min=SMALLEST_DECAY)
    entering = torch.zeros_like(sums[-1])
    by_line = [tensor.unbind(1)[::order] for tensor in (entering, sums[-1], kept[-1])]
    for following, state, own, decay in zip(by_line[0][1:], *by_line, strict=False):
        torch.addcmul(own, decay, state, out=following)
    return values.addcmul_(decays, entering)


def _previous(values: Tensor, reverse: bool) -> Tensor:
    """Each step's predecessor along the sequence, and 0 before the first."""
    earlier, later = (slice(1, None), slice(-1)) if reverse else (slice(-1), slice(1, None))
    first, last = (-1, 0) if reverse else (0, -1)
    shifted = torch.empty_like(values)
    shifted[later] = values[earlier]
    shifted[first, :, later] = values[last, :, earlier]
    shifted[first, :, first] = 0
    return shifted
