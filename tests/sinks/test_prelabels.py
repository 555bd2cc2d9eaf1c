import json
import weakref
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from videos import crowd, write_video

import crowdzoo
from crowdzoo import CrowdzooError, Result
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.predictor.prelabel import prelabel
from crowdzoo.sinks import LabelmeSink, LabelStudioSink, label_studio
from crowdzoo.sinks.frame_choice import FrameChoice
from crowdzoo.training.labels.dataset import find_dataset

NANO = ("--model", "consistent-point-nano")


@pytest.fixture(scope="module")
def nano():
    return crowdzoo.load(NANO[1])


def frame(number, people, layout=None, *, feed=None, shade=128):
    """A second after the last, with people placed by the seed `layout`."""
    picture = Picture(np.full((48, 64, 3), shade, np.uint8), source="clip.avi")
    picture.feed, picture.frame, picture.time = feed, number, float(number)
    points = np.random.default_rng(number if layout is None else layout).uniform(2, 47, (people, 2))
    return Result(picture, points.astype(np.float32), np.ones(people, np.float32), 1)


def chosen(frames, wanted):
    choice = FrameChoice(wanted, lambda result: result.frame)
    for one in frames:
        choice.offer(one)
    return choice.chosen()


def test_a_short_rush_in_a_long_quiet_video_is_chosen():
    assert all(200 <= n < 230 for n in chosen((frame(n, 40 if 200 <= n < 230 else 3) for n in range(400)), 5))


def test_a_crowd_that_stands_still_is_chosen_once():
    frames = [frame(n, 50, layout=1) if n < 100 else frame(n, 20) for n in range(140)]
    picked = chosen(frames, 5)
    assert len(picked) == 5 and sum(number < 100 for number in picked) == 1


def test_an_unchanging_scene_gives_a_frame_for_each_light():
    assert chosen([frame(n, 0, shade=200 if n < 30 else 50) for n in range(60)], 10) == [0, 30]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40), st.integers(1, 4))
def test_the_busiest_frame_is_always_chosen_and_few_are_held(counts, wanted):
    class Kept:
        def __init__(self, result):
            self.frame = result.frame
            alive.add(self)

    alive, choice = weakref.WeakSet(), FrameChoice(wanted, Kept)
    for number, people in enumerate(counts):
        choice.offer(frame(number, people))
        assert len(alive) <= 3 * wanted
    picked = [kept.frame for kept in choice.chosen()]
    assert counts.index(max(counts)) in picked and len(picked) <= wanted and picked == sorted(set(picked))


def test_the_sink_holds_no_frame_and_writes_the_chosen_ones_on_closing(tmp_path):
    sink, feed, alive = LabelmeSink(tmp_path), Feed("clip.avi"), weakref.WeakSet()
    for number in range(60):
        alive.add((result := frame(number, 5 + number % 7, feed=feed)).picture)
        sink.write(result)
    assert len(alive) == 1 and not any(tmp_path.iterdir())
    sink.close()
    assert len(sink.pictures) == 10
    for picture in sink.pictures:
        document = json.loads(picture.with_suffix(".json").read_text())
        expected = frame(number := int(picture.stem.removeprefix("clip-")), 5 + number % 7).points
        np.testing.assert_allclose([shape["points"][0] for shape in document["shapes"]], expected, atol=0.051)
        assert document["imagePath"] == picture.name and Image.open(picture).size == (64, 48)


def test_videos_of_one_name_stay_apart_and_a_second_run_keeps_corrections(cli):
    for camera, people in (("a", (4, 20, 9)), ("b", (6, 25, 11))):
        Path(camera).mkdir()
        write_video(Path(camera, "clip.mp4"), [crowd(count) for count in people], times=[0, 4, 8])
    command = ("label", "a", "b", "--out", "frames", "--frames", 1, *NANO)
    assert cli(*command).status == 0
    assert {file.name for file in Path("frames").glob("*.jpg")} == {"clip-000001.jpg", "clip-000001-2.jpg"}
    file = Path("frames/clip-000001.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"shapes": []}))
    before = {file: file.read_bytes() for file in Path("frames").iterdir()}
    assert "Kept 2" in cli(*command).err
    assert {file: file.read_bytes() for file in Path("frames").iterdir()} == before


@pytest.mark.parametrize("format", ["labelme", "cvat", "label-studio"])
def test_photos_are_copied_upright_unless_they_are_in_the_folder(nano, tmp_path, format):
    (out := tmp_path / "out").mkdir()
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(crowd(9)).save(tmp_path / "turned & <odd>.tif", exif=exif)
    Image.fromarray(crowd(7)).save(out / "here.png")
    done = prelabel(nano, [tmp_path / "turned & <odd>.tif", out / "here.png"], out, format=format)
    assert {file.name: Image.open(file).size for file in done.pictures} == {
        "turned-odd.jpg": (192, 256),
        "here.png": (256, 192),
    }
    (note,) = find_dataset(out).notes
    assert "skipped the labels of 2 images" in note


def test_predict_saves_frames_of_a_video_for_labelme(cli):
    write_video(Path("clip.mp4"), [crowd(count) for count in (4, 20, 9)], times=[0, 4, 8])
    assert cli("predict", "clip.mp4", "--labelme", "frames", *NANO).status == 0
    assert "skipped the labels of 3 images" in find_dataset(Path("frames")).notes[0]


def test_label_studio_tasks_are_split_over_files_that_it_takes(tmp_path, monkeypatch):
    monkeypatch.setattr(label_studio, "_FILE_BYTES", 1)
    sink, feed = LabelStudioSink(tmp_path, 3), Feed("clip.avi")
    for number in range(3):
        sink.write(frame(number, 5, feed=feed))
    sink.close()
    assert [len(json.loads(file.read_text())) for file in sink.files[1:]] == [1, 1, 1]


def test_a_camera_is_watched_for_a_while_and_its_password_is_in_no_file(cli, camera):
    address = f"{camera.url}/live".replace("://", "://admin:hunter2@")
    outcome = cli("label", address, "--out", "frames", "--minutes", 0.02, *NANO)
    assert outcome.status == 0 and list(Path("frames").glob("*.jpg")) and "hunter2" not in outcome.err
    assert not any(b"hunter2" in file.name.encode() + file.read_bytes() for file in Path("frames").iterdir())


def test_an_interruption_saves_the_best_frames_so_far(nano, tmp_path, monkeypatch):
    def stream(*sources, **options):
        feed = Feed("clip.avi")
        yield from (frame(number, 9, feed=feed) for number in range(4))
        raise KeyboardInterrupt

    monkeypatch.setattr(nano, "stream", stream)
    with pytest.raises(KeyboardInterrupt):
        prelabel(nano, "clip.avi", tmp_path, format="cvat")
    assert "skipped the labels of 4 images" in find_dataset(tmp_path).notes[0]


def test_a_bad_source_is_named_and_the_others_are_labelled(cli, photo):
    Path("bad.mp4").write_bytes(b"no video")
    outcome = cli("label", "bad.mp4", photo, "--out", "frames", *NANO)
    assert outcome.status == 1 and "error: bad.mp4: " in outcome.err and Path("frames/photo.json").exists()
    assert "no picture to label" in cli("label", "bad.mp4", "--out", "none", *NANO).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "labelstudio"}, "label-studio"),
        ({"frames": 0}, "1 to 100"),
        ({"minutes": np.nan}, "positive"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(nano, photo, options, cause):
    with pytest.raises(CrowdzooError, match=cause):
        prelabel(nano, photo, photo.parent / "out", **options)
    assert not (photo.parent / "out").exists()
