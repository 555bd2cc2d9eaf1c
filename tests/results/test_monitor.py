import json
import signal
import subprocess
import sys
from contextlib import closing

import av
import numpy as np
import pytest
from PIL import Image
from venues import Stage, blurred, hall
from videos import crowd, noisy, until

from crowdzoo import Camera, Zone
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import UPRIGHT
from crowdzoo.inputs.video import frames
from crowdzoo.inputs.video.live import watch
from crowdzoo.results.events import Event
from crowdzoo.results.monitor import Monitor
from crowdzoo.sinks.webhook import Webhook

ZONES = [Zone("all", limit=10)]


def play(*acts, zones=ZONES, **options):
    """Each act is (seconds, people, picture). Gives the items, and the events with their times."""
    stage, monitor, items, events = Stage(zones), Monitor(**options), [], []
    for seconds, people, pixels in acts:
        for _ in range(seconds):
            shown = pixels() if callable(pixels) else pixels
            item, new = monitor.follow(stage.item("gate", people, None if shown is None else noisy(shown)))
            items.append(item)
            events += [event.to_dict() | {"at": stage.time} for event in new]
            stage.time += 1
    return items, events


def names(events):
    return [event["event"] for event in events]


def stage_lit(pixels, rng):
    y, x = np.indices(pixels.shape[:2])[..., None]
    beams = sum(
        rng.random(3) * np.exp(-((x - 320 * rng.random()) ** 2 + (y - 272 * rng.random()) ** 2) / 5000)
        for _ in range(3)
    )
    return pixels * (rng.uniform(0.05, 0.8) * rng.permutation([1, rng.random(), 0.1]) + beams) + 70 * beams


def test_an_outage_is_one_incident_with_its_duration_and_a_blip_is_none():
    _, events = play((3, 2, None), (4, None, None), (3, 2, None), (30, None, None), (3, 2, None), zones=[])
    offline, online = events
    assert names(events) == ["offline", "online"] and offline["at"] - 9 <= 15
    assert online["seconds"] == 32 and "32 s" in online["text"] and offline["count"] is None
    assert online["incident"] == offline["id"] != online["id"]


def test_a_camera_that_keeps_dropping_out_is_one_incident_and_one_that_skips_frames_is_none():
    _, events = play((3, 2, None), *[(6, None, None), (1, 2, None)] * 12, (15, 2, None), zones=[])
    assert names(events) == ["offline", "online"] and "keeps going offline" in events[0]["text"]
    assert events[0]["at"] < 45 and events[1]["at"] >= 95
    assert play(*[(1, 2, None), (1, None, None)] * 60, zones=[])[1] == []


@pytest.mark.parametrize(
    ("fault", "spoil"),
    [
        ("degraded", blurred),
        ("degraded", lambda pixels: blurred(pixels, 10)),
        ("moved", lambda pixels: np.roll(pixels, 50, axis=1)),
        ("moved", lambda pixels: np.asarray(Image.fromarray(pixels).rotate(10))),
    ],
)
def test_a_spoilt_view_has_no_count_and_clears_nothing(fault, spoil):
    items, events = play((4, 20, hall(20)), (12, 3, spoil(hall(20))), (5, 20, hall(20)), (8, 2, hall(2)))
    assert names(events) == ["raised", fault, "restored", "cleared"]
    row = items[15].to_dict()
    assert (row["status"], row["count"], row["zones"]["all"]["count"]) == (fault, None, None)
    assert all(item.zones[0].alert for item in items[2:21])


def test_a_camera_that_is_turned_to_another_wall_clears_nothing():
    _, events = play((2, 0, hall(0)), (4, 20, hall(20)), (23, 2, hall(2, seed=1)))
    assert names(events) == ["raised", "moved"]


