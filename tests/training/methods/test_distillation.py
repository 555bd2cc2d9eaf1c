import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import crowdzoo
from crowdzoo.export.folder import write_folder
from crowdzoo.nets import build_network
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


def test_a_teacher_without_sizes_is_refused(cli, write_scenes):
    write_scenes(Path("set"), 6)
    assert "needs a model that gives head sizes" in cli(*train("out", "method.teacher=tmtb-nano")).err
