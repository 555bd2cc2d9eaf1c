"""A real `crowdzoo predict` of a camera, whose files stop growing for a while."""

import csv
import json
import signal
import subprocess
import sys
import time

import pytest
from videos import crowd, noisy, read_video

resource = pytest.importorskip("resource")


def wait_for(check):
    deadline = time.monotonic() + 120
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="it changes another process's limits")
def test_a_watch_alerts_through_a_full_disk_and_its_logs_lose_nothing(camera, tmp_path):
    (tmp_path / "zones.json").write_text('{"zones": [{"name": "all", "limit": 8}]}')
    camera.picture = lambda: noisy(crowd(2))
    command = [sys.executable, "-m", "crowdzoo", "predict", camera.url + "/live.jpeg", "--json"]
    command += ["--model", "consistent-point-nano", "--csv", "log.csv", "--save", "out"]
    command += ["--zones", "zones.json", "--webhook", camera.url + "/alerts"]
    with (
        (printed := tmp_path / "log.jsonl").open("w") as stream,
        subprocess.Popen(command, cwd=tmp_path, stdout=stream, stderr=subprocess.PIPE, text=True) as process,
    ):
        try:
            wait_for(lambda: any(file.stat().st_size for file in tmp_path.glob("out/*.mp4")))
            size = (tmp_path / "log.csv").stat().st_size + 30
            before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
            camera.picture = lambda: noisy(crowd(20))
            wait_for(lambda: camera.posts)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)
            wait_for(lambda: any(file.stat().st_size for file in tmp_path.glob("out/*-2.mp4")))
        finally:
            process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert [json.loads(post)["event"] for post in camera.posts] == ["raised"]
    assert process.returncode == 1 and "video has gaps" in errors and "Traceback" not in errors
    assert "Could not write log.csv: " in errors and "Writing log.csv again" in errors
    lines = [json.loads(line) for line in printed.read_text().splitlines()]
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [row["clock"] for row in rows] == [line["clock"] for line in lines]
    assert all(map(read_video, tmp_path.glob("out/*.mp4")))
