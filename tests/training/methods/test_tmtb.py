"""TMTB's network and equations, against values worked out another way."""

import math
import runpy
import sys
import types
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import correlate, gaussian_filter

import crowdzoo
from crowdzoo import CrowdzooError, Model
from crowdzoo.backends import open_backend
from crowdzoo.backends.runtimes import installed_onnx_backends
from crowdzoo.backends.torch import TorchBackend
from crowdzoo.catalogue import PAPER_MODELS
from crowdzoo.export.graph import to_onnx
from crowdzoo.export.published import read_network
from crowdzoo.models.stored import StoredModel
from crowdzoo.nets import build_network, vmamba
from crowdzoo.nets.tmtb import Estimate
from crowdzoo.scenes import draw_scene
from crowdzoo.training.methods.tmtb import losses, targets, views
from crowdzoo.training.metrics import count_matches
from crowdzoo.training.recipe import load_recipe
from crowdzoo.training.sampling.store import ImageStore, Labels
from crowdzoo.training.sampling.window import Window


@pytest.mark.parametrize(
    ("variant", "parameters"),
    [
        ("vmamba_base_s2l15", 88_683_529),
        ("vmamba_small_s2l15", 50_250_953),
        ("vmamba_tiny_s2l5", 30_809_033),
        ("vmamba_tiny_s1l8", 30_352_265),
    ],
)
def test_the_published_sizes(variant, parameters):
    with torch.device("meta"):
        network = build_network({"family": "tmtb", "backbone": variant})
    assert sum(weight.numel() for weight in network.parameters()) == parameters


@pytest.mark.parametrize("exported", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_authors_outputs_are_reproduced(shared, tmp_path, exported):
    state = runpy.run_path(shared / "reference/make_checkpoint.py")["seeded_state_dict"]("tmtb")
    torch.save(state, tmp_path / "tmtb.pth")
    imported = read_network(tmp_path / "tmtb.pth").network
    network = build_network(imported.architecture() | {"class_output": True})
    network.load_state_dict(imported.state_dict())
    backends = [TorchBackend(network)]
    if exported:
        (tmp_path / "tmtb.onnx").write_bytes(to_onnx(network).SerializeToString())
        stored = StoredModel.from_onnx(tmp_path / "tmtb.onnx", network.config("tmtb"))
        backends = (open_backend(stored, name, "cpu", "fp32") for name in installed_onnx_backends())
    image = np.asarray(Image.open(shared / "reference/input.png").convert("RGB"))
    for backend in backends:
        outputs = backend.run(image[None])
        assert outputs["count"] == 136
        for name, wanted in np.load(shared / "reference/tmtb-output.npz").items():
            assert np.abs(outputs[name][0] - wanted).max() <= 1e-4 * wanted.max()


def test_ss2d_scans_rows_and_columns_both_ways():
    torch.manual_seed(0)
    layer, x = vmamba.SS2D(4, 2), torch.randn(1, 3, 5, 4)
    for weight in layer.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    z = torch.nn.functional.silu(layer.conv2d(layer.in_proj(x).permute(0, 3, 1, 2)))[0]
    by_rows = [(row, column) for row in range(3) for column in range(5)]
    by_columns = sorted(by_rows, key=lambda place: place[::-1])
    y = torch.zeros(3, 5, 8)
    for k, path in enumerate([by_rows, by_columns, by_rows[::-1], by_columns[::-1]]):
        state, own = 0, slice(8 * k, 8 * k + 8)
        for row, column in path:
            u = z[:, row, column]
            step, b, c = layer.x_proj_weight[k] @ u
            delta = (layer.dt_projs_weight[k, :, 0] * step + layer.dt_projs_bias[k]).exp().log1p()
            state = (-delta * layer.A_logs[own, 0].exp()).exp() * state + delta * b * u
            y[row, column] += c * state + layer.Ds[own] * u
    torch.testing.assert_close(layer(x)[0], layer.out_proj(layer.out_norm(y)), atol=1e-4, rtol=1e-4)


@pytest.fixture
def small_vmamba(monkeypatch):
    variant = vmamba.Variant(16, (1, 1, 1, 1), 1, 0.1, "small.pth")
    monkeypatch.setitem(vmamba.VARIANTS, "small", variant)
    return {"family": "tmtb", "backbone": "small"}


def test_imagenet_files_load_with_old_names_and_a_pickled_config(small_vmamba, tmp_path, monkeypatch):
    class CfgNode(dict):
        def __init__(self):
            self.__dict__.update(__immutable__=False, __deprecated_keys__=set())
            self["MODEL"] = "vssm"

    CfgNode.__module__, CfgNode.__qualname__ = "yacs.config", "CfgNode"
    for name in ("yacs", "yacs.config"):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(CfgNode=CfgNode))
    own = {k: torch.randn_like(v) for k, v in build_network(small_vmamba).backbone.state_dict().items()}
    old = {k.replace(".op.", ".self_attention.").replace(".norm.", ".ln_1."): v for k, v in own.items()}
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    content = {"model": old | {"classifier.head.bias": torch.zeros(1000)}, "config": CfgNode()}
    torch.save(content, tmp_path / "hub/checkpoints/small.pth")
    loaded = build_network(small_vmamba, imagenet=True).backbone.state_dict()
    torch.testing.assert_close(loaded, own | {"norm.weight": torch.ones(128), "norm.bias": torch.zeros(128)})
    with pytest.raises(CrowdzooError, match="ImageNet weights, which cannot count"):
        read_network(tmp_path / "hub/checkpoints/small.pth")


