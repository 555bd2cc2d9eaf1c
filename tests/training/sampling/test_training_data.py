import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crowdzoo.training.labels.dataset import find_dataset
from crowdzoo.training.labels.selection import select
from crowdzoo.training.recipe import CropSettings, DataSettings, SetSettings, load_recipe
from crowdzoo.training.sampling.crops import CropSampler
from crowdzoo.training.sampling.faults import add_faults, sharpen
from crowdzoo.training.sampling.odds import Odds
from crowdzoo.training.sampling.samplers import build_samplers
from crowdzoo.training.sampling.store import ImageStore, Labels


@given(st.integers(0, 10**6), st.integers(40, 200), st.integers(40, 200))
def test_heads_stay_on_their_pixels_in_a_crop(tmp_path_factory, seed, width, height):
    rng = np.random.default_rng(seed)
    heads = rng.random((30, 2)).astype(np.float32) * np.float32([width, height])
    rows, columns = np.indices((height, width))
    coordinates = np.dstack([columns, rows, rows]).astype(np.uint8)
    store = ImageStore([(coordinates, Labels.of_points(heads))], tmp_path_factory.getbasetemp())
    settings = CropSettings(
        64, images=2, per_image=2, wide_share=0.5, around_head_share=0.5, tilt_share=0.5, stretch=(0.8, 1.5)
    )
    images, found, *_ = CropSampler(store, settings, torch.device("cpu"), 0).draw(0, rng)
    x, y = found.points.clamp(max=63.9).long().T
    for seen in images[found.crop, y, x, :2].numpy() + 0.5:
        assert np.abs(heads - seen).max(axis=1).min() < 2.3


@given(st.integers(0, 10**6), st.integers(20, 90), st.integers(20, 90))
def test_a_small_image_is_repeated_with_all_its_heads(tmp_path_factory, seed, width, height):
    rng = np.random.default_rng(seed)
    marks = rng.random((height, width)) < 0.01
    pixels, heads = np.dstack([marks] * 3).astype(np.uint8), np.argwhere(marks)[:, ::-1] + np.float32(0.5)
    store = ImageStore([(pixels, Labels.of_points(heads))], tmp_path_factory.getbasetemp())
    settings = CropSettings(64, images=3, native_share=1, around_head_share=0.5, repeat=True)
    images, found, *_ = CropSampler(store, settings, torch.device("cpu"), 0).draw(0, rng)
    placed = torch.column_stack([found.crop, found.points.long().flip(1)])
    assert sorted(placed.tolist()) == images[..., 0].nonzero().tolist()


@pytest.mark.parametrize(("people", "side"), [(3, 256), (20, 64)])
def test_images_of_few_people_have_scales_of_their_own(tmp_path, people, side):
    image = np.zeros((100, 100, 3), np.uint8), Labels.of_points(np.full((people, 2), 50, np.float32))
    settings = CropSettings(64, scale=(1, 1), sparse_scale=(0.25, 0.25), repeat=True)
    sampler = CropSampler(ImageStore([image], tmp_path), settings, torch.device("cpu"), 0)
    assert {window.width for window in sampler.draw(0, np.random.default_rng(0)).windows} == {side}


def test_held_out_images_are_never_trained_on(write_scenes, tmp_path):
    write_scenes(tmp_path / "train", 20)
    write_scenes(tmp_path / "test", 2, seed=50)
    shutil.copy(tmp_path / "test/50.png", tmp_path / "train/7.png")
    settings = DataSettings(validation_share=0.2, labelled_share=0.25)
    chosen = select([find_dataset(tmp_path)], settings, 0, unlabelled=[str(tmp_path / "test")])
    parts = [{s.image.name for s in part} for part in (chosen.labelled, chosen.unlabelled, chosen.validation)]
    assert [len(part) for part in parts] == [5, 10, 4]
    assert set.union(*parts) == {f"{number}.png" for number in range(20) if number != 7}
    assert all(sample.points is None for sample in chosen.unlabelled)
    again = select([find_dataset(tmp_path)], settings, 0, unlabelled=[str(tmp_path)])
    assert not {s.image.name for s in again.unlabelled} & (parts[2] | {"7.png", "50.png", "51.png"})


