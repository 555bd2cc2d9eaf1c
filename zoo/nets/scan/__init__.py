"""Mamba's selective scan with a state of size 1, as one operation in three forms.

    h[t] = exp(delta[t] rate) h[t - 1] + delta[t] b[t] u[t],    y[t] = c[t] h[t],    from h = 0

An image's sequence is its lines end to end, and it stays folded that way: (place in line, batch, line,
channel). All lines can then be scanned at once and joined afterwards, in height + width steps.
"""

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
    if u.is_cuda and is_installed("triton"):
        from crowdzoo.nets.scan.fused import FusedScan

        return FusedScan.apply(*inputs, reverse)
    return ParallelScan.apply(*inputs, reverse)
