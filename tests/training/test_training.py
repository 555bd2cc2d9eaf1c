import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import scipy.io
import torch
from safetensors.torch import load_file

import crowdzoo
from crowdzoo.catalogue import PAPER_MODELS, find_model
from crowdzoo.scenes import draw_scene
from crowdzoo.training.recipe import load_recipe

SMALL = [
    "model.imagenet=false",
    "method.teacher=''",
    "crops.size=64",
    "crops.images=2",
    "crops.unlabelled_images=2",
    "data.drawn_share=0",
    "data.clutter_share=0",
    "schedule.validations=2",
]
WITHOUT_EXPORT = "import sys; sys.modules['onnxscript'] = None; from crowdzoo.serve.cli import main; main()"


def train(*settings, recipe="consistent-point-nano", out="out"):
    return ["train", recipe, "--data", "set", "--out", out, *(f"--set={s}" for s in (*SMALL, *settings))]


def logged(out, kind="train"):
    lines = map(json.loads, Path(out, "training/metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == kind]


def assert_same_weights(first, second):
    torch.testing.assert_close(
        *(load_file(f"{out}/model.safetensors") for out in (first, second)), rtol=0, atol=0
    )


@pytest.fixture
def data(cli, write_scenes):
    write_scenes(Path("set"), 6)
    write_scenes(Path("set/more"), 3, labelled=False, seed=100)


@pytest.mark.parametrize("name", [name for name in PAPER_MODELS if name.startswith("consistent-point")])
def test_paper_recipes_are_as_published(name):
    recipe = load_recipe(name)
    dataset, _, per_cent = name.removeprefix("consistent-point-").partition("-")
    assert recipe.data.labelled_share == int(per_cent or 40) / 100
    assert recipe.data.max_side == {"qnrf": 1408, "jhu": 1430, "nwpu": 1920}.get(dataset, 0)
    assert (recipe.crops.size, recipe.schedule.epochs, recipe.optimizer.backbone_rate) == (128, 1000, 1e-5)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("schedule.stepz=3", "Did you mean 'steps'"),
        ("crops.size=100", "multiple of 32"),
        ("method.neighbours=9", "neighbours is 9"),
        ("network.backbone=vit_tiny_patch16_224", "cannot be a backbone"),
        ("network.backbone=hf-hub:someone/model", "no backbone"),
        ("steps", "Write it like"),
    ],
)
def test_a_bad_setting_is_explained(cli, data, setting, message):
    outcome = cli(*train(setting))
    assert outcome.status == 1
    assert message in outcome.err


def test_training_from_nothing_learns_to_place_points(cli, data, no_export):
    outcome = cli(
        *train("schedule.steps=225", "schedule.warmup_steps=5", "crops.images=4", "method.burn_in=1")
    )
    assert "6 labelled images with 39 heads (0 with nobody), 3 unlabelled" in outcome.err
    first, *_, last = logged("out")
    assert last["loss"] < 0.7 * first["loss"]
    assert cli("eval", "--model", "out", "--data", "set", "--json").lines[0]["f1_8"] > 50
    assert list(Path("out/training").glob("events.out.tfevents*"))


@pytest.mark.parametrize("framework", ["mean-teacher", "cross-pseudo"])
def test_unlabelled_images_change_the_weights_after_the_burn_in(cli, data, no_export, framework):
    def weights(out, *settings):
        options = train("schedule.steps=4", f"method.framework={framework}", *settings, out=out)
        assert cli(*options, "--from", "consistent-point-nano").status == 0
        return load_file(f"{out}/model.safetensors")["head.output.bias"]

    supervised = weights("a", "method.unlabelled_weight=0")
    assert torch.equal(weights("b", "method.burn_in=1"), supervised)
    assert not torch.equal(weights("c", "method.burn_in=0"), supervised)
    assert logged("c")[-1]["pseudo_points"] > 0
    assert "No unlabelled image" in Path("a/README.md").read_text()
    assert framework in Path("c/README.md").read_text()


@pytest.mark.parametrize("recipe", ["consistent-point-small", "consistent-point-nano"])
def test_adapting_the_default_of_version_1_leaves_its_imagenet_network_alone(cli, data, no_export, recipe):
    start = Path(__file__).parents[1] / "models/frozen/small-1"
    assert cli(*train("schedule.steps=4", recipe=recipe), "--from", start).status == 0
    before, after = load_file(start / "model.safetensors"), load_file("out/model.safetensors")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert {"head.output.bias", "context.presence.deep.bias"} <= changed
    assert not any(name.startswith("context.backbone") for name in changed)
    assert "network.context = true" in Path("out/README.md").read_text()


@pytest.mark.parametrize(("start", "learns"), [("consistent-point-small", True), ("small-1", False)])
def test_presence_is_learned_cell_by_cell_only_where_it_is_read_so(cli, data, no_export, start, learns):
    start = start if learns else Path(__file__).parents[1] / "models/frozen" / start
    assert cli(*train("schedule.steps=1", recipe="consistent-point-small"), "--from", start).status == 0
    assert ("presence" in logged("out")[-1]) == learns