def test_import_takes_the_student_of_a_resume_file(small_vmamba, cli, photo):
    torch.manual_seed(0)
    network = build_network(small_vmamba).eval()
    torch.nn.init.uniform_(network.head.density[-1].weight, 10, 20)
    names = {
        "backbone.norm": "vmamba.classifier.norm",
        "backbone": "vmamba",
        "head.density": "reg_head.count.count",
    }
    names |= {"head.classes.0": "cls_head.conv1", "head.classes.3": "cls_head.conv2"}
    state = {
        next(key.replace(ours, theirs) for ours, theirs in names.items() if key.startswith(ours)): value
        for key, value in network.state_dict().items()
    }
    torch.save({"model_state_dict": state, "ema_model_state_dict": {}, "epoch": 3}, "resume.tar")
    assert cli("import", "resume.tar", "--out", "out").status == 0
    expected = TorchBackend(network).run(np.asarray(Image.open(photo))[None])["density"].sum()
    (line,) = cli("predict", photo, "--model", "out/model.onnx", "--json").lines
    assert line["count"] == len(line["points"]) == pytest.approx(expected, abs=1) and expected > 3


@pytest.mark.parametrize("backend", installed_onnx_backends())
def test_the_bundled_export_is_its_network_at_awkward_sizes(backend):
    exported, source = (
        crowdzoo.load("tmtb-small", backend=b, precision="fp32").backend for b in (backend, "torch")
    )
    for shape in ((1, 1, 1, 3), (3, 37, 83, 3), (2, 300, 17, 3), (1, 200, 260, 3)):
        images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        density = exported.run(images)["density"]
        assert density.shape == (shape[0], math.ceil(shape[1] / 8), math.ceil(shape[2] / 8))
        np.testing.assert_allclose(density, source.run(images)["density"], atol=2e-3)


def test_the_bundled_model_counts_and_localizes_whole_and_in_tiles():
    model = crowdzoo.load("tmtb-small")
    image, heads = draw_scene(120, 1024, 768, seed=3)
    for counter in (model, Model(replace(model.config, tile=640), model.backend)):
        result = counter.predict(image)
        assert result.count == round(float(result.density.sum())) == pytest.approx(120, rel=0.1)
        assert count_matches(result.points, heads, 8) >= 100
    assert result.draw().size == result.draw("heatmap").size == image.size


