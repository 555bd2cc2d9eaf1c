import hashlib
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import crowdzoo
from crowdzoo import CrowdzooError
from crowdzoo.backends import Backend, gpu, probe, tensorrt
from crowdzoo.backends.quiet import import_onnxruntime
from crowdzoo.backends.runtimes import installed_onnx_backends
from crowdzoo.catalogue import find_model
from crowdzoo.export import quantize
from crowdzoo.scenes import draw_scene
from crowdzoo.training.metrics import count_matches

FAMILIES = pytest.mark.parametrize("name", ["consistent-point-small", "tmtb-small"])
needs_gpu = pytest.mark.skipif(not gpu.is_present(), reason="no NVIDIA GPU")
CARD = gpu.Card(0, "Some GPU", "8.9", 13000)


def assert_same_heads(result, expected, radius):
    assert abs(result.count - expected.count) <= 1 + 0.03 * expected.count
    assert count_matches(result.points, expected.points, radius) >= 0.9 * expected.count > 0


@FAMILIES
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_reduced_exports_and_their_engines(cli, write_scenes, name, precision):
    pytest.importorskip("tensorrt_rtx")
    done = cli(
        "export",
        "--model",
        name,
        "--precision",
        precision,
        "--trt",
        "--data",
        write_scenes(Path("set"), 4),
        "--out",
        "out",
    )
    file, engine = map(Path, done.out.splitlines())
    assert sorted(Path("out").iterdir()) == [engine, file] and file.name == f"{name}-{precision}.onnx"
    assert ("has not been run" if not gpu.is_present() else "Building") in done.err
    assert find_model(engine).config.export.precision == precision

    onnx.checker.check_model(file, full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(file)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    by_operator = {
        kind: {types[n.output[0]] for n in graph.node if n.op_type == kind}
        for kind in ("Conv", "Loop", "ReduceSum", "Softplus", "QuantizeLinear")
    }
    assert by_operator["Loop"] | by_operator["ReduceSum"] | by_operator["Softplus"] == {
        onnx.TensorProto.FLOAT
    }
    assert by_operator["Conv" if precision == "fp16" else "QuantizeLinear"] == {
        10 if precision == "fp16" else 3
    }

    image = draw_scene(60, 2600, 300, seed=2)[0]  # float16 skips integers above 2048
    expected = crowdzoo.load(name, precision="fp32").predict(image)
    for backend in installed_onnx_backends():
        reduced = crowdzoo.load(file, backend=backend, device="cpu")
        assert reduced.backend.precision == precision
        assert_same_heads(reduced.predict(image), expected, 0.3 if precision == "fp16" else 4)
    assert (
        f"was exported in {precision}" in cli("predict", "x.jpg", "--model", file, "--precision", "fp32").err
    )


@FAMILIES
def test_a_fixed_size_and_batch(cli, photo, name):
    pytest.importorskip("tensorrt_rtx")
    file, engine = cli("export", "--model", name, "--size", "480x352", "--batch", 2, "--trt").out.splitlines()
    assert [axis.dim_value for axis in onnx.load(file).graph.input[0].type.tensor_type.shape.dim] == [
        2,
        352,
        480,
        3,
    ]
    assert find_model(engine).config.export.size == (480, 352)
    Image.open(photo).crop((0, 0, 200, 200)).save("other.png")
    done = cli("predict", photo, photo, photo, "other.png", "--model", file, "--json")
    source = crowdzoo.load(find_model(name).onnx)
    assert [line["count"] for line in done.lines] == [source.predict(photo).count] * 3
    assert "takes 480 x 352 only, not 200 x 200" in done.err


def test_int8_joins_its_folder_and_auto_then_uses_it(cli, photo, write_scenes):
    shutil.copytree(find_model(None).folder, "mine", ignore=shutil.ignore_patterns("*int8*"))
    assert "--precision int8 --data" in cli("predict", photo, "--model", "mine", "--precision", "int8").err
    assert "Add --data" in cli("export", "--model", "mine", "--precision", "int8").err
    assert (
        cli(
            "export",
            "--model",
            "mine",
            "--precision",
            "int8",
            "--data",
            write_scenes(Path("set"), 4, labelled=False),
        ).status
        == 0
    )
    quantized = crowdzoo.load("mine", device="cpu")
    assert quantized.backend.precision == ("int8" if quantized.backend.name == "openvino" else "fp32")
    assert_same_heads(
        crowdzoo.load("mine", precision="int8").predict(photo),
        crowdzoo.load(precision="fp32").predict(photo),
        4,
    )
    (file,) = cli("export", "--model", "mine", "--out", "out").out.splitlines()
    assert crowdzoo.load(file).backend.precision != "int8"


@pytest.mark.parametrize("name", ["consistent-point-small", "consistent-point-nano"])
def test_the_bundled_int8_graphs(name, photo):
    assert_same_heads(
        crowdzoo.load(name, precision="int8", device="cpu").predict(photo),
        crowdzoo.load(name, precision="fp32").predict(photo),
        4,
    )


def test_recorded_results_and_the_range_reach_every_graph(cli, photo, write_scenes):
    shutil.copytree(find_model("consistent-point-nano").folder, "mine")
    assert cli("eval", "--data", write_scenes(Path("gate"), 2), "--model", "mine", "--record").status == 0
    folder = find_model("mine").config
    assert "gate" in folder.results
    for graph, precision in [("mine/model.onnx", "fp32"), ("mine/model-int8.onnx", "int8")]:
        alone = crowdzoo.load(graph, device="cpu", precision=precision)
        assert alone.config.results == folder.results and alone.config.export.precision == precision
        assert alone.predict(photo).range == crowdzoo.load("mine", precision=precision).predict(photo).range


def test_a_drifting_export_fails_with_the_figures_and_leaves_nothing(cli, write_scenes, monkeypatch):
    def too_narrow(*arguments, real=quantize._calibrate):
        ranges, seen = real(*arguments)
        return {name: (low / 20, high / 20) for name, (low, high) in ranges.items()}, seen

    monkeypatch.setattr(quantize, "_calibrate", too_narrow)
    done = cli("export", "--precision", "int8", "--data", write_scenes(Path("set"), 4), "--out", "out")
    assert re.search(r"int8 drifts by more than 3%.*counts \d+ people against fp32's \d+", done.err)
    assert done.status == 1 and not list(Path("out").iterdir())


def test_the_documented_onnxruntime_example(cli, photo):
    assert cli("export").status == 0
    import_onnxruntime()
    page = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    expected = crowdzoo.load(precision="fp32").predict(photo, scale=1)
    assert len(names["heads"]) == expected.count == count_matches(names["heads"], expected.points, 0.1)


def test_engines_are_cached_rebuilt_and_refused(tmp_path):
    """Real engines from TensorRT for RTX. Only the description of the GPU is made up."""
    pytest.importorskip("tensorrt_rtx")
    if gpu.is_present():
        pytest.skip("the real GPU would be used")
    stored = find_model(None)
    file = tensorrt.cached_engine(stored, "fp16", CARD)
    built, header = file.stat().st_mtime_ns, tensorrt.read_header(file)
    assert tensorrt.cached_engine(stored, "fp16", CARD).stat().st_mtime_ns == built
    assert tensorrt.cached_engine(stored, "fp16", CARD._replace(capability="12.0")) != file
    tensorrt.require_fit(header, CARD, file)
    for other in ({"version": "0.9"}, {"gpu": "Other GPU"}, {"system": "Plan 9"}):
        with pytest.raises(
            CrowdzooError, match=rf"built for .*{next(iter(other.values()))}, and this machine has"
        ):
            tensorrt.require_fit(replace(header, **other), CARD, file)
    with pytest.raises(CrowdzooError, match=r"no NVIDIA driver|sees 0 GPUs"):
        crowdzoo.load(shutil.copy(file, tmp_path))
    file.write_bytes(file.read_bytes()[:10_000])
    assert tensorrt.cached_engine(stored, "fp16", CARD).stat().st_size > 10_000
    file.write_bytes(b"")
    with pytest.raises(CrowdzooError, match="not an engine that crowdzoo built"):
        crowdzoo.load(file)


@pytest.mark.parametrize(
    ("output", "fault"),
    [
        ("density", lambda v: 1.1 * v),
        ("scores", np.flip),
        ("points", lambda v: v + 3),
        ("density", lambda v: v * np.nan),
    ],
)
def test_first_use_refuses_drift_and_remembers_agreement(model, output, fault):
    class Drifting(Backend):
        name, precision, faulty, runs = "onnxruntime", "fp16", True, 0

        def run(self, images):
            self.runs += 1
            outputs = model.backend.run(images)
            return outputs | {output: fault(outputs[output])} if self.faulty else outputs

    backend = Drifting()
    with pytest.raises(CrowdzooError, match=f"disagrees with the CPU.*{output} are off by"):
        probe.check_first_use(find_model(None), backend, CARD)
    backend.faulty = False
    for card in (CARD, CARD, CARD._replace(driver=14000)):
        probe.check_first_use(find_model(None), backend, card)
    assert backend.runs == 3


def test_the_picture_that_stored_engines_answer_for_never_changes():
    assert (
        hashlib.sha256(Path(probe.__file__).with_name("probe.jpg").read_bytes()).hexdigest()[:12]
        == "492dd1028786"
    )


def test_onnxruntime_never_falls_back_to_the_cpu_in_silence(monkeypatch):
    if gpu.is_present():
        pytest.skip("CUDA would work")
    monkeypatch.setattr(gpu, "find", lambda device: CARD)
    with pytest.raises(CrowdzooError, match=r"Cannot use cuda:0.\nonnxruntime: .*CUDA"):
        crowdzoo.load(backend="onnxruntime", device="cuda")


@needs_gpu
@FAMILIES
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime", "torch"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_gpu_backends_give_the_cpus_heads(name, backend, precision):
    pytest.importorskip(backend)
    on_cpu, on_gpu = (
        crowdzoo.load(name, device="cpu", precision="fp32"),
        crowdzoo.load(name, backend=backend, device="cuda", precision=precision),
    )
    sizes = [(640, 360)] * 80 + [
        (333, 201),
        (2600, 300),
    ]  # enough of one size for every lane to replay a graph
    images = [np.asarray(draw_scene(20 + n, *size, seed=n)[0]) for n, size in enumerate(sizes)]
    for result, expected in zip(on_gpu.stream(images), on_cpu.stream(images), strict=True):
        assert_same_heads(result, expected, 1)


def test_an_engine_of_version_1_still_tells_its_config(tmp_path):
    config = json.loads((Path(__file__).parents[1] / "models/frozen/small-1/config.json").read_text())
    config |= {"training": {}, "results": {}, "precision_check": {}}
    about = {"package": "tensorrt_rtx", "version": "1.7", "system": "Linux x86_64", "gpu": ""}
    header = about | {"config": config, "max_batch": 4, "max_side": 2048, "cpu_answer": {}}
    (file := tmp_path / "a.engine").write_text(f"plan<crowdzoo-engine>{json.dumps(header)}</crowdzoo-engine>")
    config = find_model(file).config
    assert config.has_points and config.decoding.brightening
