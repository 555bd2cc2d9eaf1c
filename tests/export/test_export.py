import os
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import crowdzoo
from crowdzoo import CrowdzooError, Model
from crowdzoo.backends.runtimes import installed_onnx_backends
from crowdzoo.catalogue import find_model
from crowdzoo.export.checks import check_parity
from crowdzoo.export.published import import_checkpoint
from crowdzoo.nets import load_network
from crowdzoo.scenes import draw_scene
from crowdzoo.training.metrics import count_matches


def authors_layout():
    """Random weights under the names and shapes of the authors' network, unused layers included."""
    torch.manual_seed(0)
    layers = {}
    stages = {1: {0: 64, 3: 64, 7: 128, 10: 128}} | {
        n: dict.fromkeys((1, 4, 7), w) for n, w in ((2, 256), (3, 512), (4, 512))
    }
    inputs = 3
    for stage, convolutions in stages.items():
        for place, outputs in convolutions.items():
            layers[f"backbone.body{stage}.{place}"] = torch.nn.Conv2d(inputs, outputs, 3)
            layers[f"backbone.body{stage}.{place + 1}"] = torch.nn.BatchNorm2d(outputs)
            inputs = outputs
    for level, inputs in ((3, 256), (4, 512), (5, 512)):
        layers |= {
            f"fpn.P{level}_1": torch.nn.Conv2d(inputs, 256, 1),
            f"fpn.P{level}_2": torch.nn.Conv2d(256, 256, 3),
        }
    for tower in ("regression", "classification"):
        layers |= {f"{tower}.conv{n}": torch.nn.Conv2d(256, 256, 3) for n in range(1, 5)}
        layers[f"{tower}.output"] = torch.nn.Conv2d(256, 8, 3)
    for name, layer in layers.items():
        if isinstance(layer, torch.nn.Conv2d) and name != "regression.output":
            torch.nn.init.kaiming_normal_(layer.weight)
    return {
        f"{name}.{key}": value for name, layer in layers.items() for key, value in layer.state_dict().items()
    }


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    state = authors_layout()
    assert len(state) == 123
    torch.save({"model": state}, folder / "p2pnet.pth")
    return import_checkpoint(folder / "p2pnet.pth", folder / "model")


def test_the_imported_network_is_the_published_one(imported):
    assert sum(weight.numel() for weight in load_network(imported).parameters()) == 17_973_072


@pytest.mark.parametrize("backend", installed_onnx_backends())
def test_batches_of_awkward_sizes_give_the_networks_outputs(imported, backend):
    exported, source = (
        crowdzoo.load(imported.folder, backend=b, precision="fp32").backend for b in (backend, "torch")
    )
    for shape in ((1, 1, 1, 3), (3, 37, 83, 3), (2, 100, 17, 3)):
        images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        outputs, expected = exported.run(images), source.run(images)
        np.testing.assert_allclose(outputs["scores"], expected["scores"], atol=1e-3)
        np.testing.assert_allclose(outputs["points"], expected["points"], atol=0.02)


def test_tiles_count_a_threshold_model_like_one_pass(imported):
    whole = crowdzoo.load(imported.folder, precision="fp32")
    image = draw_scene(60, 4200, 64)[0]
    expected, result = (
        whole.predict(image),
        Model(replace(whole.config, tile=512), whole.backend).predict(image),
    )
    assert expected.count > 100
    assert abs(result.count - expected.count) <= 2  # a score may sit on the threshold
    assert count_matches(result.points, expected.points, 0.05) >= expected.count - 2
    assert result.density.sum() == result.count


def test_the_authors_outputs_are_reproduced(shared, tmp_path):
    state = runpy.run_path(shared / "reference/make_checkpoint.py")["seeded_state_dict"]("p2pnet")
    torch.save({"model": state}, tmp_path / "p2pnet.pth")
    import_checkpoint(tmp_path / "p2pnet.pth", tmp_path / "model")
    image = np.asarray(Image.open(shared / "reference/input.png").convert("RGB"))
    reference = np.load(shared / "reference/p2pnet-output.npz")
    for backend in (*installed_onnx_backends(), "torch"):
        model = crowdzoo.load(tmp_path / "model", backend=backend, precision="fp32")
        outputs = model.backend.run(image[None])
        np.testing.assert_allclose(outputs["scores"][0], reference["scores"], atol=1e-4)
        np.testing.assert_allclose(outputs["points"][0], reference["points"], atol=1e-3)
        assert model.predict(image).count == 309


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"model": RunsCode()}, "could run code"),
        ({"model": {"conv.weight": torch.zeros(1)}}, "in none of the layouts"),
        ({"model": {"fpn.P4_1.bias": torch.zeros(256)}}, "lacks"),
        ([1, 2], "no state dict"),
    ],
)
def test_import_refuses_anything_else(cli, content, message):
    torch.save(content, "other.pth")
    assert message in cli("import", "other.pth", "--out", "out").err
    assert sorted(path.name for path in Path().iterdir()) == ["other.pth"]


def test_export_completes_a_folder_and_checks_precisions(cli, model, photo, write_scenes):
    shutil.copytree(find_model(None).folder, "mine", ignore=shutil.ignore_patterns("*.onnx"))
    assert crowdzoo.load("mine").backend.name == "torch"
    assert cli("export", "--model", "mine", "--data", write_scenes(Path("set"), 3)).status == 0
    completed = crowdzoo.load("mine")
    assert completed.backend.name == model.backend.name
    assert {figures["images"] for figures in completed.config.precision_check.values()} == {3}
    assert (
        completed.predict(photo).count
        == crowdzoo.load(precision=completed.backend.precision).predict(photo).count
    )


def test_an_export_is_one_file_of_standard_operators(cli):
    assert cli("export", "--out", "out").status == 0
    (file,) = Path("out").iterdir()
    graph = onnx.load(file)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}


def test_the_published_network_builds_as_an_engine(cli, imported, photo):
    pytest.importorskip("tensorrt_rtx")
    _, engine = cli(
        "export", "--model", imported.folder, "--trt", "--precision", "fp32", "--out", "out"
    ).out.split()
    assert find_model(engine).config.architecture == imported.config.architecture


@pytest.mark.parametrize(
    ("channel", "change", "output"),
    [(0, 0.1, "scores"), (4, 0.2, "points"), (12, 0.03, "density|sums|count")],
)
def test_an_export_that_differs_from_its_network_fails(channel, change, output):
    stored = find_model(None)
    network = load_network(stored)
    network.head.output.bias.data[channel] += change
    with pytest.raises(CrowdzooError, match=f"({output}) are off by"):
        check_parity(network, stored.onnx, stored.config)
