import os
import subprocess
import sys

import onnx
import pytest
import scan_cases
import torch

from crowdzoo.backends.quiet import import_onnxruntime, import_openvino
from crowdzoo.backends.runtimes import installed_onnx_backends
from crowdzoo.nets.scan import ONNX_OPERATORS, selective_scan
from crowdzoo.nets.scan.standard import expand_scans

both_ways = pytest.mark.parametrize("reverse", [False, True])


@both_ways
@pytest.mark.parametrize("case", scan_cases.CASES)
def test_the_parallel_form(case, reverse):
    scan_cases.check_values_and_gradients(selective_scan, case, reverse)


def test_the_backward_pass_keeps_the_inputs_alone():
    inputs, kept = [tensor.requires_grad_() for tensor in scan_cases.inputs("ordinary")], []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.data_ptr()), print):
        selective_scan(*inputs, False)
    assert kept == [tensor.data_ptr() for tensor in inputs]


@both_ways
@pytest.mark.parametrize("backend", installed_onnx_backends())
def test_the_onnx_form_at_any_size(backend, reverse):
    graph = expand_scans(
        onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "crowdzoo": 1]>
        scan (float[p,n,l,e] u, float[p,n,l,e] delta, float[e] rate, float[p,n,l,1] b, float[p,n,l,1] c)
        => (float[p,n,l,e] y) {{ y = crowdzoo.{ONNX_OPERATORS[reverse]} (u, delta, rate, b, c) }}""")
    )
    assert {node.domain for node in graph.graph.node} == {""}
    if backend == "openvino":
        core = import_openvino().Core()
        run = core.compile_model(
            core.read_model(graph.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
        )
    else:
        session = import_onnxruntime().InferenceSession(
            graph.SerializeToString(), providers=["CPUExecutionProvider"]
        )
        run = lambda feed: session.run(None, feed)  # noqa: E731
    for case in scan_cases.CASES:
        inputs = scan_cases.inputs(case)
        y = run({name: t.numpy() for name, t in zip(("u", "delta", "rate", "b", "c"), inputs, strict=True)})[
            0
        ]
        scan_cases.assert_near(torch.tensor(y), scan_cases.plain_loop(*(t.double() for t in inputs), reverse))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_triton_kernels(device):
    """On the CPU through Triton's interpreter, which must be chosen before Triton is imported."""
    pytest.importorskip("triton")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    done = subprocess.run(
        [sys.executable, scan_cases.__file__, device], env=environment, capture_output=True, text=True
    )
    assert done.stdout == "checked 16\n", done.stderr


@pytest.mark.parametrize("name", ["forward_kernel", "backward_kernel"])
def test_the_triton_kernels_compile_for_a_gpu(name, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from crowdzoo.nets.scan import fused

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel, constants = (
        getattr(fused, name),
        {"REVERSE": True, "CHUNK": fused.CHUNK, "CHANNELS": fused.CHANNELS},
    )
    types = {
        n: "constexpr" if n in constants else "*fp32" if n.endswith("_at") else "i32"
        for n in kernel.arg_names
    }
    source = triton.compiler.ASTSource(kernel, types, constants)
    assert triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32)).asm["cubin"]
