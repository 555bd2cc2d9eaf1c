"""consistent-point-large: the bundled model, and the guide that it is built on."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import crowdzoo
from crowdzoo.backends.runtimes import installed_onnx_backends
from crowdzoo.catalogue import find_model
from crowdzoo.nets import build_network, load_network
from crowdzoo.training.donors import take_shared_layers
from crowdzoo.training.metrics import count_matches
from crowdzoo.training.recipe import load_recipe

LARGE = "consistent-point-large"


@pytest.mark.parametrize("backend", ["torch", *installed_onnx_backends()])
def test_it_finds_each_head_and_nobody_in_noise(backend, scene):
    model = crowdzoo.load(LARGE, backend=backend)
    result = model.predict(scene[0])
    assert result.count == pytest.approx(30, abs=1) and len(result.sizes) == result.count
    assert count_matches(result.points, scene[1], 4) >= 28
    assert (
        model.predict(np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype=np.uint8)).count == 0
    )


@torch.no_grad()
def test_a_new_guide_leaves_the_defaults_answers_as_they_are(scene):
    guided, image = build_network(load_recipe(LARGE).network).eval(), torch.tensor(np.asarray(scene[0]))
    take_shared_layers(guided, "consistent-point-small")
    whole_window = image.repeat(2, 1, 1)[None, :384, :384]
    ours, theirs = (network.propose(whole_window) for network in (guided, load_network(find_model(None))))
    torch.testing.assert_close(ours[:3], theirs[:3])


def test_adapting_it_trains_presence_and_leaves_dinov2_alone(cli, write_scenes, no_export):
    write_scenes(Path("set"), 3)
    settings = ["schedule.steps=1", "crops.size=64", "model.storage=fp32", "data.validation_share=0"]
    settings += ["method.count_weight=0", "method.burn_in=1"]
    done = cli("train", "--from", LARGE, "--data", "set", "--out", "out", *(f"--set={s}" for s in settings))
    assert done.status == 0
    before, after = load_network(find_model(LARGE)).state_dict(), load_file("out/model.safetensors")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert {"guide.to_presence.bias", "head.output.bias"} <= changed
    assert not any("backbone" in name for name in changed)
