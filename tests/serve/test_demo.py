"""The demo in headless Chromium. The tests share one server, which the last one stops."""

import csv
import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from serving import serving, wait_for
from videos import WebCamera, crowd, noisy, read_video, write_video

import crowdzoo
from crowdzoo.results.zones import read_zones

pytest.importorskip("gradio")
playwright = pytest.importorskip("playwright.sync_api")

from visitor import LEFT, RIGHT, Held, Tab  # noqa: E402

expect = playwright.expect
expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=alert(1)> ${1}"
CAMERA = "gate <b>{{1}}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def ranged(folder):
    """The nano, with ranges so wide that it says why."""
    shutil.copytree(Path(crowdzoo.__file__).parent / "weights/consistent-point-nano", folder / "ranged")
    config = json.loads((file := folder / "ranged/config.json").read_text())
    wide = {"low": {"always": -0.4}, "high": {"always": 0.4}}
    file.write_text(json.dumps(config | {"name": "ranged", "calibration": wide}))
    return crowdzoo.load(folder / "ranged")


@pytest.fixture(scope="module")
def gate():
    camera = WebCamera()
    camera.pause = 0.2
    yield camera
    camera.picture = lambda: None
    camera.shutdown()


@pytest.fixture(scope="module")
def server(folder, ranged, gate):
    screen = {"name": "screen", "polygon": [[0.7, 0], [1, 0], [1, 1], [0.7, 1]], "exclude": True}
    zones = [{"name": "hall", "source": "gate*", "limit": 5}, screen]
    (folder / "zones.json").write_text(json.dumps({"zones": zones}))
    models = ["--model", folder / "ranged", "--model", "tmtb-small", "--max-upload-mb", 1]
    camera = ["--camera", f"{CAMERA}={gate.url}/live", "--zones", folder / "zones.json"]
    with serving(folder, *models, *camera) as client:
        yield client


@pytest.fixture(scope="module")
def browser(folder):
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    frames = [noisy(crowd(people, 480, 352)) for people in (25, 25, 25, 12, 12, 12, 25)]
    webcam = write_video(folder / "crowd.y4m", frames, codec="wrapped_avframe")
    flags = ["disable-gpu", "disable-quic", "disable-background-networking", "disable-component-update"]
    flags += ["use-fake-ui-for-media-stream", "use-fake-device-for-media-stream"]
    flags += [f"use-file-for-fake-video-capture={webcam}"]
    with playwright.sync_playwright() as driver:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        arguments = [f"--{flag}" for flag in flags]
        chromium = driver.chromium.launch(
            executable_path=program, args=arguments, chromium_sandbox=not is_root
        )
        yield chromium.new_context(viewport={"width": 1280, "height": 1100})


@pytest.fixture
def page(browser, server, request):
    with browser.new_page() as page:
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.set_default_timeout(60_000)
        page.goto(home := str(server.base_url))
        yield page
        if shots := os.environ.get("CROWDZOO_SCREENSHOTS"):
            page.screenshot(path=Path(shots, f"{request.node.name[5:40]}.png"), full_page=True)
        assert not errors and not [
            url for url in asked if url.startswith("http") and not url.startswith(home)
        ]


@pytest.fixture(scope="module")
def walk(folder):
    pictures = [crowd(people, 480, 352) for people in (10, 30, 20) for _ in range(4)]
    return write_video(folder / "walk.mp4", pictures, [n / 2 for n in range(12)], movflags="faststart")


def table(file):
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


def likely(ends):
    return "likely {} to {}".format(*ends)


def test_a_photos_figures_and_zone_go_as_soon_as_the_next_is_chosen(page, ranged, photo, tmp_path):
    tab, expected = Tab(page, "Photo"), ranged.predict(photo)
    tab.choose(photo)
    assert tab.figures(1) == [expected.count]
    expect(tab.cards).to_contain_text(likely(expected.range))
    expect(tab.cards).to_contain_text(expected.why_wide)
    tab.draw("zone", LEFT)
    tab.figures(2)

    for people in (5, 18):
        Image.fromarray(crowd(people)).save(tmp_path / f"{people}.png")
    held = Held(page, "photo.count")
    tab.choose(tmp_path / "5.png")
    held.wait()
    expect(tab.part("counts")).to_have_text("Counting…")
    expect(tab.root.locator("polygon")).to_have_count(0)
    held.let_others_pass()
    tab.choose(tmp_path / "18.png")
    assert tab.figures(1) == [last := ranged.predict(crowd(18)).count]
    with page.expect_response("**/run/predict") as late:
        held.release()
    late.value.finished()
    assert tab.figures(1) == [last]


