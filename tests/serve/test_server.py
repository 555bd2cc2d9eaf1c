"""A real `crowdzoo serve` process: its API, its guard, and its page in headless Chromium."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from videos import WebCamera, crowd, noisy, read_video, write_video

from crowdzoo import catalogue
from crowdzoo.inputs.picture import Picture

httpx = pytest.importorskip("httpx")
pytest.importorskip("gradio")

BUNDLED = [entry.name for entry in catalogue.list_models() if entry.status == "bundled"]


@contextmanager
def serving(folder, *options, stop=signal.SIGTERM):
    environment = os.environ | {"TMPDIR": str(folder), "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-m", "crowdzoo", "serve", "--port", "0", *map(str, options)]
    with (
        (log := folder / "server.log").open("w") as stream,
        subprocess.Popen(command, env=environment, stderr=stream) as process,
    ):
        try:
            address = wait_for(
                lambda: process.poll() or re.search(r"Open (http\S+?)/(\?\S+)?\n", log.read_text()), 180
            )
            assert process.poll() is None, log.read_text()
            with httpx.Client(base_url=address[1], trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.send_signal(stop)
    assert process.returncode == 0 and not list(folder.glob("crowdzoo-uploads-*"))
    assert "Traceback" not in log.read_text() and "hunter2" not in log.read_text(), log.read_text()


def wait_for(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (answer := check()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return answer


@pytest.fixture(scope="module")
def gate():
    camera = WebCamera()
    yield camera
    camera.picture = lambda: None
    camera.shutdown()


@pytest.fixture(scope="module")
def client(tmp_path_factory, gate):
    folder = tmp_path_factory.mktemp("server")
    (folder / "zones.json").write_text('{"zones": [{"name": "hall", "source": "gate", "limit": 5}]}')
    camera = "gate=" + gate.url.replace("//", "//admin:hunter2@") + "/live"
    with serving(
        folder, "--camera", camera, "--zones", folder / "zones.json", "--max-upload-mb", 1, "--queue", 3
    ) as client:
        yield client


def test_a_post_gives_the_clis_json(client, cli, photo):
    for name in BUNDLED:
        (line,) = cli("predict", photo.name, "--json", "--model", name).lines
        line |= {"zones": {}, "alerts": []}
        assert (
            client.post(f"/v1/predict?model={name}", files={"file": ("photo.jpg", photo.read_bytes())}).json()
            == line
        )
        assert client.post(f"/v1/predict?model={name}", content=photo.read_bytes()).json() == line | {
            "source": "upload"
        }
    assert client.get("/health").json() == {"status": "ok"}
    assert "/v1/predict" in client.get("/openapi.json").json()["paths"]


def test_the_default_model_comes_first_whatever_its_name(cli, monkeypatch):
    services, last = [], max(BUNDLED)
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    monkeypatch.setattr(catalogue, "DEFAULT_MODEL", last)
    monkeypatch.setattr(
        "crowdzoo.serve.web.server.run_server", lambda service, *_, **__: services.append(service)
    )
    assert cli("serve").status == 0
    (service,) = services
    assert list(service.models) == [last, *BUNDLED[:-1]] and service.model(None).config.name == last


def test_bad_uploads_get_a_4xx_and_the_server_goes_on(client, photo):
    jpeg = photo.read_bytes()
    Image.new("1", (11_000, 11_000)).save(huge := io.BytesIO(), "PNG")
    for status, request in (
        (400, {"content": jpeg[: len(jpeg) // 2]}),
        (400, {"content": b""}),
        (400, {"content": str(photo)}),
        (400, {"json": {"url": "photo.jpg"}}),
        (400, {"content": b"--a\r\nbroken", "headers": {"Content-Type": "multipart/form-data; boundary=a"}}),
        (400, {"content": jpeg, "params": {"model": str(photo.parent)}}),
        (413, {"content": bytes(1_100_000)}),
        (413, {"content": iter([bytes(100_000)] * 11)}),
        (413, {"content": huge.getvalue()}),
        (422, {"content": jpeg, "params": {"scale": "nan"}}),
        (422, {"content": jpeg, "params": {"modle": "tmtb-nano"}}),
        (400, {"files": {"file": jpeg}, "data": {"model": "tmtb-nano"}}),
    ):
        answer = client.post("/v1/predict", **request)
        assert (answer.status_code, list(answer.json())) == (status, ["detail"])
        assert isinstance(answer.json()["detail"], str)
    assert client.get("/v1/predict").status_code == 405
    assert client.post("/v1/predict", content=jpeg).json()["count"] > 20


def test_a_crowd_of_clients_is_answered_rightly_or_told_busy(client, model):
    def post(people):
        Image.fromarray(crowd(people)).save(png := io.BytesIO(), "PNG")
        return people, client.post("/v1/predict", content=png.getvalue())

    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(post, [3, 9, 17, 25] * 12))
    assert any(answer.is_success for _, answer in answers)
    for people, answer in answers:
        if answer.is_success:
            assert answer.json()["count"] == model.predict(crowd(people)).count
        else:
            assert (answer.status_code, answer.json(), answer.headers["Retry-After"]) == (
                503,
                {"detail": "busy"},
                "1",
            )


def test_metrics_have_a_cameras_count_only_while_it_has_a_picture(client, gate):
    wait_for(lambda: 'crowdzoo_zone_alert{camera="gate",zone="hall"} 1.0' in client.get("/metrics").text)
    assert (
        10
        <= float(re.search(r'crowdzoo_camera_people{camera="gate"} (.+)', client.get("/metrics").text)[1])
        <= 14
    )
    working, gate.picture = gate.picture, lambda: None
    wait_for(lambda: 'crowdzoo_camera_up{camera="gate"} 0.0' in client.get("/metrics").text)
    text, (line,) = client.get("/metrics").text, client.get("/v1/cameras").json()
    gate.picture = working
    assert "_people{" not in text and 'zone="hall"} 1.0' in text
    assert (line["status"], line["count"]) == ("disconnected", None)
    assert "hunter2" not in client.get("/config").text + json.dumps(line)


def test_visitors_reach_no_server_file_and_no_address(client, gate, photo):
    for path in (str(photo), f"{gate.url}/a.jpg"):
        file = {"path": path, "meta": {"_type": "gradio.FileData"}}
        assert (
            client.post(
                "/gradio_api/queue/join", json={"data": [file], "fn_index": 1, "session_hash": "a"}
            ).status_code
            == 400
        )
        for route in ("file=", "file/", "proxy="):
            assert client.get(f"/gradio_api/{route}{path}").status_code == 404
    assert client.get("/v1/models", headers={"Host": "rebound.example"}).status_code == 403
    assert client.post("/v1/predict", headers={"Origin": "https://elsewhere.example"}).status_code == 403


def test_a_token_guards_everything_but_health(tmp_path):
    with serving(tmp_path, "--token", "ab+c/d==", "--model", catalogue.DEFAULT_MODEL) as client:
        assert client.get("/health").is_success
        for path in ("/", "/metrics", "/config", "/v1/models", "/?token=ab+c/d="):
            assert client.get(path).status_code == 401
        assert client.get("/v1/models", headers={"Authorization": "Bearer ab+c/d=="}).is_success
        assert (
            client.get("/?token=ab+c/d==", follow_redirects=True).is_success
            and client.get("/metrics").is_success
        )


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGHUP")
def test_uploads_outlive_neither_a_closed_terminal_nor_a_restart(tmp_path, photo):
    killed = "import os; from crowdzoo.serve.web.uploads import uploads_folder as folder\n"
    killed += "with folder() as files: (files / 'left.jpg').touch(); os._exit(9)"
    subprocess.run([sys.executable, "-c", killed], env=os.environ | {"TMPDIR": str(tmp_path)})
    (left,) = tmp_path.rglob("left.jpg")
    with serving(tmp_path, "--model", "consistent-point-nano", stop=signal.SIGHUP) as client:
        assert not left.exists()
        (path,) = client.post("/gradio_api/upload", files={"files": ("a.jpg", photo.read_bytes())}).json()
        assert client.get(f"/gradio_api/file={path}").content == photo.read_bytes()
    assert not Path(path).exists()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    webcam = write_video(
        tmp_path_factory.mktemp("webcam") / "crowd.y4m",
        [noisy(crowd(25, 640, 480)) for _ in range(3)],
        codec="wrapped_avframe",
    )
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={webcam}",
    ]
    with playwright.sync_playwright() as driver:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        yield driver.chromium.launch(executable_path=program, args=flags, chromium_sandbox=not is_root)


@pytest.fixture
def page(browser, client, request):
    with browser.new_page(viewport={"width": 1280, "height": 1000}) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.set_default_timeout(60_000)
        page.goto(str(client.base_url))
        yield page
        if folder := os.environ.get("CROWDZOO_SCREENSHOTS"):
            for width in (1280, 390):
                page.set_viewport_size({"width": width, "height": 900})
                page.wait_for_timeout(1000)
                page.screenshot(path=Path(folder, f"{request.node.name[5:20]}-{width}.png"), full_page=True)
        assert {
            url for url in asked if url.startswith("http") and not url.startswith(str(client.base_url))
        } == set()


def figures(page, tab, cards):
    page.locator(f"#{tab}-counts .figure b").nth(cards - 1).wait_for()
    return page.locator(f"#{tab}-counts .figure b").all_inner_texts()


def draw_left_half(page, selector):
    image = page.locator(f"{selector} img").first
    wait_for(lambda: image.evaluate("i => i.naturalWidth"))
    box, (wide, tall) = image.bounding_box(), image.evaluate("i => [i.naturalWidth, i.naturalHeight]")
    scale = min(box["width"] / wide, box["height"] / tall, 1)
    for x, y in ((-0.49, -0.49), (0, -0.49), (0, 0.49), (-0.49, 0.49)):
        page.mouse.click(
            box["x"] + box["width"] / 2 + x * wide * scale, box["y"] + box["height"] / 2 + y * tall * scale
        )
        page.wait_for_timeout(700)


def download(page, target):
    with page.expect_download() as started:
        target.click()
    return Path(started.value.path())


def test_the_photo_tab(page, model, photo):
    expected = model.predict(photo)
    assert page.get_by_label("Model", exact=True).input_value() == catalogue.DEFAULT_MODEL
    page.locator("#photo input[type=file]").set_input_files(photo)
    assert figures(page, "photo", 1) == [str(expected.count)]
    draw_left_half(page, "#photo-result")
    wait_for(lambda: abs(int(figures(page, "photo", 2)[1]) - np.sum(expected.points[:, 0] < 240)) <= 1)
    page.get_by_label("Heat map").check()
    page.get_by_label("Compare with").click()
    page.get_by_role("option", name="tmtb-nano").click()
    assert abs(int(figures(page, "photo", 4)[2]) - 30) <= 3
    page.locator("#photo-compared img").wait_for()
    lines = download(page, page.get_by_role("button", name="Download the points")).read_text().splitlines()
    assert json.loads(lines[0])["points"] == expected.to_dict()["points"] and len(lines) == 2


def test_a_damaged_photo_gets_a_plain_sentence_and_no_count(page, photo):
    photo.write_bytes(photo.read_bytes()[:3000])
    page.locator("#photo input[type=file]").set_input_files(photo)
    page.get_by_text("photo.jpg: truncated or damaged").wait_for()
    assert page.locator("#photo-counts .figure").count() == 0


def test_the_video_tab(page, tmp_path):
    video = write_video(
        tmp_path / "walk.mp4",
        [crowd(n, 480, 352) for n in (10, 20, 30) for _ in range(4)],
        [n / 2 for n in range(12)],
    )
    page.get_by_role("tab", name="Video").click()
    page.locator("#video input[type=file]").set_input_files(video)
    draw_left_half(page, "#video-first")
    page.get_by_role("button", name="Count the video").click()
    peak, frames = map(int, figures(page, "video", 2))
    assert 25 <= peak <= 32 and frames == 12
    page.wait_for_function("document.querySelector('#video-result video')?.videoWidth === 480")
    assert "zone zone count" in download(page, page.locator("a[download$='.csv']")).read_text()
    assert len(read_video(download(page, page.locator("td a[download$='points.mp4']")))) == 12


def test_a_visitors_webcam_is_checked_like_a_camera():
    from crowdzoo.serve.web.live_tab import _Watch

    watch, still = _Watch(), Picture(crowd(12, 255, 191))
    assert watch.fault(Picture(np.zeros((192, 256, 3), np.uint8)), 6) == "blank"
    assert watch.fault(still, 6) is None
    watch.started -= 7
    assert watch.fault(still, 6) == "frozen"
    assert watch.fault(Picture(noisy(still.pixels())), 6) is None


def test_the_live_tab(page):
    page.get_by_role("tab", name="Live").click()
    page.get_by_text("Click to Access Webcam").click()
    page.locator("#webcam").get_by_text("Record", exact=True).click()
    wait_for(lambda: 22 <= int(figures(page, "live", 1)[0]) <= 28)
    page.locator("#live-result img").wait_for()
    page.get_by_label("gate").check()
    page.get_by_text("in hall, over the limit of 5").wait_for()
    assert 10 <= int(figures(page, "live", 2)[0]) <= 14
    page.get_by_role("button", name="Save the counts so far").click()
    assert len(download(page, page.locator("a[download='counts.csv']")).read_text().splitlines()) > 1
