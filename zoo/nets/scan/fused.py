"""The scan as Triton kernels for CUDA. Only each chunk's entering state is kept for the backward pass."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

CHUNK, CHANNELS = 64, 16  # the steps and channels that a program holds at once
_FEWEST_CHANNELS = 4
_PROGRAMS_PER_UNIT = 2


class FusedScan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, u: Tensor, delta: Tensor, rate: Tensor, b: Tensor, c: Tensor, reverse: bool
    ) -> Tensor:
        inputs = [tensor.contiguous() for tensor in (u, delta, rate, b, c)]
        places, batch, lines, channels = u.shape
        y = torch.empty_like(inputs[0])
        entering = u.new_empty(batch, triton.cdiv(places * lines, CHUNK), channels)
        block = _channels_at_once(u)
        ctx.grid, ctx.sizes = (batch, triton.cdiv(channels, block)), (*u.shape, reverse, CHUNK, block)
        with torch.cuda.device_of(u):
            forward_kernel[ctx.grid](*inputs, entering, y, *ctx.sizes)
        ctx.save_for_backward(*inputs, entering)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        u = ctx.saved_tensors[0]
        of_u, of_delta = torch.empty_like(u), torch.empty_like(u)
        # Each program writes its own part of these sums: atomic adds would make runs differ.
        of_rate = u.new_empty(u.shape[1], u.shape[3])
        of_b, of_c = (u.new_empty(*u.shape[:3], ctx.grid[1]) for _ in range(2))
        with torch.cuda.device_of(u):
            backward_kernel[ctx.grid](
                *ctx.saved_tensors, gradient.contiguous(), of_u, of_delta, of_rate, of_b, of_c, *ctx.sizes
            )
        return of_u, of_delta, of_rate.sum(0), of_b.sum(3, keepdim=True), of_c.sum(3, keepdim=True), None


def _channels_at_once(u: Tensor) -> int:
    """Fewer in a small batch, whose programs would otherwise leave most of the GPU idle."""
    _, batch, _, channels = u.shape
    units = torch.cuda.get_device_properties(u.device).multi_processor_count if u.is_cuda else 1
    spread = max(_FEWEST_CHANNELS, batch * channels // (_PROGRAMS_PER_UNIT * units))
    return min(CHANNELS, triton.next_power_of_2(min(spread, channels)))


@triton.jit
def _then(decay: tl.tensor, value: tl.tensor, next_decay: tl.tensor, next_value: tl.tensor) -> tl.tensor:
    return decay * next_decay, value * next_decay + next_value


@triton.jit
def _locate(
    step: tl.tensor, places: tl.tensor, batch: tl.tensor, lines: tl.tensor, REVERSE: tl.constexpr
) -> tl.tensor:
    """The row that each step has in the folded tensors, and whether the sequence has that step."""
    exists = step < places * lines
    if REVERSE:
        step = places * lines - 1 - step
    return (((step % places) * batch + tl.program_id(0)).to(tl.int64) * lines + step // places), exists


@triton.jit
def _inputs(
    u_at: tl.tensor, delta_at: tl.tensor, b_at: tl.tensor, c_at: tl.tensor,
    row: tl.tensor, exists: tl.tensor, cell: tl.tensor, is_cell: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """A chunk's u, delta, b and c. Steps past the end read as 0, which leaves the state as it is."""
    u, delta = tl.load(u_at + cell, is_cell, 0.0), tl.load(delta_at + cell, is_cell, 0.0)
    b, c = tl.load(b_at + row, exists, 0.0)[:, None], tl.load(c_at + row, exists, 0.0)[:, None]
    return u, delta, b, c


@triton.jit
def _states(decay: tl.tensor, added: tl.tensor, entering: tl.tensor) -> tl.tensor:
    kept, within = tl.associative_scan((decay, added), 0, _then)
    return within + kept * entering[None, :]


@triton.jit
def _row(values: tl.tensor, place: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, CHUNK)[:, None] == place, values, 0.0), 0)


