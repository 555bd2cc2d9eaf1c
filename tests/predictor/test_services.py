import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageEnhance, ImageFilter

import crowdzoo
from crowdzoo import CrowdzooError, Outage, Zone
from crowdzoo.models.calibration import Calibration
from crowdzoo.scenes import draw_scene
from crowdzoo.sinks import LabelmeSink

EVERYWHERE = ((0, 0), (1, 0), (1, 1), (0, 1))


@pytest.fixture(scope="module")
def nano():
    return crowdzoo.load("consistent-point-nano")


@pytest.mark.parametrize("alpha", [False, True])
def test_opencvs_arrays_count_as_their_rgb_does(nano, scene, alpha):
    rgb = np.asarray(scene[0])
    bgr = np.dstack([rgb[..., ::-1], *[np.full(rgb.shape[:2], 255, np.uint8)] * alpha])
    result = nano.predict(bgr, bgr=True)
    np.testing.assert_array_equal(result.points, nano.predict(rgb).points)
    np.testing.assert_array_equal(result.picture.pixels(), rgb)


def test_a_session_raises_an_alert_once_holds_it_in_the_dark_and_then_clears_it(nano, scene):
    camera = nano.session("gate", zones=[Zone("all", EVERYWHERE, limit=10)])
    crowd, few = np.asarray(scene[0]), np.asarray(draw_scene(2, 480, 352, seed=1)[0])
    frames = [crowd] * 6 + [np.zeros_like(crowd)] * 10 + [few] * 14
    items = [camera.predict(frame, number / 2) for number, frame in enumerate(frames)]
    assert [alert.event for item in items for alert in getattr(item, "alerts", ())] == ["raised", "cleared"]
    assert all(isinstance(item, Outage) and item.zones[0].alert for item in items[6:16])
    assert (items[5].source, items[5].frame, items[5].smoothed_count) == ("gate", 5, items[5].count)


@pytest.mark.parametrize("time", [1.0, float("nan"), float("inf"), "3"])
def test_a_sessions_time_cannot_go_back(nano, scene, time):
    camera = nano.session()
    camera.predict(scene[0], 2.0)
    with pytest.raises(CrowdzooError, match="from 2 on"):
        camera.predict(scene[0], time)


def test_sessions_share_a_zone_file_a_buffer_and_a_label_sink(nano, tmp_path):
    zones = [Zone(name, source=name) for name in ("gate", "hall")]
    cameras, sink = [nano.session(zone.name, zones=zones) for zone in zones], LabelmeSink(str(tmp_path), 2)
    buffer, items = np.zeros((160, 192, 3), np.uint8), []
    for number in range(8):
        for camera in cameras:
            buffer[:] = draw_scene(5 + number, 192, 160, seed=number)[0] if number < 7 else 0
            items.append(camera.predict(buffer, np.float32(number)))
            sink.write(items[-1])
    sink.close()
    assert len(sink.pictures) == 4 and items[0].picture.pixels().any()
    assert list(json.loads(json.dumps(items[1].to_dict()))["zones"]) == ["hall"]
    with pytest.raises(CrowdzooError, match="matches none"):
        nano.session("foyer", zones=zones)
    with pytest.raises(CrowdzooError, match="matches none"):
        nano.predict(buffer, zones=zones)


def test_a_wide_range_names_what_is_wrong_with_the_picture(nano, scene):
    def reason(image, **changes):
        wide = Calibration({"always": -1}, {"always": 1})
        return replace(nano.predict(image, scale=1), calibration=wide, **changes).why_wide

    assert "dark" in reason(ImageEnhance.Brightness(scene[0]).enhance(0.04))
    assert "blurred" in reason(scene[0].filter(ImageFilter.GaussianBlur(2)))
    assert "use the original" in reason(scene[0], sizes=np.full(nano.predict(scene[0]).count, 4, np.float32))
    assert "hidden" in reason(scene[0], sizes=None)


@pytest.mark.parametrize("name", [None, "tmtb-small"])
def test_supervision_gets_a_box_around_each_head(name, scene):
    supervision = pytest.importorskip("supervision")
    model = crowdzoo.load(name)
    result = model.predict(scene[0])
    detections = result.to_supervision()
    centres = detections.get_anchors_coordinates(supervision.Position.CENTER)
    np.testing.assert_allclose(centres, result.points, atol=1e-3)
    if result.sizes is not None:
        np.testing.assert_allclose(detections.box_area, result.sizes**2, rtol=1e-3)
    assert len(model.predict(np.zeros((64, 64, 3), np.uint8)).to_supervision()) == 0


@pytest.mark.parametrize("kind", ["static", "glare"])
def test_static_and_glare_clear_no_alert(nano, scene, kind):
    rng, camera = np.random.default_rng(0), nano.session(zones=[Zone("all", EVERYWHERE, limit=10)])
    shade, noise = (128, 60) if kind == "static" else (np.linspace(120, 240, 480)[:, None], 2)
    spoiled = [rng.normal(shade, noise, (352, 480, 3)).clip(0, 255).astype(np.uint8) for _ in range(12)]
    items = [camera.predict(frame, number / 2) for number, frame in enumerate([scene[0]] * 6 + spoiled)]
    assert all(item.count is None and item.zones[0].alert for item in items[6:])
