import itertools
import json
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw
from videos import SOME_SCENE, crowd, jpeg_of, noisy, until, write_video

import crowdzoo
from crowdzoo import Camera, Outage, Result, Zone
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.inputs.video.health import PictureHealth
from crowdzoo.results.tracking import Tracker
from crowdzoo.sinks.webhook import Webhook

NANO = "consistent-point-nano"
ZONES = [Zone("all", limit=8)]
ALERT = {"event": "raised", "count": 9, "limit": 8}


@pytest.fixture(scope="module")
def nano():
    return crowdzoo.load(NANO)


def covered(level=12, noise=4):
    return noisy(np.full((192, 256, 3), level), noise)


def stamped(pixels, second, top=4):
    image = Image.fromarray(pixels)
    ImageDraw.Draw(image).text((6, top), f"2030-01-01 12:00:{second:02}", "white", font_size=14)
    return np.asarray(image)


def faults(pictures):
    health = PictureHealth(6)
    return [health.fault(av.VideoFrame.from_ndarray(one, "rgb24"), n) for n, one in enumerate(pictures)]


def events_of(counts, seconds):
    """None is an outage."""
    tracker, feed, events = Tracker(ZONES), Feed("camera", live=True), []
    for number, count in enumerate(counts):
        if count is None:
            tracker.follow(Outage(feed, "damaged", "", number * seconds, None))
            continue
        picture = Picture(SOME_SCENE)
        picture.feed, picture.time = feed, number * seconds
        result = Result(picture, np.ones((count, 2), np.float32), np.ones(count, np.float32), 1)
        events += [alert.event for alert in tracker.follow(result).alerts]
    return events


@pytest.mark.parametrize("seconds", [0.1, 1, 30])
@pytest.mark.parametrize("good", [1, 4])
def test_gaps_delay_no_alert_for_ever(good, seconds):
    counts = ([20] * good + [None]) * 10 + ([0] * good + [None]) * 40
    assert events_of(counts, seconds) == ["raised", "cleared"]


def test_the_time_of_an_outage_neither_raises_nor_clears():
    assert events_of([20, *[None] * 99, 20, 0], 0.1) == []
    assert events_of([20] * 20 + [None] * 20 + [0] + [None] * 99 + [0, 20], 0.1) == ["raised"]


def test_a_camera_with_broken_frames_raises_its_alert(nano, camera):
    turns = itertools.cycle([True] * 4 + [False])
    camera.picture = lambda: noisy(crowd(20)) if next(turns) else jpeg_of(crowd(20))[:300]
    with closing(nano.stream(Camera(camera.url + "/live"), zones=ZONES)) as items:
        seen = until(items, lambda item: item.to_dict()["alerts"])
    assert seen[-1].alerts[0].event == "raised" and any(isinstance(item, Outage) for item in seen)


def test_a_snapshot_that_fails_every_other_time_raises_its_alert(nano, camera):
    camera.files, camera.statuses = {"/snapshot": jpeg_of(crowd(20))}, itertools.cycle([503, 200])
    with closing(nano.stream(Camera(camera.url + "/snapshot"), zones=ZONES, frozen_after=0)) as items:
        assert until(items, lambda item: item.to_dict()["alerts"])[-1].alerts[0].event == "raised"


@pytest.mark.parametrize(("level", "noise"), [(12, 4), (3, 4), (25, 9), (128, 6), (252, 4)])
def test_a_covered_lens_is_blank(level, noise):
    assert faults([covered(level, noise), stamped(covered(level, noise), 0)]) == ["blank"] * 2


def test_light_that_seeps_in_is_blank_and_a_dim_or_empty_scene_is_not():
    seeping = noisy(np.linspace(5, 30, 256)[:, None] + np.zeros((192, 1, 3)), 4)
    assert faults([seeping, noisy(crowd(12) * 0.15), noisy(crowd(0))]) == ["blank", None, None]


