import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import crowdzoo
from crowdzoo import CrowdzooError, ImageError, Model
from crowdzoo.backends import Backend
from crowdzoo.catalogue import find_model
from crowdzoo.scenes import draw_scene
from crowdzoo.training.metrics import count_matches


@pytest.mark.parametrize("people", [0, 5, 60, 150])
def test_drawn_crowds_are_counted_and_located(model, people):
    image, heads = draw_scene(people, seed=people)
    result = model.predict(image)
    assert abs(result.count - people) <= 1 + 0.05 * people
    assert count_matches(result.points, heads, 8) >= 0.9 * people - 1
    assert result.density.shape == (96, 128)
    assert abs(result.density.sum() - result.count) <= 0.5
    assert np.all(np.diff(result.scores) <= 0)


def test_hardly_anybody_in_a_drawn_crowd_of_400_is_missed(model):
    scenes = [draw_scene(400, seed=seed) for seed in range(400, 404)]
    results = [model.predict(image) for image, _ in scenes]
    for result, (_, heads) in zip(results, scenes, strict=True):
        assert count_matches(result.points, heads, 8) >= 392
    assert np.mean([result.count for result in results]) == pytest.approx(400, rel=0.1)


def test_every_kind_of_input_gives_the_same_points(model, photo):
    expected = model.predict(photo).points
    for image in (str(photo), photo.read_bytes(), Image.open(photo), np.asarray(Image.open(photo))):
        np.testing.assert_array_equal(model.predict(image).points, expected)


@pytest.mark.parametrize("scale", [0.8, 1.5])
def test_points_are_in_the_originals_pixels_at_any_scale(model, scene, scale):
    result = model.predict(scene[0], scale=scale)
    assert result.scale == scale
    assert count_matches(result.points, scene[1], 6) >= 27


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime", "torch"])
def test_backends_agree(model, scene, backend):
    if backend == "openvino" and model.backend.name != backend:
        pytest.skip("OpenVINO is installed on x86-64 only")
    image = scene[0].crop((0, 0, 453, 339))
    expected = crowdzoo.load(precision="fp32").predict(image)
    result = crowdzoo.load(backend=backend, precision="fp32").predict(image)
    assert result.count == expected.count == count_matches(result.points, expected.points, 0.1)


def test_default_precision_keeps_far_coordinates_exact(model):
    image = draw_scene(60, 3000, 400, seed=2)[0]
    exact, result = crowdzoo.load(precision="fp32").predict(image), model.predict(image)
    assert count_matches(result.points, exact.points, 0.5) >= 0.9 * exact.count > 0


@settings(max_examples=6)
@given(st.integers(520, 1100), st.integers(520, 900), st.integers(512, 520))
def test_tiles_give_the_heads_of_one_pass(width, height, tile):
    whole = crowdzoo.load("consistent-point-nano", precision="fp32")
    tiled = Model(replace(whole.config, tile=tile), whole.backend)
    image = draw_scene(300, width, height, seed=width)[0]
    expected, result = whole.predict(image, scale=1), tiled.predict(image, scale=1)
    assert result.count == expected.count == count_matches(result.points, expected.points, 0.01)
    np.testing.assert_allclose(result.density, expected.density, atol=1e-4)


def test_tiles_hardly_change_the_default_models_heads(model):
    image = draw_scene(300, 1100, 900, seed=5)[0]
    expected, result = (
        model.predict(image),
        Model(replace(model.config, tile=700), model.backend).predict(image),
    )
    assert abs(result.count - expected.count) <= 2
    assert count_matches(result.points, expected.points, 1) >= 0.98 * expected.count > 0


def test_an_onnx_file_works_alone(model, photo, tmp_path):
    (tmp_path / "alone.onnx").write_bytes(find_model(None).onnx.read_bytes())
    alone = crowdzoo.load(tmp_path / "alone.onnx")
    assert alone.config == replace(model.config, precisions=("fp32", "bf16", "fp16"))
    same = crowdzoo.load(precision=alone.backend.precision)
    np.testing.assert_array_equal(alone.predict(photo).points, same.predict(photo).points)


def test_stream_keeps_order_and_goes_on_after_a_failure(model, photo, tmp_path):
    failures = []
    blank = np.zeros((32, 32, 3), np.uint8)
    results = model.stream([photo, tmp_path / "gone.jpg", blank, photo], on_error=failures.append)
    assert [result.width for result in results] == [480, 32, 480]
    assert [error.source for error in failures] == [str(tmp_path / "gone.jpg")]
    with pytest.raises(ImageError, match=r"gone\.jpg"):
        list(model.stream(tmp_path / "gone.jpg"))