@pytest.mark.parametrize("flip", [False, True])
def test_targets_are_blurred_points_summed_over_cells(tmp_path, flip):
    points = np.array([[40, 40], [70, 40], [40, 80], [22, 16], [110, 100]]) + 0.5
    pixels = np.zeros((128, 128))
    for x, y in points:
        impulse = np.zeros((128, 128))
        impulse[int(y), int(x)] = 1
        sigma = 0.1 * np.sort(np.hypot(*(points - (x, y)).T))[1:4].sum()
        pixels += gaussian_filter(impulse, min(sigma, 15), mode="constant")
    store = ImageStore([(np.zeros((128, 128, 3), np.uint8), Labels.of_points(points))], tmp_path)
    found = targets.DensityTargets((0, 15))(store, [Window(0, 24, 8, 96, 96, flip)], 48, torch.device("cpu"))
    expected = pixels[8:104, 24:120].reshape(6, 16, 6, 16).sum((1, 3))
    np.testing.assert_allclose(found[0], expected[:, ::-1] if flip else expected, atol=3e-4)


@pytest.mark.parametrize("points", [[], [[30, 30]], [[30, 30]] * 2, [[30, 30]] * 5])
def test_few_and_repeated_heads_keep_their_mass(tmp_path, points):
    heads = np.array(points, np.float32).reshape(-1, 2)
    store = ImageStore([(np.zeros((64, 64, 3), np.uint8), Labels.of_points(heads))], tmp_path)
    found = targets.DensityTargets((0, 4))(store, [Window(0, 0, 0, 64, 64, False)], 64, torch.device("cpu"))
    assert found.sum() == pytest.approx(len(points), abs=1e-4)


def test_each_copy_of_a_repeated_image_has_its_heads(tmp_path):
    heads = np.float32([[24, 24], [36, 28], [30, 40]])
    store = ImageStore([(np.zeros((64, 64, 3), np.uint8), Labels.of_points(heads))], tmp_path)
    once, repeated = (
        targets.DensityTargets((0, 4))(
            store, [Window(0, 0, 0, side, side, False)], side, torch.device("cpu")
        )[0]
        for side in (64, 128)
    )
    np.testing.assert_allclose(repeated, once.repeat(2, 2), atol=1e-5)


def test_a_class_is_the_number_of_thresholds_strictly_exceeded():
    assert targets.count_classes(torch.tensor([0, 0.00016, 0.0002, 1.0, 99])).tolist() == [0, 0, 1, 19, 24]


def test_the_supervised_losses():
    rng = np.random.default_rng(0)
    ours, true = rng.random((8, 8)), rng.random((8, 8)) * (rng.random((8, 8)) < 0.6)
    window = np.exp(-(np.arange(-1, 2)[:, None] ** 2 + np.arange(-1, 2) ** 2) / 4.5)
    a, b, similarities = ours * (true > 1e-3), true * (true > 1e-3), []
    for side in (4, 2, 1):
        ma, mb, aa, bb, ab = (
            correlate(v, window / window.sum(), mode="constant") for v in (a, b, a * a, b * b, a * b)
        )
        means = (2 * ma * mb + 1e-4) / (ma**2 + mb**2 + 1e-4)
        similarities.append((means * (2 * (ab - ma * mb) + 9e-4) / (aa - ma**2 + bb - mb**2 + 9e-4)).mean())
        a, b = (v.reshape(side, 2, side, 2).mean((1, 3)) for v in (a, b))
    pair = [torch.tensor(v).float()[None] for v in (ours, true)]
    assert losses.structure_loss(*pair) == pytest.approx(1 - np.mean(similarities), abs=1e-5)
    assert losses.total_variation_loss(
        torch.tensor([[[1.0, 3]]]), torch.tensor([[[5.0, 5]]])
    ) == pytest.approx(0.5, abs=1e-5)


