import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from crowdzoo.catalogue import find_model
from crowdzoo.scenes import draw_scene
from crowdzoo.training.labels.dataset import find_dataset


def copies(photo, *names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, name)


def test_predict_prints_the_count(cli, model, photo):
    outcome = cli("predict", "photo.jpg")
    result = model.predict(photo)
    reason = f" [{result.why_wide}]" if result.why_wide else ""
    assert outcome.status == 0
    assert outcome.out == "photo.jpg: {}, likely {} to {}{}\n".format(result.count, *result.range, reason)


def test_json_lines_hold_the_contracts_fields(cli, model, photo):
    (line,) = cli("predict", "photo.jpg", "--json").lines
    expected = model.predict(photo)
    np.testing.assert_allclose(line.pop("points"), expected.points, atol=0.006)
    assert (line.pop("range"), line.pop("why_wide", None)) == (list(expected.range), expected.why_wide)
    np.testing.assert_allclose(line.pop("sizes"), expected.sizes, atol=0.06)
    assert line.pop("model") == "consistent-point-small"
    assert line == {"source": "photo.jpg", "width": 480, "height": 352, "scale": 1, "count": expected.count}


def test_folders_and_globs_come_in_natural_order(cli, photo):
    copies(photo, "in/10.jpg", "in/2.JPG", "in/no-suffix", "in/deep/1.png", "in/._2.jpg", "[a].jpg")
    Path("in/notes.txt").write_text("BM is not a bitmap")

    def sources(*arguments):
        return [Path(line["source"]).as_posix() for line in cli("predict", "--json", *arguments).lines]

    assert sources("in") == ["in/2.JPG", "in/10.jpg", "in/no-suffix", "in/deep/1.png"]
    assert sources("in/**/1*", "[a].jpg") == ["in/10.jpg", "in/deep/1.png", "[a].jpg"]
    assert sorted(sources("in/**")) == sorted(sources("in"))


@pytest.mark.parametrize("folder", ["marked", "."])
def test_a_second_run_does_not_count_the_first_ones_pictures(cli, photo, folder):
    for _ in range(3):
        lines = cli("predict", ".", "--save", folder, "--json").lines
        assert [Path(line["source"]).name for line in lines] == ["photo.jpg"]
    assert len(cli("predict", f"{folder}/photo-points.jpg", "--save", folder, "--json").lines) == 1


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["photo.jpg", "--model", "nano"], "mean 'consistent-point-nano'?"),
        (["photo.jpg", "--model", "small"], "'consistent-point-small' or 'tmtb-small'?"),
        (["photo.jpg", "--model", "tmtb-nano"], "no longer bundled. Use --model tmtb-small"),
        (["photo.jpg", "--model", str(find_model(None).weights)], f"--model {find_model(None).folder}"),
        (["127.0.0.1:8554/gate"], "must start with rtsp://"),
    ],
)
def test_a_slip_gets_the_hint_that_mends_it(cli, photo, arguments, hint):
    assert hint in cli("predict", *arguments).err


def test_bad_inputs_are_named_and_the_rest_are_counted(cli, photo):
    Path("empty.jpg").touch()
    Path("cut.jpg").write_bytes(photo.read_bytes()[:3000])
    Path("nothing").mkdir()
    bad = ["empty.jpg", "cut.jpg", "gone.jpg", "nothing", "*.xyz"]
    outcome = cli("predict", *bad, "photo.jpg", "--json", "--csv", "counts.csv")
    assert outcome.status == 1
    assert [line["source"] for line in outcome.lines] == ["photo.jpg"]
    assert all(f"error: {name}: " in outcome.err for name in bad)
    assert len(Path("counts.csv").read_text().splitlines()) == 2