def test_zones_are_several_named_movable_and_saved_as_they_stand(page, ranged, photo, tmp_path):
    tab = Tab(page, "Photo")
    tab.choose(photo)
    tab.draw("zone", LEFT, MARKUP)
    tab.draw("zone", RIGHT, "right")

    def saved_and_shown(zones):
        file = tab.download("Download the zone file", tmp_path)
        result = ranged.predict(photo, zones=file)
        assert tab.figures(1 + zones) == [result.count, *(own.count for own in result.zones)]
        return result.zones

    left, right = saved_and_shown(2)
    np.testing.assert_allclose([left.zone.polygon, right.zone.polygon], [LEFT, RIGHT], atol=0.005)
    expect(tab.card(f"in {MARKUP}")).to_contain_text(likely(left.range))
    expect(tab.sheet.locator(".tag")).to_have_text([f"{MARKUP}: {left.count}", f"right: {right.count}"])

    tab.drag(LEFT[2], (0.1, 0.5))
    moved, _ = saved_and_shown(2)
    assert moved.count < left.count and moved.zone.polygon[2] == pytest.approx((0.1, 0.5), abs=0.005)
    tab.press("Undo")
    assert saved_and_shown(2) == (left, right)
    tab.press("Add corners")
    tab.click(0.25, 0.2)
    assert saved_and_shown(2)[0].zone.polygon[1] == pytest.approx((0.25, 0.2), abs=0.005)
    tab.button(f"Corner 2 of {MARKUP}").press("Delete")

    tab.press("Add a zone")  # with no corners, and a limit that is typed without a pause
    limit = tab.root.get_by_label("Limit, people").last
    limit.press_sequentially("12")
    *others, whole = saved_and_shown(3)
    assert others == [left, right] and (whole.zone.limit, whole.alert) == (12, True)
    expect(tab.root.locator(".figure.alert")).to_contain_text("over the limit of 12")

    limit.fill("1 200")
    expect(tab.root.get_by_text("Write the limit as a whole number.")).to_be_visible()
    tab.press("Download the zone file")
    expect(tab.root.get_by_text("Finish or remove “zone 1” first.")).to_be_visible()
    tab.figures(3)
    tab.part("zones").locator("[type=file]").set_input_files(tmp_path / "zones.json")
    assert saved_and_shown(3) == (left, right, whole)


def test_masks_lines_and_density_limits_are_drawn_counted_and_saved(page, ranged, photo, tmp_path):
    tab = Tab(page, "Photo")
    tab.choose(photo)
    tab.draw("mask", LEFT, "poster")
    tab.draw("zone", RIGHT)
    tab.root.get_by_label("Limit per m²").fill("0.5")
    expect(tab.root.get_by_text("A limit per m² needs the area.")).to_be_visible()
    tab.root.get_by_label("Area, m²").fill("4")
    total, _ = tab.figures(2)
    expect(tab.root.locator(".figure.alert")).to_contain_text("per m², over the limit of 0.5")
    tab.draw("line", door := ((0.6, 0.5), (0.9, 0.5)), "door")
    expect(tab.card("across door")).to_contain_text("a photo shows no movement")

    mask, zone, line = read_zones(file := tab.download("Download the zone file", tmp_path))
    assert (mask.name, mask.exclude, zone.exclude, zone.density_limit) == ("poster", True, False, 0.5)
    assert 0 < total == ranged.predict(photo, zones=file).count < ranged.predict(photo).count
    np.testing.assert_allclose(line.polygon, door, atol=0.005)
    with zipfile.ZipFile(tab.download("Labels for training", tmp_path)) as archive:
        assert len(json.loads(archive.read("photo.json"))["shapes"]) == total

    # The crowd slides down the picture, which is the way that the arrow points.
    tall = crowd(40, 480, 480)
    slide = write_video(tmp_path / "slide.mp4", [tall[top : top + 256] for top in range(160, 0, -5)])
    video = Tab(page, "Video")
    video.choose(slide)
    video.draw("line", ((0.01, 0.5), (0.99, 0.5)), "door")
    expect(video.sheet.locator(".way i")).to_have_css("rotate", re.compile(r"^(90|89\.9)"))
    for totals in (r"^[1-9]\d* in, 0 out", r"^0 in, [1-9]"):
        video.press("Count the video")
        expect(video.card("across door")).to_have_text(re.compile(totals))
        video.press("Swap in and out")


