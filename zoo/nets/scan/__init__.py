"""Mamba's selective scan with a state of size 1, as one operation in three forms.

    h[t] = exp(delta[t] rate) h[t - 1] + delta[t] b[t] u[t],    y[t] = c[t] h[t],    from h = 0

An image's sequence is its lines end to end, and it stays folded that way: (place in line, batch, line,
channel). All lines can then be scanned at once and joined afterwards, in height + width steps.
"""

import functools
import logging

import torch
from torch import Tensor

from crowdzoo.errors import is_installed
from crowdzoo.nets.scan.parallel import ParallelScan

ONNX_DOMAIN = "crowdzoo"
ONNX_OPERATORS = {False: "ScanForwards", True: "ScanBackwards"}


def softplus(values: Tensor) -> Tensor:
    """PyTorch's own is exported with a guard for large values, which costs two more passes over them."""
    if torch.onnx.is_in_onnx_export():
        return torch.onnx.ops.symbolic("::Softplus", [values], dtype=values.dtype, shape=values.shape)
    return torch.nn.functional.softplus(values)


def selective_scan(u: Tensor, delta: Tensor, rate: Tensor, b: Tensor, c: Tensor, reverse: bool) -> Tensor:
    """`u` and `delta` are (place, batch, line, channel); `b` and `c` have one channel; `rate` is (channel).

    Always in float32: narrower types cannot tell a decay of 0.999 from 1.
    """
    inputs = [tensor.float() for tensor in (u, delta, rate, b, c)]
    if torch.onnx.is_in_onnx_export():  # a placeholder, which `standard.expand_scans` fills in
        name = f"{ONNX_DOMAIN}::{ONNX_OPERATORS[reverse]}"
        return torch.onnx.ops.symbolic(name, inputs, dtype=torch.float32, shape=u.shape, version=1)
    if u.is_cuda and _triton_works(u.device):
        from crowdzoo.nets.scan.fused import FusedScan

        return FusedScan.apply(*inputs, reverse)
    return ParallelScan.apply(*inputs, reverse)


@functools.cache
def _triton_works(device: torch.device) -> bool:
    """It needs a C compiler at first use, which slim containers lack. It must also be right."""
    if not is_installed("triton"):
        return False
    try:
        from crowdzoo.nets.scan.fused import FusedScan

        with torch.inference_mode(False), torch.enable_grad():
            u = torch.linspace(0.1, 1, 9 * 11 * 16, device=device).view(9, 1, 11, 16)
            inputs = [t.clone().requires_grad_() for t in (u, u / 10, -u[0, 0, 0], u[..., :1], u[..., 1:2])]
            answers = [form.apply(*inputs, True) for form in (FusedScan, ParallelScan)]
            fused, parallel = ((y, *torch.autograd.grad(y, inputs, u)) for y in answers)
        torch.testing.assert_close(fused, parallel, rtol=1e-3, atol=1e-4)
    except Exception as error:  # Triton's, the compiler's and the comparison's share no base
        logging.getLogger(__name__).warning(
            "Using the slower scan, since Triton's does not work here: %s", error
        )
        return False
    return True
