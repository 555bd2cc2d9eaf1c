"""Saved pictures, label files and videos, when the disk fills or the process dies."""

import itertools
import shutil
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from disks import files_limited_to
from videos import crowd, read_video, write_video

from crowdzoo import CrowdzooError, Result
from crowdzoo._util.files import write_atomically
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.sinks import PictureSink

NANO = ("--model", "consistent-point-nano")


class Watch:
    """Feeds a sink with a camera's frames, a second apart by their own clock."""

    def __init__(self, sink, name="gate"):
        self.sink, self.feed, self.seconds = sink, Feed(name, live=True), itertools.count()
        self.noise = np.random.default_rng(0)

    def send(self):
        picture = Picture(self.noise.integers(0, 256, (48, 64, 3), np.uint8), source=self.feed.source)
        picture.feed, picture.time = self.feed, next(self.seconds)
        self.sink.write(Result(picture, np.zeros((0, 2), np.float32), np.zeros(0, np.float32), 1))

    def until(self, check):
        wait_for(lambda: self.send() or check())


def wait_for(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def playable_frames(file):
    try:
        return len(read_video(file))
    except (av.FFmpegError, IndexError):
        return 0


@pytest.mark.parametrize(("option", "name"), [("--save", "photo-points.jpg"), ("--labelme", "photo.json")])
def test_a_file_that_does_not_fit_is_named_and_not_left_cut(cli, photo, option, name):
    cli("predict", photo, *NANO, option, "whole")
    with files_limited_to(Path("whole", name).stat().st_size - 20):
        done = cli("predict", photo, *NANO, option, "small")
    assert done.status == 1 and f"{Path('small', name)}: " in done.err
    assert list(Path("small").iterdir()) == []


def test_a_recordings_video_that_does_not_fit_is_named_and_not_left_cut(cli):
    write_video(Path("a.mp4"), [crowd(5)] * 3)
    cli("predict", "a.mp4", *NANO, "--save", "whole")
    for room in (100, Path("whole/a-points.mp4").stat().st_size - 20):
        with files_limited_to(room):
            done = cli("predict", "a.mp4", *NANO, "--save", "small")
        assert done.status == 1 and "a-points.mp4: " in done.err
        assert list(Path("small").glob("*.mp4")) == []


def test_a_replacement_that_does_not_fit_leaves_the_old_file_alone(tmp_path):
    write_atomically(file := tmp_path / "config.json", b"old")
    with files_limited_to(5), pytest.raises(OSError, match=r"config\.json"):
        write_atomically(file, b"much longer")
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == b"old"


def test_a_slow_cameras_video_plays_up_to_its_last_frame_but_one_without_being_closed(tmp_path):
    with closing(PictureSink(tmp_path)) as sink:
        watch = Watch(sink, "hall.1")
        for _ in range(3):
            watch.send()
        wait_for(lambda: playable_frames(tmp_path / "hall-1-points.mp4") == 2)
    assert [frame.time for frame in read_video(tmp_path / "hall-1-points.mp4")] == [0, 1, 2]


def test_a_cameras_video_keeps_its_newest_parts_and_deletes_no_other_file(tmp_path, caplog):
    (earlier := tmp_path / "gate-points.mp4").write_text("an earlier run's")
    with closing(PictureSink(tmp_path, camera_gigabytes=200_000 / 1e9)) as sink:
        Watch(sink).until((tmp_path / "gate-points-16.mp4").exists)
    parts = sorted(tmp_path.glob("gate-points-*"), key=lambda file: int(file.stem.split("-")[-1]))
    numbers = [int(file.stem.split("-")[-1]) for file in parts]
    assert numbers == list(range(numbers[0], 17)) and numbers[0] > 6
    assert all(map(playable_frames, parts)) and earlier.read_text() == "an earlier run's"
    assert 120_000 < sum(file.stat().st_size for file in parts) <= 200_000
    assert len(caplog.messages) == 1 and "oldest parts are deleted" in caplog.text


@pytest.mark.parametrize("fault", ["full", "nearly full", "deleted"])
def test_a_failed_recording_is_reported_and_begun_again(tmp_path, caplog, monkeypatch, fault):
    watch = Watch(sink := PictureSink(folder := tmp_path / "out"))
    watch.until(lambda: playable_frames(folder / "gate-points.mp4"))
    with monkeypatch.context() as patch, files_limited_to(100 if fault == "full" else 10**9):
        if fault == "nearly full":
            patch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(total=10**11, free=10**8))
        if fault == "deleted":
            shutil.rmtree(folder)
        watch.until(lambda: "Counting goes on" in caplog.text)
    watch.until(lambda: "Recording again" in caplog.text)
    with pytest.raises(CrowdzooError, match=r"has gaps.*gate-points\.mp4"):
        sink.close()
    videos = list(folder.glob("*.mp4"))
    assert len(videos) == (1 if fault == "deleted" else 2) and all(map(playable_frames, videos))
    assert (folder / "gate-counts.png").exists()


@pytest.mark.parametrize(("total", "spare"), [(10**12, 500_000_000), (10**9, 50_000_000)])
def test_recording_pauses_on_a_nearly_full_disk_and_resumes_at_twice_the_room(
    tmp_path, caplog, monkeypatch, total, spare
):
    disk = SimpleNamespace(total=total, free=2 * spare)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: disk)
    watch = Watch(sink := PictureSink(tmp_path))
    watch.until(lambda: playable_frames(tmp_path / "gate-points.mp4"))
    for disk.free, warnings in ((spare, 0), (spare - 1, 1), (2 * spare - 1, 1)):
        for _ in range(10):
            watch.send()
        assert len(caplog.messages) == warnings and len(list(tmp_path.iterdir())) == 1
    disk.free = 2 * spare
    watch.until(lambda: "Recording again" in caplog.text)
    with pytest.raises(CrowdzooError, match="nearly full"):
        sink.close()
