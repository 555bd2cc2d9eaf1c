"""What the demo's page asks of the server, without a browser."""

import base64
import os
import time

import numpy as np
import pytest
from videos import crowd, jpeg_of, noisy, write_video

pytest.importorskip("gradio")

from crowdzoo import CrowdzooError
from crowdzoo.serve.web.calls import dispatcher
from crowdzoo.serve.web.kept import Kept
from crowdzoo.serve.web.live_tab import LiveTab
from crowdzoo.serve.web.photo_tab import PhotoTab
from crowdzoo.serve.web.service import Service
from crowdzoo.serve.web.uploads import Files
from crowdzoo.serve.web.video_tab import VideoTab


@pytest.fixture
def call(model, tmp_path):
    service, files = Service([model], frozen_after=0.05), Files(tmp_path)
    tabs = {"photo": PhotoTab, "video": VideoTab, "live": LiveTab}
    answer = dispatcher(**{name: tab(service, files) for name, tab in tabs.items()})
    return lambda name, /, **arguments: answer(name, arguments)


@pytest.fixture
def chosen(model):
    return {"models": [model.config.name], "style": "points", "zones": ""}


def test_a_visitors_webcam_is_checked_like_a_camera(call, chosen):
    def card(pixels):
        jpeg = base64.b64encode(jpeg_of(pixels)).decode()
        (only,) = call("live.webcam", visitor="v" * 16, jpeg=jpeg, **chosen)["cards"]
        return only["figure"], only["caption"]

    still = crowd(12, 255, 191)
    assert card(np.zeros_like(still)) == ("No count", "The picture is blank")
    assert int(card(still)[0]) > 8
    time.sleep(0.1)
    assert card(still) == ("No count", "The picture is frozen")
    assert int(card(noisy(still))[0]) > 8


def test_a_blank_video_has_no_count_and_leaves_no_files(call, chosen, tmp_path):
    video = write_video(tmp_path / "dark.mp4", [np.zeros((96, 128, 3), np.uint8)] * 3)
    job = call("video.start", upload={"path": str(video)}, **chosen)
    while "progress" in (answer := call("video.step", **job)):
        pass
    assert answer == {"error": "This video is blank, so it has no count."}
    assert list(tmp_path.iterdir()) == [video]


def test_an_upload_is_kept_while_it_is_used(call, chosen, photo):
    os.utime(photo, (1, 1))
    assert call("photo.count", upload={"path": str(photo)}, corrections={}, **chosen)["cards"]
    assert photo.stat().st_mtime > 1
    photo.unlink()
    assert "Choose the file again" in call("photo.open", upload={"path": str(photo)})["error"]


def test_a_wrong_call_gets_a_sentence(call, chosen, photo):
    count = chosen | {"upload": {"path": str(photo)}, "corrections": {}}
    for name, arguments, cause in (
        ("photo._results", {}, "Reload the page"),
        ("photo.count", count | {"models": ["other"]}, "only these models"),
        ("photo.count", count | {"style": "dots"}, "style: "),
        ("photo.count", count | {"zones": "{"}, "not a valid JSON"),
        ("photo.count", count | {"corrections": {"a": {"added": [[1, float("nan")]]}}}, "finite"),
        ("live.camera", chosen | {"visitor": "v" * 16, "name": "hall", "fresh": True}, "no such camera"),
        ("live.save_log", {"visitor": "v" * 16}, "no counts"),
    ):
        assert cause in call(name, **arguments)["error"]


def test_a_newcomer_takes_the_place_of_an_idle_visitor_only():
    in_use, idle = Kept(2, 600, safe_seconds=600), Kept(2, 600)
    for kept in (in_use, idle):
        kept.put("a", 1), kept.put("b", 2), kept.get("a")
    with pytest.raises(CrowdzooError, match="busy"):
        in_use.put("c", 3)
    idle.put("c", 3)
    assert [list(map(kept.get, "abc")) for kept in (in_use, idle)] == [[1, 2, None], [1, None, 3]]