def test_a_published_list_is_labelled_whole(write_scenes, tmp_path):
    write_scenes(tmp_path / "set", 20)
    (tmp_path / "list.txt").write_bytes(b"3.jpg\r\n11.jpg\r\n")
    chosen = select([find_dataset(tmp_path / "set")], DataSettings(), 0, labelled_list=tmp_path / "list.txt")
    assert [sample.image.name for sample in chosen.labelled] == ["3.png", "11.png"]
    assert (len(chosen.unlabelled), len(chosen.validation)) == (16, 2)


def test_one_datasets_validation_split_does_not_stand_in_for_anothers(write_scenes, tmp_path):
    write_scenes(tmp_path / "split/train", 5)
    write_scenes(tmp_path / "split/val", 1, seed=20)
    write_scenes(tmp_path / "plain", 10, seed=40)
    datasets = [find_dataset(tmp_path / name) for name in ("split", "plain")]
    chosen = select(datasets, DataSettings(validation_share=0.2), 0)
    assert sorted(sample.image.parent.name for sample in chosen.validation) == ["plain", "plain", "val"]


@pytest.mark.parametrize(("asked", "expected"), [(0.6, 0.6), (0.05, 0.25)])
def test_empty_images_get_at_least_their_share_of_the_crops(write_scenes, tmp_path, asked, expected):
    write_scenes(tmp_path / "set", 3)
    write_scenes(tmp_path / "empty", 1, seed=9)
    settings = [
        "validation_share=0",
        "favour_crowds=false",
        "drawn_share=0",
        "clutter_share=0",
        "sets.empty.share=0",
        f"empty_share={asked}",
    ]
    crops = ["crops.size=32", "crops.images=400"]
    recipe = load_recipe("consistent-point-nano", [*crops, *(f"data.{setting}" for setting in settings)])
    chosen = select(
        [find_dataset(tmp_path / "set"), find_dataset(tmp_path / "empty", nobody=True)], recipe.data, 0
    )
    sampler, _ = build_samplers(chosen, recipe, torch.device("cpu"), tmp_path)
    windows = sampler.draw(0, np.random.default_rng(0)).windows
    assert np.mean([not len(sampler.store.labels[w.image].points) for w in windows]) == pytest.approx(
        expected, abs=0.06
    )


@given(st.integers(0, 10**6))
def test_camera_faults_change_a_crop_but_leave_things_where_they_were(seed):
    torch.manual_seed(seed)
    crop = torch.zeros(1, 64, 64, 3)
    crop[0, 17:29, 35:47] = 220
    worn = add_faults(crop.repeat(15, 1, 1, 1), 0.3, [1] * 15, np.random.default_rng(seed)).mean(3)
    assert 0 <= worn.min() < worn.max() <= 255 and not torch.equal(worn.median(0).values, crop[0].mean(2))
    # The median of many, since a night crop may gain a lamp.
    usual = (worn - worn.flatten(1).median(1).values[:, None, None]).median(0).values
    lit = usual > 0.3 * usual.max()
    centre = usual[lit] @ torch.nonzero(lit).float() / usual[lit].sum()
    assert centre.tolist() == pytest.approx([22.5, 40.5], abs=1.5)


def test_sharpening_deepens_an_edge_and_leaves_flat_ground():
    crop = torch.full((1, 32, 32, 3), 100.0)
    crop[:, :, 16:] = 150
    row = sharpen(crop, 1, np.random.default_rng(0))[0, 0, :, 0].round().tolist()
    assert row[15] < row[0] == 100 and row[16] > row[-1] == 150


@pytest.mark.parametrize(
    ("name", "shrinking"), [("consistent-point-small", 0.5), ("consistent-point-sha", 1)]
)
def test_large_frames_are_learned_at_the_size_that_prediction_starts_from(tmp_path, name, shrinking):
    Image.new("RGB", (2560, 1440)).save(tmp_path / "frame.jpg")
    (tmp_path / "frame.txt").write_text("1000 600")
    recipe = load_recipe(name, adapting=True)
    chosen = select([find_dataset(tmp_path)], recipe.data, 0)
    store = build_samplers(chosen, recipe, torch.device("cpu"), tmp_path)[0].store
    assert store.images[0].shape[1] == 2560 * shrinking
    assert store.labels[0].points.tolist() == [[1000 * shrinking, 600 * shrinking]]