def test_adapting_leaves_a_folder_that_runs_at_full_speed(cli, data, model, tmp_path):
    options = ["--from", "consistent-point-nano", "--data", "set", "--minutes", "0.03", "--out", "mine"]
    outcome = cli("train", "consistent-point-nano", *options)
    assert "MAE on 1 held-out images" in outcome.err and " before, " in outcome.err
    mine = crowdzoo.load("mine")
    assert mine.backend.name == model.backend.name
    assert 0 < mine.config.training["steps"] < mine.config.training["planned_steps"]
    assert abs(mine.predict("set/5.png").count - 9) <= 2
    for file in Path("mine").glob("*.*"):
        assert all(str(path).encode() not in file.read_bytes() for path in (tmp_path, sys.prefix))
    assert "Add --resume" in cli("train", "consistent-point-nano", *options).err


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_killed_run_resumes_to_the_same_weights(cli, data, no_export):
    settings = ("schedule.steps=60", "method.burn_in=0", "schedule.keep=best")
    command = [sys.executable, "-c", WITHOUT_EXPORT, *train(*settings, "schedule.checkpoint_seconds=0")]
    assert cli(*train(*settings, out="unbroken")).status == 0
    checkpoint, moments = Path("out/training/checkpoint.pt"), random.Random(0)
    for _ in range(2):
        before = checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0
        with subprocess.Popen([*command, "--resume"]) as process:
            while process.poll() is None and (
                not checkpoint.exists() or checkpoint.stat().st_mtime_ns == before
            ):
                time.sleep(0.01)
            time.sleep(moments.uniform(0, 0.3))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert "Resuming after step" in cli(*train(*settings), "--resume").err
    assert_same_weights("out", "unbroken")
    assert [line["step"] for line in logged("out")] == [25, 50, 60]
    assert logged("out", "validation") == logged("unbroken", "validation")


def test_a_checkpoint_from_before_a_setting_existed_resumes_unchanged(cli, data, no_export):
    assert cli(*train("schedule.steps=2")).status == 0
    (file,) = Path().glob("**/checkpoint.pt")
    checkpoint = torch.load(file)
    del checkpoint["identity"]["settings"]["crops.per_image"]
    torch.save(checkpoint, file)
    assert cli(*train("schedule.steps=4"), "--resume").status == 0
    assert [change.split()[0] for change in torch.load(file)["identity"]["changes"]] == ["schedule.steps"]


def test_a_run_on_a_share_of_the_labels_notices_when_they_change(cli, data, no_export):
    command = train("schedule.steps=1", "data.labelled_share=0.5")
    assert cli(*command).status == 0
    for file in Path("set").glob("*.txt"):
        file.write_text("5 5")
    assert "images or labels differ" in cli(*command, "--resume").err


def test_resuming_refuses_other_data_and_records_other_settings(cli, data, no_export):
    cli(*train("schedule.steps=2"))
    assert "network.tower was" in cli(*train("network.tower=[8]"), "--resume").err
    assert "--from was unset" in cli(*train(), "--resume", "--from", "consistent-point-nano").err
    assert "no steps left" in cli(*train("schedule.steps=2"), "--resume").err
    assert cli(*train("schedule.steps=4"), "--resume").status == 0
    assert "schedule.steps was 2 until step 2" in Path("out/README.md").read_text()
    Path("set/1.txt").write_text("5 5")
    assert "images or labels differ" in cli(*train("schedule.steps=6"), "--resume").err


def test_resuming_a_finished_run_rewrites_it_only_for_new_settings(cli, data, no_export):
    command, added = train("schedule.steps=2"), Path("out/model-int8.onnx")
    cli(*command)
    added.write_text("made since")
    config = json.loads(Path("out/config.json").read_text())
    del config["training"]["recipe"]["model"]["decoding"]["zoom"]  # as written before that setting existed
    Path("out/config.json").write_text(json.dumps(config))
    assert cli(*command, "--resume").status == 0 and added.exists()
    assert cli(*command, "--resume", "--set", "model.description=Gate").status == 0
    assert "Gate" in Path("out/README.md").read_text()


def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(cli, data, no_export):
    cli(*train("schedule.steps=3"))
    good = Path("out/training/checkpoint.pt").read_bytes()
    wild = train("schedule.steps=50", "schedule.checkpoint_seconds=0", "optimizer.rate=1e9")
    outcome = cli(*wild, "--resume")
    assert outcome.status == 1
    assert "diverged at step 5" in outcome.err and "last good checkpoint" in outcome.err
    assert Path("out/training/checkpoint.pt").read_bytes() == good


def test_two_processes_train_one_model(cli, data):
    Path("worker.py").write_text(WITHOUT_EXPORT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    options = train(
        "schedule.steps=0",
        "schedule.epochs=3",
        "method.burn_in=0",
        "crops.images=1",
        "crops.unlabelled_images=1",
    )
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    command = [*launch, "--master-addr=127.0.0.1", "worker.py", *options, "--device=cpu"]
    subprocess.run(command, check=True, env=environment)
    record = find_model("out").config.training
    assert (record["processes"], record["steps"]) == (2, 6)  # 3 unlabelled images, 2 a step


def test_a_paper_recipe_on_other_data_takes_its_name_only_when_told_to(cli, no_export):
    for split, count in (("Train", 8), ("Test", 1)):
        Path("set", split).mkdir(parents=True)
        for number in range(count):
            image, heads = draw_scene(6, 96, 64, seed=count + number)
            image.save(f"set/{split}/img_{number:04}.jpg")
            scipy.io.savemat(f"set/{split}/img_{number:04}_ann.mat", {"annPoints": heads})
    name = "consistent-point-qnrf"
    options = train("schedule.epochs=1", "crops.per_image=1", "method.burn_in=0", recipe=name)
    assert "8 training images, not the 1201 of UCF-QNRF" in cli(*options).err
    missing = cli("predict", "set/Test", "--model", name).err
    assert all(
        hint in missing for hint in ("crcv.ucf.edu", f"crowdzoo train {name}", "consistent-point-small")
    )
    assert cli(*options, "--resume", "--name", name).status == 0
    assert cli("predict", "set/Test", "--model", name, "--json").lines[0]["width"] == 96
    assert "not the 1201" in cli("models").out
    assert len(find_model(name).config.training["data"]["labelled_images"]) == 3