@triton.jit
def forward_kernel(
    u_at: tl.tensor, delta_at: tl.tensor, rate_at: tl.tensor, b_at: tl.tensor, c_at: tl.tensor,
    entering_at: tl.tensor, y_at: tl.tensor, places: tl.tensor, batch: tl.tensor, lines: tl.tensor,
    channels: tl.tensor, REVERSE: tl.constexpr, CHUNK: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    is_channel = channel < channels
    rate = tl.load(rate_at + channel, is_channel, 0.0)[None, :]
    chunks = tl.cdiv(places * lines, CHUNK)
    state = tl.zeros((CHANNELS,), tl.float32)
    for chunk in range(chunks):
        row, exists = _locate(chunk * CHUNK + tl.arange(0, CHUNK), places, batch, lines, REVERSE)
        cell, is_cell = row[:, None] * channels + channel[None, :], exists[:, None] & is_channel[None, :]
        u, delta, b, c = _inputs(u_at, delta_at, b_at, c_at, row, exists, cell, is_cell)
        tl.store(entering_at + (tl.program_id(0) * chunks + chunk) * channels + channel, state, is_channel)
        states = _states(tl.exp(delta * rate), delta * b * u, state)
        tl.store(y_at + cell, c * states, is_cell)
        state = _row(states, CHUNK - 1, CHUNK)


@triton.jit
def backward_kernel(
    u_at: tl.tensor, delta_at: tl.tensor, rate_at: tl.tensor, b_at: tl.tensor, c_at: tl.tensor,
    entering_at: tl.tensor, gradient_at: tl.tensor, of_u_at: tl.tensor, of_delta_at: tl.tensor,
    of_rate_at: tl.tensor, of_b_at: tl.tensor, of_c_at: tl.tensor, places: tl.tensor, batch: tl.tensor,
    lines: tl.tensor, channels: tl.tensor, REVERSE: tl.constexpr, CHUNK: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    is_channel = channel < channels
    rate = tl.load(rate_at + channel, is_channel, 0.0)[None, :]
    chunks = tl.cdiv(places * lines, CHUNK)
    of_later_state = tl.zeros((CHANNELS,), tl.float32)
    of_rate = tl.zeros((CHANNELS,), tl.float32)
    for done in range(chunks):
        chunk = chunks - 1 - done
        step = chunk * CHUNK + tl.arange(0, CHUNK)
        row, exists = _locate(step, places, batch, lines, REVERSE)
        cell, is_cell = row[:, None] * channels + channel[None, :], exists[:, None] & is_channel[None, :]
        u, delta, b, c = _inputs(u_at, delta_at, b_at, c_at, row, exists, cell, is_cell)
        gradient = tl.load(gradient_at + cell, is_cell, 0.0)
        entering = tl.load(
            entering_at + (tl.program_id(0) * chunks + chunk) * channels + channel, is_channel, 0.0
        )

        # What each step remembers of the one before. Subtracting its input from its state would cancel.
        last_row = _locate(tl.maximum(step - 1, 0), places, batch, lines, REVERSE)[0]
        last_cell, has_last = last_row[:, None] * channels + channel[None, :], exists & (step % CHUNK > 0)
        is_last_cell = has_last[:, None] & is_channel[None, :]
        last_added = tl.load(u_at + last_cell, is_last_cell, 0.0) * tl.load(
            delta_at + last_cell, is_last_cell, 0.0
        )
        last_added *= tl.load(b_at + last_row, has_last, 0.0)[:, None]
        decay = tl.exp(delta * rate)
        remembered = _states(decay, decay * last_added, entering)
        states = remembered + delta * b * u

        next_row, next_exists = _locate(step + 1, places, batch, lines, REVERSE)
        next_cell = next_row[:, None] * channels + channel[None, :]
        next_delta = tl.load(delta_at + next_cell, next_exists[:, None] & is_channel[None, :], 0.0)
        kept, within = tl.associative_scan((tl.exp(next_delta * rate), gradient * c), 0, _then, reverse=True)
        of_states = within + kept * of_later_state[None, :]
        of_later_state = _row(of_states, 0, CHUNK)

        of_exponents = of_states * remembered
        of_rate += tl.sum(of_exponents * delta, 0)
        tl.store(of_u_at + cell, of_states * delta * b, is_cell)
        tl.store(of_delta_at + cell, of_states * b * u + of_exponents * rate, is_cell)
        part = row * tl.num_programs(1) + tl.program_id(1)
        tl.store(of_b_at + part, tl.sum(of_states * delta * u, 1), exists)
        tl.store(of_c_at + part, tl.sum(gradient * states, 1), exists)
    tl.store(of_rate_at + tl.program_id(0) * channels + channel, of_rate, is_channel)
