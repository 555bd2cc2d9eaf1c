import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import crowdzoo
from crowdzoo.catalogue import find_model
from crowdzoo.export.folder import write_folder
from crowdzoo.nets import build_network, load_network
from crowdzoo.training.methods.teacher import Teacher
from crowdzoo.training.recipe import load_recipe

QUICK = [
    "model.imagenet=false",
    "crops.size=64",
    "crops.images=4",
    "data.drawn_share=0",
    "data.clutter_share=0",
    "schedule.warmup_steps=5",
    "schedule.validations=0",
]


def train(out, *settings):
    options = (f"--set={setting}" for setting in (*QUICK, *settings))
    return ["train", "student-nano", "--data", "set", "--out", out, *options]


def test_a_student_takes_its_teachers_sizes_where_the_labels_have_none(cli, write_scenes, no_export):
    write_scenes(Path("set"), 6)
    teacher = build_network(load_recipe("student-small").network).eval()
    teacher.head.output.weight.data.zero_()
    teacher.head.output.bias.data[-1] = np.log(40 / 16)
    write_folder(Path("teacher"), teacher, teacher.config("teacher"))
    assert (
        cli(*train("out", "method.teacher=teacher", "schedule.steps=75", "optimizer.rate=1e-2")).status == 0
    )
    assert np.median(crowdzoo.load("out").predict("set/3.png", scale=1).sizes) == pytest.approx(40, rel=0.25)
    log = [json.loads(line) for line in Path("out/training/metrics.jsonl").read_text().splitlines()]
    assert log[-1]["features"] < 0.7 * log[0]["features"]
    assert "features of teacher" in Path("out/README.md").read_text()
    # The checkpoint holds the student and what translates its features, but not the teacher.
    kept = {name.split(".")[0] for name in torch.load("out/training/checkpoint.pt")["method"]}
    assert kept == {"network", "partner", "distillation"}
    assert not any("translations" in name for name in load_file("out/model.safetensors"))


@pytest.mark.parametrize("crops", [["crops.images=8"], ["crops.images=6"], ["crops.mosaic=false"]])
def test_a_teacher_may_see_only_part_of_each_batch(cli, write_scenes, no_export, crops):
    write_scenes(Path("set"), 6)
    settings = ["method.teacher=consistent-point-nano", "method.teacher_share=0.5", "schedule.steps=2"]
    assert cli(*train("out", *settings, *crops)).status == 0
    figures = json.loads(Path("out/training/metrics.jsonl").read_text().splitlines()[-1])
    assert figures["imitation"] > 0 and 0 < figures["features"] < 4


def test_a_teacher_passes_on_its_doubt_that_anybody_is_there(tmp_path, scene):
    images, counts = torch.from_numpy(np.array(scene[0]))[None].float(), []
    for name, shift in (("sure", 0), ("doubting", -50)):
        network = load_network(find_model(None))
        network.context.presence.output[-1].bias.data += shift
        write_folder(tmp_path / name, network, network.config(name))
        counts.append(float(Teacher(str(tmp_path / name)).propose(images).density.sum()))
    assert counts == [pytest.approx(30, abs=3), pytest.approx(0, abs=0.01)]


def test_a_teacher_without_sizes_is_refused(cli, write_scenes):
    write_scenes(Path("set"), 6)
    assert "needs a model that gives head sizes" in cli(*train("out", "method.teacher=tmtb-small")).err