def test_a_compared_photos_pictures_and_downloads_name_their_model(page, ranged, scene, tmp_path):
    Image.fromarray(np.tile(crowd(8), (1, 11, 1))).save(photo := tmp_path / "big.jpg")
    tab = Tab(page, "Photo")
    tab.choose(photo)
    tab.select("Compare with", "tmtb-small")
    counts = tab.figures(2)
    expect(tab.root.locator("figcaption")).to_have_text(["big.jpg, by ranged", "big.jpg, by tmtb-small"])
    points = json.loads(tab.download("JSON", tmp_path).read_text())["points"]
    assert points == ranged.predict(photo).to_dict()["points"]
    file = tab.download(tab.button("CSV").last, tmp_path)
    assert file.name == "big-tmtb-small.csv" and [int(row["count"]) for row in table(file)] == counts[1:]
    plain = tab.sheet.locator("img").get_attribute("src")
    page.get_by_label("Heat map").check()
    expect(tab.sheet.locator("img")).not_to_have_attribute("src", plain)
    with Image.open(file := tab.download("Marked picture", tmp_path)) as marked:
        assert (file.name, marked.size) == ("big-ranged-heatmap.jpg", (2816, 192))


def test_any_photo_is_shown_and_a_bad_ones_message_stays(page, ranged, scene, photo, tmp_path):
    tab = Tab(page, "Photo")
    for name, width in (("IMG_0001.HEIC", 480), ("scan.TIFF", 400), ("no suffix #1 100%", 440)):
        scene[0].crop((0, 0, width, 352)).save(file := tmp_path / name, None if "." in name else "PNG")
        tab.choose(file)
        tab.shows_a_picture(width)
        assert tab.figures(1) == [ranged.predict(file).count]
    (tmp_path / "huge.jpg").write_bytes(bytes(10_100_000))
    tab.choose(tmp_path / "huge.jpg")
    expect(tab.problem).to_contain_text("limit of 10 MB")
    page.clock.install()
    photo.write_bytes(photo.read_bytes()[:3000])
    tab.choose(photo)
    expect(tab.problem).to_contain_text("photo.jpg: truncated or damaged")
    page.clock.fast_forward("05:00")
    expect(tab.problem).to_be_visible()
    assert not tab.cards.count() and not tab.sheet.is_visible()


def test_on_a_phone_the_example_and_its_count_are_on_screen(page):
    page.set_viewport_size({"width": 360, "height": 640})
    tab = Tab(page, "Photo")
    expect(tab.button("Try a drawn example")).to_be_in_viewport(ratio=1)
    tab.press("Try a drawn example")
    assert tab.figures(1)[0] > 100
    expect(tab.cards).to_be_in_viewport(ratio=0.99)
    expect(tab.sheet).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_corrected_frame_is_trained_on(page, ranged, walk, cli, no_export, tmp_path):
    video = Tab(page, "Video")
    video.choose(walk)
    video.part("still").fill("5")
    expect(video.root.get_by_text("walk.mp4, at 2.5 s")).to_be_visible()
    video.press("Correct this frame")
    expect(page.get_by_role("tab", name="Photo")).to_have_attribute("aria-selected", "true")
    tab = Tab(page, "Photo")
    (found,) = tab.figures(1)

    def labels(folder):
        with zipfile.ZipFile(tab.download("Labels for training", tmp_path)) as archive:
            assert sorted(archive.namelist()) == ["walk-2500ms.jpg", "walk-2500ms.json"]
            archive.extractall(folder)
        document = json.loads(Path(folder, "walk-2500ms.json").read_text())
        return document["flags"], np.array([shape["points"][0] for shape in document["shapes"]]) / (480, 352)

    flags, before = labels("untouched")
    assert flags == {"model-labelled": True} and len(before) == found
    for count in (found + 1, found):  # added, and taken back
        tab.click(0.98, 0.98)
        assert tab.figures(1) == [count]
    assert labels("untouched")[0] == flags
    for point in (before[0], before[1], (0.98, 0.98), before[2]):
        tab.click(*point)
    tab.press("Undo")
    assert tab.figures(1) == [found - 1]
    expect(tab.cards).to_contain_text(f"by ranged, correctedthe model alone counted {found}")
    flags, after = labels("corrected")
    assert "model-labelled" not in flags
    np.testing.assert_allclose(after, [*before[2:], (0.98, 0.98)], atol=0.003)

    pytest.importorskip("torch")
    from crowdzoo.training.labels.dataset import find_dataset

    (sample,) = find_dataset(Path("corrected")).labelled("train")
    np.testing.assert_allclose(sample.heads / (480, 352), after, atol=1e-4)
    options = ["--from", "consistent-point-nano", "--data", "corrected", "--out", "mine"]
    outcome = cli("train", "consistent-point-nano", *options, "--set=schedule.steps=3", "--set=crops.size=64")
    assert outcome.status == 0, outcome.err
    assert json.loads(Path("mine/config.json").read_text())["training"]["steps"] == 3