def test_lights_darkness_shaking_and_a_crowd_over_the_background_are_no_fault():
    rng, packed = np.random.default_rng(0), crowd(150, 320, 272)
    _, events = play(
        (2, 0, hall(0)),
        (25, 0, lambda: stage_lit(hall(0), rng)),
        (8, 0, hall(0) * 0.1),
        (8, 0, lambda: np.roll(hall(0), rng.integers(-3, 4, 2), (0, 1))),
        (25, 150, packed),
        (25, 150, lambda: stage_lit(packed, rng)),
        (9, 2, hall(2)),
    )
    assert names(events) == ["raised", "cleared"]


def test_a_new_view_is_taken_only_where_no_zone_depends_on_it():
    acts = (2, 20, hall(20)), (12, 20, np.roll(hall(20), 50, axis=1))
    items, events = play(*acts, zones=[])
    assert names(events) == ["moved", "restored"] and items[-1].count == 20
    assert play(*acts)[0][-1].status == "moved"
    assert names(play(*acts, check_view=False)[1]) == ["raised"]


def test_reminders_and_heartbeats_come_when_asked_for():
    acts = (100, 20, None), (100, 0, None)
    _, events = play(*acts, remind_minutes=0.5, heartbeat_minutes=1.5)
    assert names(events) == ["raised", *["reminder"] * 2, "heartbeat", "reminder", "cleared", "heartbeat"]
    assert events[1]["incident"] == events[0]["id"] and len({event["id"] for event in events}) == 7
    assert names(play(*acts)[1]) == ["raised", "cleared"]


def test_names_stay_text_in_a_chat(camera):
    with closing(Webhook(camera.url, style="teams")) as webhook:
        webhook.send(Event("offline", "<!channel> [a](b) is offline", "<!channel> [a](b)"))
    (post,) = map(json.loads, camera.posts)
    assert "<" not in post["text"] and "](" not in post["text"] and post["source"] == "<!channel> [a](b)"
    (run,) = post["attachments"][0]["content"]["body"][0]["inlines"]
    assert run == {"type": "TextRun", "text": "<!channel> [a](b) is offline"}


@pytest.mark.parametrize("stored", range(1, 9))
def test_a_rotation_turns_the_picture_as_a_player_shows_it(stored, monkeypatch):
    monkeypatch.setattr(frames, "_orientation", lambda frame: stored)
    shown = UPRIGHT.get(stored, np.asarray)(crowd(3))
    for turns in range(4):
        frame = frames.Frame(av.VideoFrame.from_ndarray(crowd(3), "rgb24"), Feed("a"), 0, 0, None, 90 * turns)
        assert np.array_equal(frame.pixels(), np.rot90(shown, -turns))
        assert frame.pixels().shape[:2] == (frame.height, frame.width)


def test_each_camera_keeps_to_its_own_rate(camera):
    cameras = [Camera(f"{camera.url}/live", "slow", rate=0.01), Camera(f"{camera.url}/live", "fast", rate=20)]
    with closing(watch(cameras, every=1, frozen_after=0, wait_for_cameras=False)) as items:
        seen = until(items, lambda item: item.source == "slow")
        seen += until(items, lambda item: item.frame > 20)
    assert [item.source for item in seen].count("slow") == 1 and len(seen) > 2


def test_predict_reports_a_dead_camera_without_zones_and_its_return_after_a_restart(camera):
    command = [sys.executable, "-m", "crowdzoo", "predict", f"gate={camera.url}/live", "--json"]
    command += ["--model", "consistent-point-nano", "--webhook", camera.url]
    camera.pause, working = 0.2, camera.picture
    for dies in (True, False):
        camera.picture = working
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                until(lines := map(json.loads, process.stdout), lambda line: line["count"])
                camera.picture = (lambda: None) if dies else working
                (event,) = until(lines, lambda line: "events" in line)[-1]["events"]
            finally:
                process.send_signal(signal.SIGTERM)
                process.communicate()
        assert json.loads(camera.posts[-1]) == event
    assert names(map(json.loads, camera.posts)) == ["offline", "online"] and event["seconds"] is None
