import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from videos import write_video

import crowdzoo
from crowdzoo.catalogue import find_model
from crowdzoo.scenes import draw_scene
from crowdzoo.training.adapting import recipe_for
from crowdzoo.training.labels.sample import Sample
from crowdzoo.training.metrics import count_matches
from crowdzoo.training.teaching import taught

QUICK = ["--set=schedule.steps=3", "--set=crops.size=64"]


@pytest.mark.parametrize("teacher", [None, "tmtb-small"])
def test_a_teachers_views_agree_on_each_head_once(photo, scene, teacher):
    sample = taught(Sample(photo, None), crowdzoo.load(teacher))
    assert len(sample.heads) == pytest.approx(30, abs=1)
    assert count_matches(sample.heads, scene[1], 4) >= 28
    assert not sample.can_be_scored


@pytest.mark.parametrize("name", ["consistent-point-nano", "tmtb-small"])
def test_a_video_alone_adapts_a_model(cli, no_export, name):
    write_video(Path("a.mp4"), [np.asarray(draw_scene(8, 192, 160, seed=n // 6)[0]) for n in range(19)])
    outcome = cli("train", "--from", name, "--unlabeled", "a.mp4", *QUICK)
    assert outcome.status == 0 and "consistent-point-large labels 4 of the images" in outcome.err
    folder = Path(f"runs/{name}-adapted")
    assert "model-labelled by consistent-point-large" in (folder / "README.md").read_text()
    assert json.loads((folder / "config.json").read_text())["training"]["data"]["heads"] in range(29, 36)
    assert crowdzoo.load(folder).predict(draw_scene(8, 192, 160, seed=9)[0]).count in range(7, 10)
    more = ["--resume", "--set=schedule.steps=4"]
    assert "Resuming after step 3" in cli("train", "--from", name, "--unlabeled", "a.mp4", *QUICK, *more).err


def test_a_run_with_no_labels_resumes_under_another_teacher(cli, no_export, write_scenes, monkeypatch):
    write_scenes(Path("frames"), 2, labelled=False)
    command = ["train", "--from", "consistent-point-nano", "--unlabeled", "frames", "--out", "out", *QUICK]
    assert cli(*command).status == 0
    monkeypatch.setattr("crowdzoo.training.adapting.TEACHER", "consistent-point-nano")
    assert "Resuming after step 3" in cli(*command, "--resume", "--set=schedule.steps=4").err

    checkpoint = torch.load(file := "out/training/checkpoint.pt")
    checkpoint["identity"]["data"] = "0" * 64  # as when the teacher's points were hashed
    torch.save(checkpoint, file)
    assert "Resuming after step 4" in cli(*command, "--resume", "--set=schedule.steps=5").err

    draw_scene(9, 160, 128, seed=7)[0].save("frames/0.png")
    assert "images or labels differ" in cli(*command, "--resume", "--set=schedule.steps=6").err


@pytest.mark.parametrize("trusted", [True, False])
def test_a_few_labels_get_a_teachers_too_if_it_agrees_with_them(cli, no_export, write_scenes, trusted):
    write_scenes(Path("few"), 3, seed=3)
    write_scenes(Path("more"), 4, labelled=False, seed=20)
    for file in () if trusted else Path("few").glob("*.txt"):
        np.savetxt(file, np.loadtxt(file)[:2])
    command = [
        "train",
        "--from",
        "consistent-point-nano",
        "--data",
        "few",
        "--unlabeled",
        "more",
        "--unlabeled=few",
        "--out",
        "out",
    ]
    assert ("labels no images" in cli(*command, *QUICK).err) != trusted
    data = json.loads(Path("out/config.json").read_text())["training"]["data"]
    assert data["labelled"] == {"few": 2} | ({"<model-labelled>": 4} if trusted else {})
    assert data["validation"] == {"few": 1}
    if not trusted:
        forgot_the_labels = [*command[:3], "--unlabeled", "more", "--out", "out", "--resume"]
        assert "images or labels differ" in cli(*forgot_the_labels, *QUICK).err


def test_a_run_that_began_without_a_teachers_labels_resumes_without_them(cli, no_export, write_scenes):
    write_scenes(Path("few"), 3, seed=3)
    write_scenes(Path("more"), 4, labelled=False, seed=20)
    command = ["train", "--from", "consistent-point-nano", "--data", "few", "--unlabeled", "more", *QUICK]
    assert cli(*command, "--set=data.taught_share=0").status == 0
    assert "Resuming after step 3" in cli(*command, "--resume", "--set=schedule.steps=4").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "tmtb-small", "--unlabeled", "wall.png"], "finds nobody"),
        (["--from", "tmtb-small", "--unlabeled", "gone/"], "gone"),
        (["--from", "tmtb-small"], "Give --data"),
        (["tmtb-small", "--unlabeled", "wall.png"], "Give --data"),
        (["--data", "."], "Name a recipe"),
        (["--from", "tmtb-small", "--data", ".", "--set", "network.width=8"], "keeps that model's network"),
        (["--from", "tmtb-small", "--data", ".", "--set", '"network".width=8'], "keeps that model's network"),
    ],
)
def test_a_run_with_nothing_to_learn_from_is_refused(cli, arguments, message):
    Image.new("RGB", (96, 96), "grey").save("wall.png")
    outcome = cli("train", *arguments)
    assert outcome.status == 1 and message in outcome.err


def test_a_network_that_no_recipe_builds_has_no_layer_frozen():
    model = find_model(None)
    other = replace(model.config, architecture={"family": "p2pnet", "backbone": "vgg16_bn.tv_in1k"})
    assert recipe_for(replace(model, config=other)) == ("consistent-point-small", ["optimizer.frozen=[]"])
