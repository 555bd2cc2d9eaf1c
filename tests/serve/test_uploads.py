"""The demo's folder of uploads, and the guard before it."""

import os
import tempfile
import time

import pytest

pytest.importorskip("fastapi")

from starlette.responses import Response
from starlette.testclient import TestClient

from crowdzoo.serve.web import uploads
from crowdzoo.serve.web.guard import Guard


@pytest.fixture(autouse=True)
def temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_start_spares_a_running_servers_files_and_follows_no_link(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/a.jpg").touch()
    (tmp_path / "crowdzoo-uploads-link").symlink_to(tmp_path / "mine")
    with uploads.uploads_folder() as running:
        (running / "a.jpg").touch()
        with uploads.uploads_folder():
            assert (running / "a.jpg").exists()
    assert not running.parent.exists() and list(tmp_path.glob("mine/*")) == [tmp_path / "mine/a.jpg"]


def test_uploads_are_deleted_after_half_an_hour(monkeypatch):
    monkeypatch.setattr(uploads, "_SWEEP_SECONDS", 0.01)
    with uploads.uploads_folder() as folder:
        for minutes in (29, 31):
            (file := folder / str(minutes)).touch()
            os.utime(file, (time.time() - 60 * minutes,) * 2)
        deadline = time.monotonic() + 30
        while file.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert list(folder.iterdir()) == [folder / "29"]


@pytest.mark.parametrize("path", ["//localhost/visitor/a", r"\\?\UNC\localhost\visitor", "{}/../visitor"])
def test_a_path_outside_the_uploads_is_refused_without_a_look_at_it(tmp_path, monkeypatch, path):
    guard = Guard(Response(), token=None, local_only=False, upload_bytes=1000, uploads=tmp_path)
    client, path, asked = TestClient(guard), path.format(tmp_path), []
    monkeypatch.setattr(os.path, "realpath", lambda name, **_: asked.append(str(name)) or name)
    assert client.get("/gradio_api/file=" + path.replace("?", "%3F").replace("..", "%2E.")).status_code == 404
    assert client.post("/gradio_api/queue/join", json={"data": [{"path": path}]}).status_code == 400
    assert client.get(f"/gradio_api/file={tmp_path}/a.jpg").status_code == 200
    assert not any("visitor" in name for name in asked)
