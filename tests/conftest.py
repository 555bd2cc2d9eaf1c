import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from videos import WebCamera

from crowdzoo.scenes import draw_scene
from crowdzoo.serve.cli import main

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the test processes share the cores
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CROWDZOO_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("CROWDZOO_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("the real datasets and reference outputs are not here (set CROWDZOO_TEST_DATA)")
    return folder


@pytest.fixture(scope="session")
def model():
    import crowdzoo

    return crowdzoo.load()


@pytest.fixture(scope="session")
def scene():
    """A drawn picture of 30 people, and their heads."""
    return draw_scene(30, 480, 352, seed=1)


@pytest.fixture
def photo(scene, tmp_path):
    scene[0].save(tmp_path / "photo.jpg", quality=95)
    return tmp_path / "photo.jpg"


@pytest.fixture(scope="session")
def write_scenes():
    def write(folder, count, *, labelled=True, seed=0):
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image, heads = draw_scene(4 + number % 9, 160, 128, seed=seed + number)
            image.save(folder / f"{seed + number}.png")
            if labelled:
                np.savetxt(folder / f"{seed + number}.txt", heads)
        return folder

    return write


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in a scratch folder. What a user would see as a traceback escapes."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def no_export(monkeypatch):
    """As on a machine without ONNX, which also saves these tests its time."""
    monkeypatch.setitem(sys.modules, "onnxscript", None)


@pytest.fixture
def camera(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = WebCamera()
    yield server
    server.picture = lambda: None
    server.shutdown()
    server.server_close()
