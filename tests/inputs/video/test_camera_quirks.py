import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from videos import crowd, jpeg_of, until, write_video

import crowdzoo
from crowdzoo import Camera, ImageError, Outage
from crowdzoo._util import pipeline

NANO = "consistent-point-nano"


@pytest.fixture(scope="module")
def nano():
    return crowdzoo.load(NANO)


@pytest.mark.parametrize("start", [len("--frame\r\n"), 2000])
def test_mjpeg_need_not_begin_with_its_boundary(nano, camera, start):
    camera.start = start
    with closing(nano.stream(camera.url + "/live")) as items:
        assert next(items).count == pytest.approx(nano.predict(crowd(12)).count, abs=2)


@pytest.mark.parametrize(("path", "reason"), [("/unsized", None), ("/index", "not a video")])
def test_a_web_page_is_no_camera(nano, camera, path, reason):
    camera.files = {path: b"<html>" + b"Please log in. " * 500}
    with pytest.raises(ImageError, match=reason):
        next(nano.stream(Camera(camera.url + path)))


def test_a_frame_every_four_seconds_is_no_outage(nano, camera):
    camera.pause = 4
    with closing(nano.stream(Camera(camera.url + "/live"))) as items:
        assert all(next(items).count for _ in range(3))


@pytest.mark.parametrize(
    ("typed", "real"),
    [("a%25b", "a%25b"), ("a%25b", "a%b"), ("100%", "100%"), ("pa$$ w+rd", "pa$$ w+rd"), ("1/a@b", "1/a@b")],
)
def test_a_password_may_be_typed_as_it_is_or_escaped(nano, camera, typed, real):
    camera.login = f"john:{real}"
    with closing(nano.stream(Camera(camera.url.replace("//", f"//john:{typed}@") + "/live"))) as items:
        assert next(items).count


def test_a_wrong_password_is_not_tried_every_second(nano, camera):
    camera.login, camera.pause = "a:right", 0.2
    cameras = [
        Camera(camera.url.replace("//", f"//a:{word}@") + "/live", word) for word in ("right", "wrong")
    ]
    with closing(nano.stream(cameras)) as items:
        seen = until(items, lambda item: item.time > 2.5)
    assert camera.logins.count("a:wrong") == 1
    assert any(isinstance(item, Outage) and "password was refused" in item.reason for item in seen)


def test_windows_does_not_expand_the_arguments(cli, monkeypatch):
    asked = {}
    monkeypatch.setattr("typer.core._main", lambda *_, **options: sys.exit(asked.update(options)))
    cli("predict", "rtsp://a:pa$$@camera/")
    assert asked["windows_expand_args"] is False


@pytest.mark.parametrize("modules", [["numpy"], ["typer"], ["openvino", "onnxruntime"]])
def test_ctrl_c_during_start_up_is_quiet(photo, modules):
    script = f"""
import runpy, signal, sys
def interrupt(event, about):
    if event == "import" and about[0].split(".")[0] in {modules}:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
runpy.run_module("crowdzoo", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", script, "predict", photo], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


def test_sigterm_is_no_success_while_a_file_is_being_counted(tmp_path):
    video = write_video(Path(tmp_path, "a.mp4"), [crowd(5, 64, 64)] * 2)
    command = [sys.executable, "-m", "crowdzoo", "predict", *[video] * 2000, "--model", NANO]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 130


@pytest.mark.parametrize("command", [["predict"], ["label", "--out", "out"]])
@pytest.mark.parametrize("source", ["photo.jpg", "damaged.jpg"])
def test_a_signal_while_threads_start_ends_the_command(cli, photo, monkeypatch, command, source):
    def start(*arguments, real=pipeline.start_new_thread):
        thread = real(*arguments)
        signal.raise_signal(signal.SIGTERM)
        return thread

    Path("damaged.jpg").write_text("damaged")
    monkeypatch.setattr(pipeline, "start_new_thread", start)
    outcome = cli(*command, *[source] * 20, "--model", NANO)
    assert outcome.status == 130
    assert (outcome.out + outcome.err).count(source) <= 1


@pytest.mark.parametrize("real", ["a%25b", "a%b"])
def test_a_photos_address_tries_both_readings_of_a_password(nano, camera, real):
    camera.login, camera.files = f"admin:{real}", {"/photo.jpg": jpeg_of(crowd(12))}
    (result,) = nano.stream(camera.url.replace("//", "//admin:a%25b@") + "/photo.jpg")
    assert result.count and result.source == camera.url + "/photo.jpg"


@pytest.mark.parametrize(("before", "status"), [("photo.jpg", 0), ("missing.jpg", 1)])
def test_sigterm_ends_a_watch_with_1_only_if_an_input_was_lost(camera, photo, before, status):
    command = [sys.executable, "-m", "crowdzoo", "predict", before, camera.url + "/live", "--model", NANO]
    with subprocess.Popen(command, cwd=photo.parent, stdout=subprocess.PIPE, text=True) as process:
        until(process.stdout, lambda line: line.startswith(camera.url))
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == status
