import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter
from videos import write_video

import crowdzoo
from crowdzoo.models.decoding import Presence
from crowdzoo.nets.context import credence
from crowdzoo.scenes import draw_scene
from crowdzoo.training.metrics import count_matches


def test_an_enlarged_photo_keeps_its_count(model):
    result = model.predict(draw_scene(120, seed=3)[0].resize((4096, 3072)))
    assert result.scale < 1
    assert result.count == pytest.approx(120, rel=0.08)


def test_a_large_photo_of_small_heads_is_looked_at_closely(model):
    mosaic = np.tile(np.asarray(draw_scene(150, 512, 512, seed=4)[0]), (6, 6, 1))
    assert model.predict(mosaic).count == pytest.approx(36 * 150, rel=0.12)


@pytest.mark.parametrize("zoom", [6, 12])
def test_a_nearby_person_is_one_point(model, zoom):
    image, heads = draw_scene(3, 160, 128, seed=2)
    result = model.predict(image.resize((160 * zoom, 128 * zoom), Image.Resampling.BICUBIC))
    assert result.count == count_matches(result.points, heads * zoom, 8 * zoom) == 3


@pytest.mark.parametrize("name", [None, "consistent-point-nano"])
def test_a_dense_crowd_is_counted(name):
    assert crowdzoo.load(name).predict(draw_scene(1500, seed=1)[0]).count == pytest.approx(1500, rel=0.1)


def test_a_models_zoom_enlarges_only_pictures_that_have_room(model):
    zoomed = replace(model.config, decoding=replace(model.config.decoding, zoom=1.25))
    zoomed, (image, heads) = crowdzoo.Model(zoomed, model.backend), draw_scene(120, seed=3)
    result = zoomed.predict(image)
    assert result.scale == 1.25 and count_matches(result.points, heads, 4) > 110
    assert zoomed.predict(image, scale=1).scale == 1
    assert zoomed.predict(image.resize((4096, 3072))).scale == 1 / 4
    assert zoomed.predict(np.zeros((2, 60_000, 3), np.uint8)).scale == 1
    assert zoomed.predict(draw_scene(700, 512, 384, seed=2)[0].resize((192, 144))).scale == 2.5


def test_a_packed_crowd_is_not_taken_for_a_texture(model):
    assert model.predict(draw_scene(3000, 1024, 768, seed=1)[0]).count == pytest.approx(3000, rel=0.25)


def test_a_thumbnail_of_a_packed_crowd_is_enlarged(model):
    scenes = (draw_scene(700, 512, 384, seed=seed)[0] for seed in range(2, 8))
    thumbnails = [scene.resize((256, 192), Image.Resampling.LANCZOS) for scene in scenes]
    results = [model.predict(thumbnail) for thumbnail in thumbnails]
    assert all(result.scale > 1 and result.count == pytest.approx(700, rel=0.2) for result in results)
    plain = sum(abs(model.predict(thumbnail, scale=1).count - 700) for thumbnail in thumbnails)
    assert sum(abs(result.count - 700) for result in results) < 0.6 * plain


def compressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=12)
    return file.getvalue()


@pytest.mark.parametrize(
    "spoil",
    [
        compressed,
        lambda image: image.convert("L"),
        lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
        lambda image: ImageEnhance.Brightness(image).enhance(0.25),
    ],
    ids=["jpeg", "grey", "blur", "dark"],
)
def test_a_poor_picture_keeps_its_count(model, scene, spoil):
    assert model.predict(spoil(scene[0])).count == pytest.approx(30, abs=3)


def test_a_crowd_at_night_is_brightened_for_the_network_alone(model):
    night = (np.asarray(draw_scene(200, seed=5)[0]) * 0.12).astype(np.uint8)
    untouched = night.copy()
    assert model.predict(night).count == pytest.approx(200, rel=0.05)
    np.testing.assert_array_equal(night, untouched)


@pytest.mark.parametrize("name", [None, "consistent-point-nano", "tmtb-small"])
@pytest.mark.parametrize("shape", [(480, 640, 3), (1080, 1920, 3)])
def test_blank_and_noise_frames_hold_nobody(name, shape):
    model, rng = crowdzoo.load(name), np.random.default_rng(0)
    frames = [np.zeros(shape), np.full(shape, 255), rng.integers(256, size=shape), rng.normal(128, 20, shape)]
    assert [model.predict(frame.astype(np.uint8)).count for frame in frames] == [0] * 4


@pytest.mark.parametrize("name", [None, "consistent-point-nano", "consistent-point-large", "tmtb-small"])
@pytest.mark.parametrize("grain", [1, 3, 6, 8])
def test_a_camera_in_the_dark_sees_no_crowd(name, grain):
    noise = np.random.default_rng(0).normal(15, 3.5, (480 // grain, 640 // grain)).clip(0)
    Image.fromarray(noise.astype(np.uint8)).resize((640, 480)).save(file := io.BytesIO(), "JPEG", quality=50)
    assert crowdzoo.load(name).predict(file.getvalue()).count == 0


def test_a_middling_crowd_needs_surer_presence_than_one_person_or_a_packed_one():
    def believed(people, logit):
        density = torch.full((1, 26, 30), people / (26 * 30))
        return credence(torch.full_like(density, logit), density, Presence())[0, 13, 15].item()

    assert believed(1, logit=0.0) > 0.95
    assert believed(40, logit=0.0) < 0.2 < 0.99 < believed(40, logit=4.0)
    assert believed(400, logit=0.0) > 0.95


def test_a_lit_stage_in_a_dark_hall_is_not_blown_out(model):
    hall = np.full((1080, 1920, 3), 12, np.uint8)
    hall[400:640, 800:1120] = np.asarray(draw_scene(20, 320, 240, seed=7)[0])
    plain = crowdzoo.Model(
        replace(model.config, decoding=replace(model.config.decoding, brightening=None)), model.backend
    )
    assert model.predict(hall).count >= 0.8 * plain.predict(hall).count > 12


def test_a_videos_scale_follows_its_scenes_not_its_frames(model, tmp_path):
    far = np.asarray(draw_scene(40, 640, 512, seed=1)[0])
    near = np.asarray(draw_scene(1, 64, 64, seed=2)[0].crop((0, 0, 64, 51)).resize((640, 512)))
    results = list(
        model.stream(write_video(tmp_path / "a.mp4", [far] * 30 + [near] * 40 + [far] * 10), every=10)
    )
    assert [result.scale == 1 for result in results] == [True] * 5 + [False] * 2 + [True]


def test_no_frame_of_a_video_is_counted_twice(tmp_path, monkeypatch):
    model, batches = crowdzoo.load("consistent-point-nano"), []
    run = model.backend.run
    monkeypatch.setattr(model.backend, "run", lambda images: batches.append(len(images)) or run(images))
    frame = np.asarray(draw_scene(40, 640, 512, seed=1)[0])
    assert len(list(model.stream(write_video(tmp_path / "a.mp4", [frame] * 6)))) == sum(batches) == 6
