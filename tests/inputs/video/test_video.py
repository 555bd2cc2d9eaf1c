import csv
import json
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from videos import crowd, noisy, read_video, until, write_video

import crowdzoo
from crowdzoo import Camera, ImageError, Outage, Zone
from crowdzoo.inputs.video.health import PictureHealth
from crowdzoo.sinks.history import CountHistory
from crowdzoo.training.metrics import count_matches

TIMES = [0, 0.1, 0.13, 0.5, 0.52, 2.0]


@pytest.mark.parametrize("name", ["a.mp4", "a b:c.mkv", "A.TS"])
def test_every_frame_is_counted_at_its_own_time(cli, model, name):
    pictures = [crowd(5, 255, 191)] * 3 + [crowd(15, 255, 191)] * 3
    write_video(Path(name.lower()).absolute(), pictures, TIMES).rename(name)
    done = cli("predict", name, "--json", "--csv", "counts.csv", "--save", "out")
    assert done.status == 0, done.err
    assert [(line["frame"], line["time"]) for line in done.lines] == list(enumerate(TIMES))
    for line, pixels in zip(done.lines, pictures, strict=True):
        assert (line["width"], line["height"]) == (255, 191) and abs(
            line["count"] - model.predict(pixels).count
        ) <= 1
    assert (
        done.lines[0]["count"]
        < done.lines[3]["smoothed_count"]
        < done.lines[5]["smoothed_count"]
        < done.lines[5]["count"]
    )
    rows = list(csv.DictReader(Path("counts.csv").read_text().splitlines()))
    assert [int(row["count"]) for row in rows] == [line["count"] for line in done.lines]
    plot, video = sorted(Path("out").absolute().iterdir())
    frames = read_video(video)
    assert [frame.time for frame in frames] == pytest.approx(TIMES, abs=1e-3)
    assert (frames[0].format.name, frames[0].width, frames[0].height, Image.open(plot).format) == (
        "yuv420p",
        256,
        192,
        "PNG",
    )
    (x, y), radius = map(round, done.lines[0]["points"][0]), round(done.lines[0]["sizes"][0] / 2)
    red, green, _ = frames[0].to_ndarray(format="rgb24")[y, x + radius - 3 : x + radius + 1].astype(int).T
    assert (red > green + 60).any()
    assert [line["frame"] for line in cli("predict", name, "--json", "--every", 4).lines] == [0, 4]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_is_applied(model, tmp_path, turns):
    upright = crowd(12)
    (result,) = model.stream(
        write_video(tmp_path / "a.mp4", [np.rot90(upright, -turns)], rotation=90 * turns)
    )
    assert (result.width, result.height) == (256, 192)
    assert count_matches(result.points, model.predict(upright).points, 3) >= 10


def test_a_recording_whose_tags_are_not_utf_8_is_counted(model, tmp_path):
    file = write_video(tmp_path / "a.avi", [crowd(12)] * 2)
    tagged = file.read_bytes().replace(b"Lavf", "Caf\xe9".encode("latin-1"))
    assert tagged != file.read_bytes()
    file.write_bytes(tagged)
    assert [result.count for result in model.stream(file)] == pytest.approx([12, 12], abs=2)


