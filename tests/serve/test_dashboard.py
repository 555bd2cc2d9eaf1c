"""A real `crowdzoo serve --config`, through an outage and a kill -9, in headless Chromium."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from PIL import Image
from venues import hall, site_of
from videos import WebCamera, noisy, until

from crowdzoo.predictor.venue import Venue, write_report
from crowdzoo.serve.web.dashboard import add_dashboard

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

NAME = "<img src=x onerror=alert(1)> & hall"
SITE = """
name = "<b>Corn Exchange"
model = "consistent-point-nano"
history.interval = 2
[[cameras]]
name = "door"
address = "http://admin:${{DOOR_PASSWORD}}@{door}/live"
rotation = 90
[[cameras]]
name = "{name}"
address = "{hall}/live"
zones = [{{ name = "<i>pit", limit = 12, polygon = [[0, 0.3], [1, 0.3], [1, 1], [0, 1]] }}]
[[totals]]
name = "building"
of = ["door", "{name}"]
limit = 500
[[webhooks]]
url = "{hall}/hunter2"
"""


@pytest.fixture
def door():
    with WebCamera() as door:
        door.pause, door.picture = 0.2, lambda: None
        yield door
        door.picture = lambda: None
        door.shutdown()


@pytest.fixture
def site(tmp_path, camera, door, monkeypatch):
    monkeypatch.setenv("DOOR_PASSWORD", "hunter2")
    camera.pause = 0.2
    return site_of(tmp_path, SITE.format(name=NAME, hall=camera.url, door=door.url.removeprefix("http://")))


@pytest.fixture
def page():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        browser = driver.chromium.launch(executable_path=program, args=flags, chromium_sandbox=not is_root)
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.dismiss()))
        page.on("request", lambda request: _is_elsewhere(request.url) and faults.append(request.url))
        page.add_init_script("window.tones = 0; OscillatorNode.prototype.start = () => window.tones++;")
        page.add_init_script("OscillatorNode.prototype.stop = () => {};")
        yield page
        assert not faults


def _is_elsewhere(url):
    return url.startswith("http") and not url.startswith("http://127.0.0.1:")


@contextmanager
def serving(site, port):
    command = [sys.executable, "-m", "crowdzoo", "serve", "--config", site.file, "--port", str(port)]
    environment = os.environ | {"CROWDZOO_TOKEN": "abc", "TMPDIR": str(site.file.parent)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = until(process.stderr, lambda line: line.startswith("Open "), 180)
            yield process
        finally:
            process.terminate()
        log = "".join(said) + process.stderr.read()
    assert "Traceback" not in log and "hunter2" not in log, log


def fits(page, name):
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("CROWDZOO_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)


def wait_for(check):
    until(iter(lambda: time.sleep(0.1), 1), lambda _: check())


def test_a_night_on_the_dashboard_and_its_report(site, camera, door, page, tmp_path):
    def heard():
        return [
            event["event"] for event in {one["id"]: one for one in map(json.loads, camera.posts)}.values()
        ]

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, cards, began = f"http://127.0.0.1:{port}", page.locator("#cameras article"), time.time()
    camera.picture = lambda: None
    with serving(site, port) as process:  # though no camera answers
        assert page.request.get(f"{url}/ready").json() == {"status": "not ready", "cameras": 2, "counting": 0}
        assert (
            page.request.get(f"{url}/v1/site").status
            == page.request.post(f"{url}/v1/site/test").status
            == 401
        )
        camera.picture = lambda: noisy(hall(25))
        page.goto(f"{url}/dashboard?token=abc")
        page.get_by_role("button", name="Sound is off").click()
        expect(cards.first).to_have_attribute("data-level", "over")
        expect(cards.first.locator("h3")).to_have_text([NAME, "<i>pit"])
        expect(cards.first.locator("img")).to_have_js_property("naturalWidth", 320)
        expect(cards.last).to_contain_text("No count")
        expect(page.locator("#totals .state")).to_have_text("Incomplete")
        expect(page.locator("#totals .count")).to_contain_text("At least")
        page.wait_for_function("tones > 3")
        page.get_by_label("Your name").fill("<u>Steward")
        page.locator("#incidents [data-level=over] button").click()
        expect(page.locator("#incidents")).to_contain_text("Acknowledged by <u>Steward")
        page.get_by_role("button", name="Send a test alert").click()
        expect(page.locator("#outcome")).to_contain_text("arrived")
        expect(page.locator("#incidents")).to_contain_text("door is offline")
        wait_for(lambda: b"door is offline" in b"".join(camera.posts))
        fits(page, "dashboard")

        camera.refusals, door.picture = 10**6, lambda: np.rot90(noisy(hall(4)))
        expect(page.locator("#events")).to_contain_text("door is online again")
        expect(page.locator("#problems")).to_contain_text("fails (500)")
        expect(cards.last.locator("img")).to_have_js_property("naturalWidth", 320)
        assert (
            page.request.get(f"{url}/ready").ok and "hunter2" not in page.request.get(f"{url}/v1/site").text()
        )
        before = heard()
        process.kill()
    expect(page.locator("#away")).to_be_visible()
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    fits(page, "away")

    camera.refusals = 0
    with serving(site, port) as process:
        expect(page.locator("#away")).to_be_hidden()
        expect(page.locator("#incidents")).to_contain_text("Acknowledged by <u>Steward")
        camera.picture = lambda: noisy(hall(2))
        wait_for(lambda: "eased" in heard())
        assert {"raised", "acknowledged", "test"} < set(before)
        assert heard()[len(before) :] == ["online", "cleared", "eased"]  # the first waited out the kill
        assert page.request.get(f"{url}/v1/site/report?from=soon").status == 400
        assert "Peaks and limits" in page.request.get(f"{url}/v1/site/report").text()
        report = write_report(site, time.strftime("%FT%T+00:00", time.gmtime(began)), None, tmp_path)
    assert process.returncode == 0 and b"hunter2" not in site.history_file.read_bytes()

    page.context.set_offline(True)
    page.goto(report.page.as_uri())
    expect(page.locator("h1")).to_have_text("<b>Corn Exchange")
    expect(page.locator("#places tbody th")).to_have_text(
        ["building (total)", "door", NAME, f"{NAME}, <i>pit"]
    )
    expect(page.locator("#incidents")).to_contain_text("by <u>Steward")
    assert page.locator("#downtime tbody tr").count() >= 1 and page.locator("img").count() == 0
    assert page.locator("path.mean").count() == page.locator("path.gap").count() == 4
    fits(page, "report")


def test_a_public_dashboard_only_shows_and_a_history_can_be_turned_off(camera, model, tmp_path):
    site = site_of(
        tmp_path, f'history.enabled = false\n[[cameras]]\nname = "a"\naddress = "{camera.url}/live"'
    )
    with Venue(site, model).watching() as venue:
        add_dashboard(app := FastAPI(), venue, read_only=True)
        client = TestClient(app)
        wait_for(lambda: client.get("/v1/site").json()["cameras"][0]["count"])
        assert client.post("/v1/site/accept-view", json={"camera": "a"}).status_code == 403
        assert client.get("/v1/site/picture?camera=b").status_code == 404
        assert "turned off" in client.get("/v1/site/report").json()["detail"]
    assert list(tmp_path.iterdir()) == [site.file]


def test_check_draws_each_cameras_zones_and_changes_nothing(cli, site, camera, monkeypatch):
    monkeypatch.setattr("crowdzoo.predictor.venue.check._GIVE_UP_SECONDS", 0)
    camera.picture = lambda: noisy(hall(10))
    done = cli("serve", "--config", site.file, "--check")
    assert done.status == 0 and "door: NO PICTURE" in done.out and "answered: 1 of 2" in done.out
    assert not camera.posts and not site.history_file.exists() and "hunter2" not in done.out + done.err
    _, drawn = sorted(Path("site-check").iterdir())
    red, _, blue = np.asarray(Image.open(drawn), float)[81:83].mean(axis=(0, 1))
    assert blue > red + 50  # the zone's upper edge