@pytest.mark.parametrize("top", [4, 172])
def test_a_ticking_clock_hides_no_frozen_picture(top):
    still = noisy(crowd(12))
    assert faults(stamped(still, second, top) for second in range(8))[-1] == "frozen"
    assert faults(stamped(noisy(crowd(12)), second, top) for second in range(8)) == [None] * 8


def test_cards_in_a_row_are_no_sign_of_life():
    health, cards = PictureHealth(6), [stamped(crowd(0), n, top=90) // (n + 1) for n in range(3)]
    pictures = [noisy(crowd(12)) for _ in range(4)] + [card for card in cards for _ in range(3)]
    for second, picture in enumerate(pictures):
        health.fault(av.VideoFrame.from_ndarray(picture, "rgb24"), second)
    assert health.alive <= 4 < health.changed


def test_a_blank_stretch_of_a_recording_holds_the_alert(cli):
    pictures = [crowd(20)] * 3 + [covered(0, 0)] * 5 + [covered()] * 5 + [crowd(20)] + [crowd(0)] * 6
    video = write_video(Path("a.mp4"), pictures, list(range(20)))
    Path("z.json").write_text('{"zones": [{"name": "all", "limit": 8}]}')
    done = cli("predict", video, "--model", NANO, "--zones", "z.json", "--json", "--csv", "t.csv")
    assert done.status == 0 and [line["frame"] for line in done.lines] == list(range(20))
    assert [line.get("status") for line in done.lines] == [None] * 3 + ["blank"] * 10 + [None] * 7
    assert all(line["count"] is None and line["zones"]["all"]["alert"] for line in done.lines[3:13])
    raised, cleared = (line["time"] for line in done.lines if line["alerts"])
    assert raised == 1 and cleared >= 17


def test_a_still_card_in_place_of_the_crowd_clears_nothing(nano, camera):
    camera.pause = 0.2
    with closing(nano.stream(Camera(camera.url + "/live"), zones=ZONES, frozen_after=5)) as items:
        camera.picture = lambda: noisy(crowd(20))
        until(items, lambda item: item.to_dict()["alerts"])
        camera.picture = lambda: crowd(0)
        seen = until(items, lambda item: isinstance(item, Outage))
        camera.picture = lambda: noisy(crowd(20))
        seen += until(items, lambda item: item.count)
    assert all(item.zones[0].alert for item in seen)


@pytest.mark.parametrize(("answers", "arrived"), [([400], "bc"), ([302, 404], "c"), ([503] * 9, "abc")])
def test_a_refused_alert_stops_no_other_and_an_absent_receiver_is_waited_for(
    camera, monkeypatch, answers, arrived
):
    monkeypatch.setattr("crowdzoo.sinks.webhook._PAUSES", (0, 0))
    camera.post_statuses = iter(answers)
    with closing(Webhook(camera.url)) as webhook:
        webhook.write({"source": "a.jpg", "alerts": [ALERT | {"zone": zone} for zone in "abc"]})
        if 503 in answers:
            until(iter(lambda: time.sleep(0.01), 1), lambda _: camera.posts)
    assert "".join(json.loads(post)["zone"] for post in camera.posts) == arrived
    assert webhook.undelivered == 3 - len(arrived)


def test_an_alert_outlasts_a_restart(camera, tmp_path):
    (tmp_path / "z.json").write_text('{"zones": [{"name": "all", "limit": 8}]}')
    command = [sys.executable, "-m", "crowdzoo", "predict", f"gate={camera.url}/live", "--model", NANO]
    command += ["--json", "--zones", "z.json", "--webhook", camera.url]
    camera.pause = 0.2
    for people in (20, 0):
        camera.picture = lambda people=people: noisy(crowd(people))
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
            try:
                lines = until(map(json.loads, process.stdout), lambda line: line["alerts"], 20)
            finally:
                process.send_signal(signal.SIGTERM)
                process.communicate()
        assert process.returncode == 0 and lines[0]["zones"]["all"]["alert"] == (people == 0)
    assert [json.loads(post)["event"] for post in camera.posts] == ["raised", "cleared"]
    with closing(Webhook(camera.url)) as webhook:
        assert ("gate", "all") not in webhook.standing