def test_disagreement_is_a_weighted_mean_over_cells():
    student = Estimate(torch.tensor([[[1.0, 9]]]), torch.tensor([[[[0.5, 0.1]], [[0.5, 0.9]]]]).log())
    teacher = Estimate(torch.tensor([[[3.0, 0]]]), torch.tensor([[[[0.8, 0.1]], [[0.2, 0.9]]]]).log())
    assert losses.disagreement(student, teacher, torch.tensor([[[True, False]]])) == pytest.approx(
        2.6, abs=1e-4
    )
    assert losses.disagreement(student, teacher, torch.tensor([[[3.0, 1]]])) == pytest.approx(4.2, abs=1e-4)


def test_the_weights_over_time():
    weak, strong = (torch.eye(6)[classes].T[None, :, None] for classes in ([2, 2, 2, 2], [2, 1, 4, 5]))
    np.testing.assert_allclose(losses.inconsistency_weights(weak, strong, 0.0)[0, 0], [1 / 3] * 3 + [0])
    np.testing.assert_allclose(
        losses.inconsistency_weights(weak, strong, 1.0)[0, 0], [0.665, 0.245, 0.09, 0], atol=1e-3
    )
    assert [losses.ramp(share) for share in (0, 0.5, 1, 7)] == [math.exp(-5), math.exp(-1.25), 1, 1]


@pytest.mark.parametrize(("size", "patches"), [(256, 20), (512, 77)])
def test_hidden_patches_normalise_to_zero(small_vmamba, size, patches):
    network = build_network(small_vmamba)
    masked, cells = views.hide_patches(
        torch.ones(2, size, size, 3), 0.3, network.mean, np.random.default_rng(0)
    )
    assert cells.sum((1, 2)).tolist() == [16 * patches] * 2 and not cells[0].equal(cells[1])
    assert (network.normalise(masked)[:, 0, ::8, ::8] == 0).equal(cells)


@pytest.mark.parametrize("name", [name for name in PAPER_MODELS if name.startswith("tmtb")])
def test_paper_recipes_are_as_published(name):
    recipe = load_recipe(name)
    dataset, _, per_cent = name.removeprefix("tmtb-").partition("-")
    assert recipe.data.labelled_share == int(per_cent or 40) / 100
    assert (recipe.crops.images, recipe.crops.unlabelled_images) == ((2, 6) if per_cent else (4, 4))
    assert (recipe.crops.size, recipe.data.max_side) == (256 if dataset == "sha" else 512, 1920)
    assert (recipe.optimizer.rate, recipe.optimizer.weight_decay, recipe.schedule.epochs) == (
        1e-5,
        1e-4,
        1000,
    )


def test_a_paper_recipe_trains(small_vmamba, cli, write_scenes, no_export):
    write_scenes(Path("set"), 10)
    settings = ["network.backbone=small", "model.imagenet=false", "crops.size=64", "schedule.steps=3"]
    settings += ["method.inpainting.kind=none", "schedule.validations=1"]
    done = cli("train", "tmtb-sha-10", "--data", "set", "--out", "out", *(f"--set={s}" for s in settings))
    assert done.status == 0 and "Not installed as tmtb-sha-10" in done.err
    assert "masked unlabelled crops; no inpainted crops" in Path("out/README.md").read_text()


def test_openvino_keeps_a_scan_out_of_bfloat16(monkeypatch):
    core = pytest.importorskip("crowdzoo.backends.openvino")._core()
    properties = {"OPTIMIZATION_CAPABILITIES": ["FP32", "BF16"]}
    real = core.get_property
    monkeypatch.setattr(core, "get_property", lambda device, name: properties.get(name) or real(device, name))
    with pytest.raises(crowdzoo.CrowdzooError, match=r"with a scan.* not in bf16"):
        crowdzoo.load("tmtb-small", backend="openvino", precision="bf16")