@given(st.integers(0, 10**6))
def test_ignored_boxes_and_sizes_follow_the_pixels_into_a_crop(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    pixels = np.zeros((120, 160, 3), np.uint8)
    pixels[20:70, 30:110, 0] = 255
    pixels[90:106, 120:136, 1] = 255
    labels = Labels(np.float32([[128, 98]]), np.float32([16]), np.float32([[30, 20, 110, 70]]))
    store = ImageStore([(pixels, labels)], tmp_path_factory.getbasetemp())
    settings = CropSettings(
        96, images=1, repeat=True, around_head_share=1, tilt_share=0.5, stretch=(0.8, 1.5)
    )
    images, heads, _, known, _ = CropSampler(store, settings, torch.device("cpu"), 0).draw(0, rng)
    red = (images[..., 0] > 128).float()
    assert not known[red[:, 4::8, 4::8] > 0].any()
    near_red = torch.nn.functional.max_pool2d(red, 24, 8, 8) > 0
    assert known[0, 1:-1, 1:-1][~near_red[0, 1:-1, 1:-1]].all()
    if len(heads.sizes) == 1 and (heads.points - 48).abs().max() < 24:
        assert heads.sizes.item() == pytest.approx((images[..., 1] > 128).sum().sqrt().item(), rel=0.12)


def test_a_partly_labelled_photo_is_known_around_its_heads_alone(tmp_path):
    labels = Labels(np.float32([[20, 44]]), np.float32([20]), np.float32([[-1e9, -1e9, 1e9, 1e9]]))
    store = ImageStore([(np.zeros((64, 64, 3), np.uint8), labels)], tmp_path)
    crops = CropSampler(store, CropSettings(64, images=1, native_share=1), torch.device("cpu"), 0).draw(
        0, np.random.default_rng(0)
    )
    centres = 8 * np.argwhere(crops.known[0])[:, ::-1] + 4
    assert len(centres) == 9 and centres.mean(0).tolist() == crops.heads.points[0].tolist()


def test_sets_get_their_shares_and_other_photos_keep_their_own():
    data = DataSettings(sets={"a": SetSettings(0.3), "b": SetSettings(0.1), "absent": SetSettings(0.6)})
    chances = Odds([5] * 10, ["a"] + ["b"] * 7 + ["mine"] * 2, data).chances()
    np.testing.assert_allclose([chances[0], chances[1:8].sum(), chances[8:].sum()], [0.6, 0.2, 0.2])


def test_a_miscounted_photo_comes_more_often_at_the_cost_of_its_own_set():
    odds = Odds([0, 0, 0, 300], ["empty", "empty", "other", "empty"], DataSettings(favour_errors=True))
    for _ in range(20):
        odds.note([0, 1, 3], torch.tensor([50.0, 0, 50]))
    wrong, right, *others = odds.chances()
    assert wrong / right == pytest.approx(11, rel=0.01)
    assert [wrong + right, *others] == pytest.approx([0.5, 0.25, 0.25])


def test_unlabelled_images_are_not_taken_for_sparse_ones(write_scenes, tmp_path):
    settings = [
        "data.labelled_share=0.5",
        "crops.scale=[1, 1]",
        "crops.wide_share=0",
        "crops.tilt_share=0",
        "crops.stretch=[1, 1]",
    ]
    recipe = load_recipe("consistent-point-small", [*settings, "crops.unlabelled_images=20"], adapting=True)
    recipe = replace(recipe, crops=replace(recipe.crops, sparse_scale=(0.25, 0.25)))
    chosen = select([find_dataset(write_scenes(tmp_path / "set", 6))], recipe.data, 0)
    _, unlabelled = build_samplers(chosen, recipe, torch.device("cpu"), tmp_path)
    assert {w.width for w in unlabelled.draw(0, np.random.default_rng(0)).windows} == {recipe.crops.size}


def test_native_crops_keep_their_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
    store = ImageStore([(pixels, Labels.of_points(np.empty((0, 2), np.float32)))], tmp_path)
    sampler = CropSampler(store, CropSettings(64, native_share=1, tilt_share=1), torch.device("cpu"), 0)
    images, _, windows, *_ = sampler.draw(0, np.random.default_rng(0))
    for image, (_, left, top, _, _, flip, _) in zip(images, windows, strict=True):
        np.testing.assert_array_equal(
            image.flip(1) if flip else image, pixels[top : top + 64, left : left + 64]
        )