def test_a_recording_may_change_size_and_restart_its_clock(model, tmp_path):
    parts = [
        write_video(tmp_path / "part.ts", [crowd(9, *size)] * 30).read_bytes()
        for size in ((256, 192), (320, 176))
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    results = list(model.stream(tmp_path / "joined.ts", every=10))
    assert [result.width for result in results] == [256] * 3 + [320] * 3
    assert [result.time for result in results] == pytest.approx(range(6), abs=0.01)


def test_a_large_video_keeps_one_scale_and_the_originals_pixels(model, tmp_path):
    large = np.asarray(Image.fromarray(crowd(30, 480, 352)).resize((1920, 1408)))
    results = list(model.stream(write_video(tmp_path / "a.mp4", [large] * 2)))
    assert [result.scale for result in results] == [0.5, 0.5]
    assert count_matches(results[1].points, model.predict(large).points, 8) >= 0.8 * results[1].count > 0


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_a_truncated_video_is_an_error_after_its_good_frames(cli, photo, name):
    options = {"movflags": "faststart"} if name.endswith("mp4") else {}
    whole = write_video(Path(name), [noisy(crowd(5, 128, 96)) for _ in range(60)], **options).read_bytes()
    Path(name).write_bytes(whole[: len(whole) // 2])
    done = cli("predict", name, photo, "--json", "--every", 5)
    assert done.status == 1 and f"{name}: truncated" in done.err
    assert 2 < len(done.lines) < 10 and done.lines[-1]["source"] == str(photo)


@pytest.mark.parametrize("name", ["a.avi", "a.ts"])
def test_frames_built_on_a_damaged_one_are_not_counted(cli, name):
    parts = [
        bytearray(write_video(Path(name), [noisy(crowd(20)) for _ in range(6)]).read_bytes())
        for _ in range(2)
    ]
    start = parts[0].index(b"\0\0\1\x65") + 3000  # in the key frame
    parts[0][start : start + 4000] = np.random.default_rng(0).bytes(4000)
    Path(name).write_bytes(b"".join(parts[: 2 if name == "a.ts" else 1]))
    done = cli("predict", name, "--json")
    assert done.status == 1 and len(done.lines) == (6 if name == "a.ts" else 0)
    assert all(line["frame"] > 0 and line["count"] >= 18 for line in done.lines)


def test_a_snapshot_address_and_a_camera_that_starts_late(model, camera, photo):
    camera.files, working, camera.picture = {"/snapshot": photo.read_bytes()}, camera.picture, lambda: None
    with closing(
        model.stream([f"hall={camera.url}/snapshot", camera.url + "/live"], frozen_after=0)
    ) as items:
        seen = until(items, lambda item: isinstance(item, Outage))
        camera.picture = working
        seen += until(items, lambda item: item.source != "hall" and item.count)
        seen += until(items, lambda item: item.source == "hall" and item.time > 1)
    assert {item.count for item in seen if item.source == "hall"} == {model.predict(photo).count}


def test_live_hls_is_played_out_without_false_outages(model, camera, tmp_path):
    def playlist(segments):
        camera.files["/a.m3u8"] = (
            "#EXTM3U\n#EXT-X-TARGETDURATION:5\n" + "".join(f"#EXTINF:5,\n{n}.ts\n" for n in range(segments))
        ).encode()

    for number in range(2):
        pictures, times = (
            [noisy(crowd(5 + 15 * number)) for _ in range(25)],
            [5 * number + n / 5 for n in range(25)],
        )
        camera.files[f"/{number}.ts"] = write_video(tmp_path / "a.ts", pictures, times).read_bytes()
    playlist(1)
    with closing(model.stream(camera.url + "/a.m3u8")) as items:
        seen = [next(items)]
        playlist(2)
        seen += until(items, lambda item: isinstance(item, Outage) or item.count > 15)
    assert not any(isinstance(item, Outage) for item in seen)


def test_other_files_called_video_are_refused_and_lead_nowhere(cli, camera):
    write_video(Path("real.ts"), [crowd(5)] * 3)
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{camera.url}/live\n#EXT-X-ENDLIST\n"
    for content in ("", "words", "ffconcat version 1.0\nfile real.ts\n", playlist):
        Path("a.mp4").write_text(content)
        done = cli("predict", "a.mp4")
        assert (done.status, done.out) == (1, "") and "a.mp4: not a video" in done.err
    assert "No such file" in cli("predict", "gone.mp4").err
    with pytest.raises(ImageError, match="use stream"):
        crowdzoo.load().predict("real.ts")


def test_photos_and_recordings_over_http(cli, camera, photo):
    video = write_video(Path("a.mkv"), [crowd(5)] * 4)
    camera.files = {
        "/a.jpg": photo.read_bytes(),
        "/snapshot": photo.read_bytes(),
        "/a.mkv": video.read_bytes(),
    }
    for path, file in (("/a.jpg", photo), ("/snapshot", photo), ("/a.mkv", video)):
        remote, local = (cli("predict", source, "--json").lines for source in (camera.url + path, file))
        assert remote == [line | {"source": camera.url + path} for line in local] != []
    assert "404" in cli("predict", camera.url + "/gone").err


@pytest.mark.parametrize("path", ["/a.jpg", "/a.TIFF?size=2", "/a.heic", "/a.3gp"])
def test_the_address_of_a_photo_or_a_recording_begins_no_camera_log(cli, camera, photo, path):
    done = cli("predict", photo, camera.url + path, "--csv", "counts.csv")
    assert done.status == 1 and "404" in done.err
    assert "clock" not in Path("counts.csv").read_text().splitlines()[0]


def test_a_video_that_cannot_be_saved_says_why(cli, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("no font")

    monkeypatch.setattr("crowdzoo.results.drawing.draw_label", fail)
    done = cli("predict", write_video(Path("a.mp4"), [crowd(5)] * 8), "--save", "out")
    assert done.status == 1 and "a-points.mp4: no font" in done.err


def test_outages_are_never_counts_and_clear_no_alert(model, camera):
    zones = [Zone("all", limit=5)]
    with closing(model.stream(Camera(camera.url + "/live", "gate"), zones=zones, frozen_after=0.7)) as items:
        assert until(items, lambda item: item.alerts)[-1].alerts[0].event == "raised"
        seen = []
        for status, picture in (
            ("blank", np.zeros((192, 256, 3), np.uint8)),
            ("frozen", crowd(12)),
            ("disconnected", None),
        ):
            camera.picture = lambda picture=picture: picture
            seen += until(items, lambda item, status=status: getattr(item, "status", "") == status)
            line = seen[-1].to_dict()
            assert (line["source"], line["count"], line["zones"]) == (
                "gate",
                None,
                {"all": {"count": None, "range": None, "alert": True}},
            )
        camera.picture = lambda: noisy(crowd(20, 320, 176))
        seen += until(items, lambda item: not isinstance(item, Outage))
        assert (seen[-1].width, seen[-1].zones[0].alert) == (320, True)
        assert seen[-1].smoothed_count == seen[-1].count
        assert all(item.count != 0 and not item.to_dict()["alerts"] for item in seen)
        camera.picture = lambda: noisy(crowd(2))
        assert until(items, lambda item: item.alerts)[-1].alerts[0].event == "cleared"


def test_a_slow_reader_gets_the_newest_frame_of_each_camera(model, camera):
    cameras = [
        Camera(camera.url + "/live", "a"),
        Camera(camera.url + "/live", "b"),
        Camera(camera.url + "/gone", "c"),
    ]
    with closing(model.stream(cameras)) as items:
        first = [until(items, lambda item, name=name: item.source == name)[-1] for name in "cab"]
        assert isinstance(first[0], Outage)
        sent = []
        camera.picture = lambda: sent.append(1) or noisy(crowd(25))
        until(iter(lambda: time.sleep(0.05), 1), lambda _: len(sent) > 40)
        fresh = [item for item in (next(items) for _ in range(3)) if item.source != "c"]
        assert {item.source for item in fresh} == {"a", "b"} and all(item.count > 18 for item in fresh)


@pytest.mark.parametrize(("sensor_noise", "fault"), [(False, "frozen"), (True, None)])
def test_a_still_scene_is_frozen_only_without_sensor_noise(tmp_path, sensor_noise, fault):
    health, picture = PictureHealth(6), noisy(crowd(0))
    frames = read_video(
        write_video(tmp_path / "a.mkv", [noisy(crowd(0)) if sensor_noise else picture for _ in range(90)])
    )
    assert [health.fault(frame, frame.time) for frame in frames][-1] == fault


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 0), (signal.SIGHUP, 130)]
)
def test_stopping_leaves_every_file_whole_and_no_password_anywhere(camera, tmp_path, stop, status):
    address = camera.url.replace("//", "//admin:Se#cr@t/1@") + "/live?channel=1&token=Se#cr"
    (tmp_path / "counts.csv").write_text(
        "source,width,height,count,frame,time,smoothed_count,clock,status\nold,1,1,7,,,,,\n"
    )
    options = ["--json", "--csv", "counts.csv", "--save", "out"]
    command = [sys.executable, "-m", "crowdzoo", "predict", address, *options]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        output = "".join(process.stdout.readline() for _ in range(8))
        process.send_signal(stop)
        output += process.stdout.read()
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert process.returncode == status and "Traceback" not in output and "Warning" not in output
    table = (tmp_path / "counts.csv").read_text()
    assert len(table.splitlines()) == 2 + len(lines) and "old" in table
    plot, video = sorted((tmp_path / "out").iterdir())
    assert 0 < len(read_video(video)) <= len(lines) and Image.open(plot).load()
    assert lines[0]["source"] == camera.url + "/live?channel=1"
    assert "Se#" not in output + table + video.name and b"admin" not in video.read_bytes()


def test_cameras_that_never_answer_are_errors(cli, camera):
    closed = f"127.0.0.1:{camera.server_port}"
    camera.shutdown()
    camera.server_close()
    for source in (f"rtsp://admin:secret@{closed}/a", f"rstp://admin:secret@{closed}/a", "99"):
        done = cli("predict", source)
        assert (done.status, done.out) == (1, "") and "error: " in done.err and "secret" not in done.err


def test_the_history_stays_small_and_keeps_the_peak():
    class Counted:
        def __init__(self, time):
            self.time, self.count, self.smoothed_count = time, 99 if time == 12_345 else 1, 1

    history = CountHistory()
    for second in range(50_000):
        history.add(Counted(second))
    assert 2000 <= len(history.rows) <= 4000 and max(row.highest for row in history.rows) == 99


def test_training_takes_a_video_as_unlabelled_images(cli, write_scenes, no_export):
    write_scenes(Path("set"), 3)
    write_video(Path("day.mp4"), [crowd(5)] * 20)
    name = "consistent-point-nano"
    data = ["--data", "set", "--unlabeled", "day.mp4"]
    done = cli("train", name, "--from", name, *data, "--out", "out", "--set=schedule.steps=2")
    assert done.status == 0 and "and 4 unlabelled images" in done.err


def test_ray_gives_the_rows_of_a_local_run(write_scenes, tmp_path):
    pytest.importorskip("ray")
    write_video(write_scenes(tmp_path / "set", 11, labelled=False) / "5.mp4", [crowd(5), crowd(9), crowd(9)])
    (tmp_path / "set/3.jpg").write_text("damaged")
    (tmp_path / "zones.json").write_text('{"zones": [{"name": "all", "limit": 6}]}')
    command = [sys.executable, "-m", "crowdzoo", "predict", "set", "--json", "--zones", "zones.json", "--csv"]
    local, spread = (
        subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=400)
        for options in (["local.csv"], ["ray.csv", "--ray"])
    )
    assert spread.stdout == local.stdout and len(local.stdout.splitlines()) == 14, spread.stderr
    assert (tmp_path / "ray.csv").read_text() == (tmp_path / "local.csv").read_text()
    assert spread.returncode == 1 and "3.jpg: not an image" in spread.stderr
