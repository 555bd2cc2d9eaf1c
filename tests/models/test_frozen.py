"""What users stored with an earlier release opens whole, and counts as it did.

The answers were recorded by that release. They and the files under frozen/ must never change.
"""

import json
import shutil
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import crowdzoo
from crowdzoo.catalogue import find_model, list_models
from crowdzoo.nets import load_network
from crowdzoo.scenes import draw_scene

FROZEN = Path(__file__).with_name("frozen")


def pictures():
    """Between them, they reach repeats, presence, brightening and each further look."""
    return {
        "sparse": draw_scene(30, 320, 240, seed=1)[0],
        "packed": draw_scene(900, 512, 384, seed=2)[0],
        "dark": (np.asarray(draw_scene(40, 320, 240, seed=3)[0]) * 0.15).astype(np.uint8),
        "near": draw_scene(3, 160, 128, seed=2)[0].resize((960, 768), Image.Resampling.BICUBIC),
        "thumbnail": draw_scene(700, 512, 384, seed=6)[0].resize((256, 192), Image.Resampling.LANCZOS),
        "large": np.tile(np.asarray(draw_scene(60, 256, 256, seed=4)[0]), (2, 18, 1)),
    }


def answer(result):
    return [result.scale, result.count, round(float(result.scores.sum()), 1)]


@pytest.mark.parametrize(
    ("folder", "backend"),
    [("small-1", "torch"), *product(("nano-1", "tmtb-nano-1"), ("torch", "onnxruntime", "openvino"))],
)
def test_a_folder_of_version_1_counts_as_it_did(folder, backend):
    pytest.importorskip(backend)
    model = crowdzoo.load(FROZEN / folder, backend=backend, device="cpu", precision="fp32")
    answers = json.loads((FROZEN / "answers.json").read_text())
    recorded = answers.get(f"{folder} in {backend}", answers[folder])
    for name, picture in pictures().items():
        result = model.predict(picture)
        assert answer(result) == pytest.approx(recorded[name], rel=0.004), name
        assert result.sizes is None and "sizes" not in result.to_dict()


def test_the_constants_that_version_1_leaves_out_keep_their_values():
    stored = find_model(FROZEN / "small-1")
    constants = asdict(stored.config.decoding) | load_network(stored).architecture()
    assert not constants.pop("size_channel") and not constants.pop("grain")
    assert (constants.pop("guide"), constants.pop("offset_pixels")) == (False, 100)
    assert (constants.pop("alignment"), constants.pop("zoom")) == (16, 1)
    del constants["by_sizes"]  # no model of that version has sizes
    assert json.loads(json.dumps(constants)) == json.loads((FROZEN / "constants-1.json").read_text())


@pytest.mark.parametrize("entry", [entry for entry in list_models() if entry.status == "bundled"], ids=str)
def test_a_bundled_folder_stores_every_constant(entry):
    stored, written = find_model(entry.name), json.loads((entry.folder / "config.json").read_text())
    assert written["decoding"] == json.loads(stored.config.to_json())["decoding"]
    assert written["architecture"] == json.loads(json.dumps(load_network(stored).architecture()))


def test_a_folders_own_constants_are_the_ones_used(tmp_path):
    folder = Path(shutil.copytree(FROZEN / "small-1", tmp_path / "changed"))
    config = json.loads(find_model(folder).config.to_json())
    config["architecture"]["presence"] = {"doubt": 1000}
    config["decoding"] |= {"first_look_pixels": 20_000, "by_scores": {"steps_back": 0}}
    (folder / "config.json").write_text(json.dumps(config))
    result = crowdzoo.load(folder, precision="fp32").predict(pictures()["sparse"])
    assert (result.count, result.scale) == (0, 0.5)


def test_a_checkpoint_of_version_1_resumes_with_its_own_network(cli, write_scenes, no_export):
    write_scenes(Path("set"), 6)
    Path("out/training").mkdir(parents=True)
    shutil.copy(FROZEN / "checkpoint-1.pt", "out/training/checkpoint.pt")
    settings = [
        "schedule.steps=4",
        "crops.size=64",
        "crops.images=2",
        "data.drawn_share=0",
        "data.clutter_share=0",
    ]
    settings += ["optimizer.rate=2e-9", "optimizer.backbone_rate=1e-9"]
    options = ["--data", "set", "--out", "out", "--resume", *(f"--set={s}" for s in settings)]
    assert "Resuming after step 3" in cli("train", "consistent-point-small", *options).err
    before, after = torch.load(FROZEN / "checkpoint-1.pt")["method"], load_file("out/model.safetensors")
    assert {f"network.{name}" for name in after} == {name for name in before if name.startswith("network.")}
    torch.testing.assert_close(
        after["head.output.weight"].float(), before["network.head.output.weight"], atol=5e-3, rtol=0
    )
    assert find_model("out").config.training["steps"] == 4
