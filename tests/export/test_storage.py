"""A folder whose weights are stored in 8 bits, and once."""

import shutil

import numpy as np
import pytest

import crowdzoo
from crowdzoo.backends.runtimes import installed_onnx_backends
from crowdzoo.export.folder import complete_folder, share_tensors, write_folder
from crowdzoo.nets import build_network
from crowdzoo.scenes import draw_scene
from crowdzoo.training.recipe import load_recipe


def test_every_backend_reads_the_one_copy_and_an_export_stands_alone(cli, tmp_path):
    network, folder = build_network(load_recipe("student-nano").network).eval(), tmp_path / "small"
    stored = complete_folder(write_folder(folder, network, network.config("small"), storage="int8"), [])
    before = stored.onnx.stat().st_size
    share_tensors(stored)
    assert stored.onnx.stat().st_size < 0.4 * before
    assert stored.weights.stat().st_size < 1.3 * sum(weight.numel() for weight in network.parameters())

    pixels = np.asarray(draw_scene(20, 200, 150)[0])[None]
    expected = crowdzoo.load(folder, backend="torch", precision="fp32").backend.run(pixels)["density"]
    moved = folder.rename(tmp_path / "moved")
    models = [crowdzoo.load(moved, backend=name, precision="fp32") for name in installed_onnx_backends()]
    assert cli("export", "--model", moved, "--out", "alone").status == 0
    shutil.rmtree(moved)
    for model in (*models, crowdzoo.load("alone/small.onnx", precision="fp32")):
        assert model.backend.run(pixels)["density"] == pytest.approx(expected, rel=1e-3)
