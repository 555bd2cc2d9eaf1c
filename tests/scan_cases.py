"""The scan as a plain float64 loop, and inputs that strain it. As a script, it checks the Triton kernels."""

import sys

import torch

# name: places in a line, lines, channels, the lowest and highest power of ten of -delta x rate
CASES = {
    "ordinary": (5, 7, 3, -3, 0),
    "one step": (1, 1, 2, -1, 0),
    "one line": (9, 1, 2, -1, 0),
    "one place": (1, 9, 2, -1, 0),
    "long, decays near 1": (64, 48, 1, -7, -4),
    "decays near 0": (11, 13, 2, 1, 3),
    "long, both at once": (40, 30, 1, -7, 3),
    "many channels": (10, 7, 19, -2, 0),
}


def inputs(case):
    places, lines, channels, low, high = CASES[case]
    torch.manual_seed(0)
    shape = (places, 2 if places * lines * channels < 200 else 1, lines)
    rate = -torch.rand(channels) - 0.5
    delta = 10 ** torch.empty(*shape, channels).uniform_(low, high)
    return [torch.randn(*shape, channels), delta, rate, torch.randn(*shape, 1), torch.randn(*shape, 1)]


def plain_loop(u, delta, rate, b, c, reverse):
    places, _, lines, _ = u.shape
    steps = [t.permute(2, 0, 1, 3).flatten(0, 1).unbind() for t in (u, delta, b, c)]
    state, outputs, order = 0, [], -1 if reverse else 1
    for u_t, delta_t, b_t, c_t in list(zip(*steps, strict=True))[::order]:
        state = (delta_t * rate).exp() * state + delta_t * b_t * u_t
        outputs.append(c_t * state)
    return torch.stack(outputs[::order]).unflatten(0, (lines, places)).permute(1, 2, 0, 3)


def assert_near(ours, exact):
    assert (ours.cpu() - exact).abs().max() <= 1e-4 * exact.abs().max() + 1e-9


def check_values_and_gradients(scan, case, reverse, device="cpu"):
    ours = [t.to(device).requires_grad_() for t in inputs(case)]
    exact = [t.double().requires_grad_() for t in inputs(case)]
    y, wanted, weights = scan(*ours, reverse), plain_loop(*exact, reverse), torch.randn(ours[0].shape)
    assert_near(y, wanted)
    y.backward(weights.to(device))
    wanted.backward(weights.double())
    for tensor, reference in zip(ours, exact, strict=True):
        assert_near(tensor.grad, reference.grad)


if __name__ == "__main__":
    from crowdzoo.nets.scan.fused import FusedScan

    for name in CASES:
        for backwards in (False, True):
            check_values_and_gradients(FusedScan.apply, name, backwards, sys.argv[1])
    print("checked", 2 * len(CASES))
