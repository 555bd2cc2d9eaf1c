"""A real `crowdzoo serve` process: its API and its guard."""

import io
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from serving import serving, wait_for
from videos import WebCamera, crowd

from crowdzoo import catalogue
from crowdzoo.models.calibration import Calibration

pytest.importorskip("httpx")
pytest.importorskip("gradio")

BUNDLED = [entry.name for entry in catalogue.list_models() if entry.status == "bundled"]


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


ZONES = {
    "size": [480, 352],
    "zones": [
        {"name": "left", "polygon": [[0, 0], [240, 0], [240, 352], [0, 352]], "area": 20, "limit": 2},
        {"name": "all", "area": 2, "density_limit": 0.5},
        {"name": "poster", "polygon": [[300, 0], [480, 0], [480, 200]], "exclude": True},
    ],
    "lines": [{"name": "door", "from": [10, 200], "to": [400, 200]}],
}


def test_zones_come_as_a_file_a_field_or_an_option_and_give_the_clis_json(client, cli, photo):
    Path("zones.json").write_text(text := json.dumps(ZONES))
    (line,) = cli("predict", photo.name, "--json", "--zones", "zones.json").lines
    assert line["zones"]["left"]["alert"] and line["zones"]["all"]["count"] == line["count"]
    file = {"file": ("photo.jpg", photo.read_bytes())}
    for request in (
        {"files": file | {"zones": ("zones.json", text.encode("utf-8-sig"))}},
        {"files": {"zones": ("zones.json", text.encode("utf-16"))} | file},
        {"files": file, "data": {"zones": text}},
        {"files": file, "params": {"zones": text}},
    ):
        assert client.post("/v1/predict", **request).json() == line
    bare = client.post("/v1/predict", content=photo.read_bytes(), params={"zones": text}).json()
    assert bare["zones"] == line["zones"]


@pytest.mark.parametrize(
    ("zones", "cause"),
    [
        ("zones.json", "not a valid JSON"),
        ("", "not a valid JSON"),
        ('{"zones": [{"name": "a", "limt": 3}]}', "unknown setting 'limt'"),
        ('{"zones": [{"name": "a"}, {"name": "a"}]}', "Rename one"),
        ('{"zones": [{"name": "a", "source": "hall"}]}', "matches none of the sources"),
        pytest.param(" " * 100_001, "limit of 100 kB", id="long"),
    ],
)
def test_zones_that_cannot_be_used_are_refused_by_their_cause(client, photo, zones, cause):
    answer = client.post("/v1/predict", files={"file": photo.read_bytes(), "zones": zones.encode()})
    assert answer.status_code == 422 and cause in answer.json()["detail"]
    assert str(photo.parent.parent) not in answer.text


def test_the_schema_describes_every_field_of_an_answer(client, model, photo):
    from crowdzoo.serve.web.schema import Prediction

    answers = client.get("/openapi.json").json()["paths"]["/v1/predict"]["post"]["responses"]
    names = {status: answers[status]["content"]["application/json"]["schema"]["$ref"] for status in answers}
    assert names["200"].endswith("/Prediction") and names["422"].endswith("/Problem")
    served = client.post("/v1/predict", content=photo.read_bytes(), params={"zones": json.dumps(ZONES)}).text
    result = model.predict(photo)
    wide = Calibration({"always": -1}, {"always": 1})
    fullest = replace(result, sizes=result.scores * 10, calibration=wide).to_dict()
    assert fullest.keys() >= {"sizes", "why_wide"}
    for text in (served, json.dumps(fullest)):
        described = Prediction.model_validate_json(text, strict=True)
        assert described.model_dump(mode="json", exclude_unset=True) == json.loads(text)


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
        (422, {"content": jpeg, "params": {"modle": "tmtb-small"}}),
        (400, {"files": {"file": jpeg}, "data": {"model": "tmtb-small"}}),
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