def test_saved_pictures_replace_nothing(cli, photo):
    copies(photo, "a/x.jpg", "b/x.jpg", "b/x.png", "b/x-points.jpg")
    for _ in range(2):
        assert cli("predict", "a/x.jpg", "b/x.jpg", "b/x.png", "b/x-points.jpg", "--save", "b").status == 0
    files = list(Path("b").iterdir())
    assert len(files) == 3 + 8
    assert sum(file.read_bytes() == photo.read_bytes() for file in files) == 3


def test_heads_with_sizes_get_rings_that_fit(cli, model, photo, scene):
    cli("predict", photo, "--save", "out")
    result, marked = model.predict(photo), np.asarray(Image.open("out/photo-points.jpg"), int)
    change = np.abs(marked - np.asarray(scene[0])).sum(axis=2)
    x, y = result.points.T.astype(int)
    rim = np.maximum.reduce([change[y, (x - result.sizes / 2 + n).astype(int)] for n in (0, 1, 2)])
    assert np.median(rim) > 100 > 30 > np.median(change[y, x])


def test_pictures_show_where_the_heads_are(cli, photo, scene):
    cli("predict", photo, "--save", "out", "--model", "tmtb-small")
    cli("predict", photo, "--save", "out", "--heatmap")
    x, y = scene[1].round().astype(int).T
    red, green, _ = np.asarray(Image.open("out/photo-points.jpg"))[y, x].astype(int).T
    assert np.median(red - green) > 100
    change = np.abs(np.asarray(Image.open("out/photo-heatmap.jpg"), int) - np.asarray(scene[0])).sum(axis=2)
    assert np.median(change[y, x]) > 3 * np.median(change)


def test_csv_replaces_only_its_own_kind(cli, photo):
    copies(photo, "other.jpg")
    assert cli("predict", "--csv", "other.jpg", "photo.jpg").status == 1
    assert Path("other.jpg").read_bytes() == photo.read_bytes()
    Path("notes.csv").write_text("\nmine\n")
    assert cli("predict", "photo.jpg", "--csv", "notes.csv").status == 1
    for source in ("photo.jpg", "other.jpg", "mistyped.jpg"):
        cli("predict", source, "--csv", "counts.csv")
    assert [row["source"] for row in csv.DictReader(Path("counts.csv").read_text().splitlines())] == [
        "other.jpg"
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse these names")
def test_odd_names_stay_text(cli, photo):
    names = ["=1+1.jpg", 'a,"b"\nc.jpg', "\x1b[31m.jpg", os.fsdecode(b"caf\xe9.jpg"), "x" * 250 + ".jpg"]
    copies(photo, *names)
    outcome = cli("predict", *names, "--json", "--csv", "counts.csv", "--save", "out", "--labelme", "labels")
    assert [line["source"] for line in outcome.lines] == names
    with Path("counts.csv").open(newline="") as stream:
        assert [row["source"] for row in csv.DictReader(stream)][:2] == ["./=1+1.jpg", names[1]]
    assert len(list(Path("out").glob("*-points.jpg"))) == len(names)
    assert "\x1b" not in cli("predict", names[2]).out


def test_untouched_labelme_files_are_skipped_and_corrections_are_kept(cli, photo):
    copies(photo, "set/a/x.jpg", "set/b/x.jpg")
    cli("predict", "set", "--labelme", "set/labels")
    corrected = json.loads(Path("set/labels/x-2.json").read_text())
    Path("set/labels/x-2.json").write_text(json.dumps(corrected | {"shapes": corrected["shapes"][:3]}))
    assert "Kept 2" in cli("predict", "set", "--labelme", "set/labels").err
    untouched, edited = find_dataset(Path("set")).samples
    assert untouched.points is None
    assert len(edited.points) == 3


def test_models_lists_the_default_and_the_papers_names(cli):
    (listing,) = cli("models", "--json").lines
    status = {entry["name"]: entry["status"] for entry in listing}
    assert (status["consistent-point-nano"], status["consistent-point-qnrf-5"]) == ("bundled", "no weights")
    assert "bundled, default" in cli("models").out


def test_eval_agrees_with_predict_and_saves_its_table_and_plot(cli, write_scenes):
    write_scenes(Path("set/train"), 2, seed=50)
    write_scenes(Path("set/test"), 4)
    (report,) = cli("eval", "--data", "set", "--json", "--save", "out").lines
    errors = np.array([line["count"] for line in cli("predict", "set/test", "--json").lines]) - [4, 5, 6, 7]
    assert report["mae"] == pytest.approx(np.abs(errors).mean(), abs=1e-3)
    assert [image["true_count"] for image in report["per_image"]] == [4, 5, 6, 7]
    assert report["f1_8"] > 80
    assert len(Path("out/per-image.csv").read_text().splitlines()) == 5
    assert Image.open("out/counts.png").size == (900, 900)


def test_eval_gives_no_figure_when_an_image_is_unreadable(cli, write_scenes):
    image = write_scenes(Path("set"), 3) / "1.png"
    image.write_bytes(image.read_bytes()[:500])
    outcome = cli("eval", "--data", "set")
    assert (outcome.status, outcome.out) == (1, "")
    assert "1.png" in outcome.err


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", b"{", "not valid JSON"),
        ("config.json", b'{"format_version": 99}', "Upgrade crowdzoo"),
        ("config.json", b'{"format_version": 1, "name": 3, "architecture": {}}', "name is 3"),
        ("model.onnx", b"version https://git-lfs", "damaged"),
        ("model.onnx", b"", "damaged"),
        ("model-int8.onnx", b"version https://git-lfs", "damaged"),
    ],
)
def test_a_damaged_model_folder_is_explained(cli, photo, file, content, message):
    shutil.copytree(find_model(None).folder, "mine")
    Path("mine", file).write_bytes(content)
    outcome = cli(
        "predict", photo, "--model", "mine", "--precision", "fp32" if file == "model.onnx" else "auto"
    )
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err