def test_a_videos_zone_reaches_its_cards_chart_and_files(page, walk, tmp_path):
    tab = Tab(page, "Video")
    tab.choose(walk)
    tab.draw("zone", LEFT, "plaza", limit=1)
    tab.select("Compare with", "tmtb-small")
    tab.press("Count the video")
    peak, in_plaza, _, _, frames = tab.figures(5)
    rows = table(tab.download(tab.root.get_by_role("link", name="walk-ranged.csv"), tmp_path))
    assert frames == len(rows) == 12 and peak == max(int(row["count"]) for row in rows) > 25
    assert in_plaza == max(int(row["zone plaza count"]) for row in rows)
    expect(tab.cards.first).to_contain_text("likely")
    expect(tab.card("in plaza at its peak, by ranged")).to_contain_text("an alert was raised")
    expect(tab.part("chart")).to_contain_text("In plaza, by tmtb-small")
    expect(tab.part("chart").locator("path")).to_have_count(4)
    expect(tab.root.locator("video").last).to_have_js_property("videoWidth", 480)
    marked = tab.download(tab.root.get_by_role("link", name="walk-tmtb-small-points.mp4"), tmp_path)
    assert len(read_video(marked)) == 12

    Tab(page, "Photo"), Tab(page, "Video")
    tab.drag(LEFT[2], (0.3, 0.9))
    expect(tab.root.get_by_text("Count the video again")).to_be_visible()
    (zone,) = read_zones(tab.download("Download the zone file", tmp_path))
    assert zone.polygon[2] == pytest.approx((0.3, 0.9), abs=0.005)
    assert not tab.cards.count() and not tab.root.locator("video").count()
    tab.press("Undo")
    assert tab.figures(5)[:2] == [peak, in_plaza]


def test_a_count_can_be_stopped_or_replaced_and_holds_nobody_up(
    page, browser, server, folder, walk, tmp_path
):
    long = write_video(tmp_path / "long.mp4", [crowd(5)] * 900)
    tab = Tab(page, "Video")
    tab.choose(long)

    def count_partly():
        held = Held(page, "video.step", after=1)
        tab.press("Count the video")
        job = held.wait()
        held.let_others_pass()
        expect(tab.part("running")).to_contain_text("Counting long.mp4 with ranged")
        assert list(folder.rglob("long-ranged.csv"))
        return held, job

    held, job = count_partly()
    with browser.new_page() as second:
        second.goto(str(server.base_url))
        other = Tab(second, "Video")
        other.choose(walk)
        other.press("Count the video")
        assert other.figures(2)[1] == 12
    tab.press("Stop")
    expect(tab.part("counts")).to_have_text("Stopped, with no count.")
    wait_for(lambda: page.wait_for_timeout(1) or not list(folder.rglob("long-ranged*")))
    answer = server.post("/gradio_api/run/predict", json={"data": ["video.step", job]}).json()
    assert "was stopped" in answer["data"][0]["error"]

    held, _ = count_partly()
    tab.choose(walk)
    tab.press("Count the video")
    held.release()
    assert tab.figures(2)[1] == 12
    expect(tab.root.get_by_role("link", name="walk-ranged.csv")).to_be_visible()
    assert not list(folder.rglob("long-ranged*"))