def test_stream_reads_only_a_little_ahead(model):
    taken = []
    endless = (taken.append(number) or np.zeros((16, 16, 3), np.uint8) for number in itertools.count())
    assert len(list(itertools.islice(model.stream(endless), 3))) == 3
    lanes = model.backend.lanes  # each has a picture being decoded, and one being counted
    assert len(taken) <= 3 + max(2, lanes) + lanes


def test_batches_and_lanes_keep_order_results_and_failures(tmp_path):
    model, sizes = crowdzoo.load("consistent-point-nano", precision="fp32"), []

    class Wide(Backend):
        batch, lanes, max_side = 4, 3, 600

        def run(self, images):
            sizes.append((len(images), max(images[0].shape)))
            return model.backend.run(images)

    widths = [200] * 6 + [240, 240, 900, 900, 200]
    images = [np.asarray(draw_scene(3 + n, width, 120, seed=n)[0]) for n, width in enumerate(widths)]
    seen = []
    for result in Model(model.config, Wide()).stream(
        [*images[:5], tmp_path / "gone.jpg", *images[5:]], on_error=seen.append
    ):
        seen.append(result)
    assert isinstance(seen.pop(5), ImageError)
    for image, result in zip(images, seen, strict=True):
        assert count_matches(result.points, model.predict(image).points, 0.05) == result.count > 0
    assert {(4, 200), (2, 240)} <= set(sizes) and max(side for _, side in sizes) <= 600


def test_threads_can_share_a_model(model):
    images = [draw_scene(5 * n, 200 + 16 * n, 200, seed=n)[0] for n in range(1, 9)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(model.predict, images))
    for image, result in zip(images, together, strict=True):
        np.testing.assert_array_equal(result.points, model.predict(image).points)


def test_a_broken_network_never_reads_as_nobody(model, photo):
    class Overflowing(Backend):
        name, device, precision = "broken", "cpu", "fp16"

        def run(self, images):
            outputs = model.backend.run(images)
            return outputs | {"scores": outputs["scores"] * np.nan, "count": outputs["count"] * 0}

    with pytest.raises(ImageError, match="not numbers"):
        Model(model.config, Overflowing()).predict(photo)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "caffe"}, "Unknown backend"),
        ({"device": "cuda:63"}, "Cannot use cuda:63"),
        ({"device": "cuda", "backend": "openvino"}, "CPU only"),
        ({"device": "cuda:63", "backend": "onnxruntime"}, "Cannot use cuda:63.*NVIDIA driver"),
        ({"device": "cpu", "backend": "tensorrt"}, "NVIDIA GPU only"),
        ({"precision": "bf16", "backend": "onnxruntime", "device": "cpu"}, "not in bf16"),
        ({"precision": "int8", "model": "consistent-point-nano", "backend": "torch"}, "not in int8"),
        ({"model": "consistent-point-nanno"}, "Did you mean 'consistent-point-nano'"),
        ({"model": "consistent-point-jhu"}, "no weights yet.*\\n.*crowdzoo train consistent-point-jhu"),
    ],
)
def test_what_cannot_be_done_is_refused_not_swapped(options, message):
    with pytest.raises(CrowdzooError, match=message):
        crowdzoo.load(**options)


WATCHED = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith(("socket.", "subprocess.", "os.fork")) and print(event))
import crowdzoo
crowdzoo.load(backend=sys.argv[1]).predict(sys.argv[2]).draw()
print(sorted({"torch", "openvino_telemetry"} & set(sys.modules)))
"""


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_prediction_needs_no_torch_and_reports_to_nobody(photo, tmp_path, backend):
    (home := tmp_path / "home").mkdir()
    # The runtimes stay quiet by themselves where they see a CI variable.
    environment = {key: value for key, value in os.environ.items() if key in ("PATH", "SYSTEMROOT")}
    environment |= {"HOME": str(home), "USERPROFILE": str(home)}
    command = [sys.executable, "-c", WATCHED, backend, photo]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == "[]\n"
    # Both runtimes keep an identifier there when they report.
    assert {file.suffix for file in home.rglob("*") if file.is_file()} <= {".openvino"}


def test_a_kept_program_gives_the_same_points_and_a_damaged_one_is_built_again(photo):
    pytest.importorskip("openvino")
    first = crowdzoo.load("consistent-point-nano").predict(photo).points
    kept = list(Path(os.environ["CROWDZOO_HOME"]).rglob("*.openvino"))
    written = [file.stat().st_mtime_ns for file in kept]
    np.testing.assert_array_equal(crowdzoo.load("consistent-point-nano").predict(photo).points, first)
    assert kept and written == [file.stat().st_mtime_ns for file in kept]
    for file in kept:
        file.write_bytes(file.read_bytes()[:-5000] + bytes(5000))
    np.testing.assert_array_equal(crowdzoo.load("consistent-point-nano").predict(photo).points, first)