@pytest.mark.parametrize("scale", ["0", "-1", "nan", "1000"])
def test_an_impossible_scale_is_refused(cli, photo, scale):
    assert "scale must be" in cli("predict", photo, f"--scale={scale}").err


def test_bench_reports_consistent_figures(cli):
    draw_scene(3, 96, 64)[0].save("small.jpg")
    (figures,) = cli(
        "bench", "--image", "small.jpg", "--json", "--backend", "onnxruntime", "--device", "cpu"
    ).lines
    assert figures["runs"][0]["count_drift_percent"] == 0 and figures["p99_ms"] >= figures["latency_ms"]
    assert "bf16" in [choice["precision"] for choice in figures["skipped"]]
    assert (figures["model"], figures["width"]) == ("consistent-point-small", 96)
    assert figures["speedup"] == pytest.approx(figures["baseline_ms"] / figures["latency_ms"], rel=0.05)


def test_a_closed_standard_output_stops_no_other(cli, photo, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert cli("predict", "photo.jpg", "--csv", "counts.csv").status == 0
    assert "photo.jpg,480,352," in Path("counts.csv").read_text()


def test_an_alert_that_is_lost_makes_the_status_1(cli, photo, camera, caplog):
    Path("zones.json").write_text('{"zones": [{"name": "all", "limit": 1}]}')
    camera.post_statuses = iter([400])
    lost, sent = (cli("predict", photo, "--zones", "zones.json", "--webhook", camera.url) for _ in range(2))
    assert (lost.status, sent.status, len(camera.posts)) == (1, 0, 1) and "did not reach" in caplog.text


def test_a_file_past_2_gib_is_refused(cli, photo):
    os.truncate(photo, 2**31 + 1)
    outcome = cli("predict", photo)
    assert (outcome.status, outcome.out) == (1, "") and "2 GiB" in outcome.err


@pytest.mark.parametrize("option", ["--save", "--labelme"])
def test_ray_saves_no_files(cli, photo, option):
    outcome = cli("predict", photo, "--ray", option, "out")
    assert outcome.status == 1 and "rows only" in outcome.err and not Path("out").exists()