def test_any_video_is_shown_and_a_cut_one_says_so_on_every_card(page, walk, tmp_path):
    tab = Tab(page, "Video")
    kinds = (
        ("A.AVI", "mpeg4", 256),
        ("B.MOV", "prores", 288),
        ("C.MOV", "libx265", 320),
        ("d.ts", "h264", 352),
    )
    for name, codec, width in kinds:
        with av.open(str(tmp_path / name), "w") as container:
            stream = container.add_stream(codec, 10, width=width, height=192)
            stream.codec_context.pix_fmt = "yuv422p10le" if codec == "prores" else "yuv420p"
            for _ in range(3):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(crowd(12, width), "rgb24")))
            container.mux(stream.encode())
        tab.choose(tmp_path / name)
        tab.shows_a_picture(width)
        tab.press("Count the video")
        assert tab.figures(2)[1] == 3 and not tab.card("partial").count()
        expect(tab.root.locator("video")).to_have_js_property("videoWidth", width)
    (tmp_path / "notes.mp4").write_text("not a video")
    tab.choose(tmp_path / "notes.mp4")
    expect(tab.problem).to_have_text("notes.mp4: not a video in a supported format, or damaged.")
    assert not tab.cards.count() and tab.button("Count the video").is_disabled()

    (cut := tmp_path / "cut.mp4").write_bytes(walk.read_bytes()[: walk.stat().st_size * 3 // 4])
    tab.choose(cut)
    tab.draw("zone", LEFT)
    tab.press("Count the video")
    assert 0 < tab.figures(3)[2] < 12
    expect(tab.card("partial")).to_have_count(3)
    expect(tab.part("fault")).to_contain_text("cut.mp4: truncated")


def test_a_webcams_figures_agree_and_go_when_it_stops(page, tmp_path):
    page.evaluate("""() => {
        const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        navigator.mediaDevices.getUserMedia = async (wanted) => (window.stream = await open(wanted));
    }""")
    tab = Tab(page, "Live")
    tab.press("Start")
    tab.draw("zone", (), "plaza")
    totals = set()

    def has_seen_both_crowds():
        total, in_plaza = tab.figures(2)
        assert total == in_plaza
        totals.add(total)
        return max(totals) - min(totals) > 8

    wait_for(has_seen_both_crowds)
    expect(tab.card("likely")).to_have_count(2)
    expect(tab.part("chart")).to_contain_text("In plaza, by ranged")
    assert tab.part("chart").locator("path").last.evaluate("line => line.getTotalLength()") > 0
    tab.press("Stop")
    expect(tab.cards).to_have_text(["No countStopped."])
    assert page.evaluate("stream.getTracks()[0].readyState") == "ended" and not tab.sheet.is_visible()
    tab.press("Start")
    tab.figures(2)
    page.evaluate("stream.getTracks()[0].dispatchEvent(new Event('ended'))")  # as when it is unplugged
    expect(tab.cards).to_have_text(["No countThe webcam has stopped."])

    tab.root.get_by_label(CAMERA).check()
    expect(tab.card("in hall")).to_be_visible()
    assert not tab.card("plaza").count()
    rows = table(tab.download("Save the counts so far", tmp_path))
    logged = {(row["source"], row["zone"]) for row in rows if row["count"] and row["smoothed_count"]}
    assert logged >= {("webcam", ""), ("webcam", "plaza"), (CAMERA, ""), (CAMERA, "hall")}
    tab.press("Correct this frame")
    expect(page.locator("#photo figcaption").first).to_contain_text("gate-b-1-")


def test_the_operators_alert_outlasts_drawing_and_an_outage(page, gate, tmp_path):
    tab = Tab(page, "Live")
    tab.root.get_by_label(CAMERA).check()
    alert = tab.root.locator(".figure.alert").filter(has_text="in hall")
    expect(alert).to_contain_text("over the limit of 5")
    held = Held(page, "live.camera")
    tab.draw("zone", LEFT, "queue")
    assert alert.is_visible()
    held.release()
    tab.select("Model", "tmtb-small")
    expect(tab.card("in queue, by tmtb-small")).to_be_visible()
    expect(alert).to_contain_text("by ranged")
    expect(tab.card("people, by tmtb-small")).to_contain_text("outside the masks")
    (zone,) = read_zones(tab.download("Download the zone file", tmp_path))
    assert (zone.name, zone.source) == ("queue", CAMERA)

    working, gate.picture = gate.picture, lambda: None
    try:
        expect(tab.card("No count")).to_contain_text("The camera is not sending a picture")
    finally:
        gate.picture = working
    expect(alert).to_contain_text("Unknown")


def test_a_silent_or_stopped_server_leaves_no_count_up(page, server):
    tab = Tab(page, "Live")
    tab.root.get_by_label(CAMERA).check()
    tab.figures(2)
    page.clock.install()
    held = Held(page, "live.camera")
    held.wait()
    page.clock.fast_forward(5000)
    expect(tab.cards).to_have_text(["No countThe server is not answering."])
    held.release()
    tab.figures(2)
    server.process.terminate()
    server.process.wait()
    expect(tab.cards).to_have_text(["No countThe server is not answering."])
    assert not tab.sheet.is_visible()
