"""Every command and Python block of the README and the docs is run, unless a comment says what it needs."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from videos import write_video

from crowdzoo.backends.quiet import import_onnxruntime
from crowdzoo.scenes import draw_scene
from crowdzoo.training import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<text>.*?)^```")
NEEDS = re.compile(r"needs (a GPU|a camera|a download|a server)")
SHORT_RUN = ["schedule.steps=2", "schedule.validations=0", "crops.size=64", "crops.images=2"]


@pytest.fixture
def folder(cli, write_scenes):
    """What the docs suppose that their reader has."""
    picture = draw_scene(12, 320, 240, seed=1)[0]
    picture.save("photo.jpg")
    write_scenes(Path("photos"), 3, labelled=False)
    write_scenes(Path("labelled"), 6)
    write_video(Path("clip.mp4"), [np.roll(picture, 4 * n, 1) for n in range(12)])
    zone = {"name": "left", "polygon": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], "limit": 3}
    Path("zones.json").write_text(json.dumps({"zones": [zone]}))
    shutil.copytree(ROOT / "docs", "docs", ignore=shutil.ignore_patterns("*.md"))
    Path("stands").mkdir()
    for seed, name in enumerate(("north-1", "south")):
        draw_scene(9, 320, 240, seed=seed)[0].save(f"stands/{name}.jpg")


def confirm_predictions(folder):
    """As the reader does in labelme."""
    for file in folder.glob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"flags": {}}))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_blocks_run(page, cli, folder, monkeypatch):
    import_onnxruntime()  # with its usage reports off
    monkeypatch.setattr(run, "can_export", lambda: False)  # slow, and tested with training
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        note, language, text = block["note"] or "", block["language"], block["text"]
        assert language, f"a block of {page.name} does not say its language"
        if note.startswith("file: "):
            Path(note.removeprefix("file: ")).write_text(text, encoding="utf-8")
        elif note:
            assert NEEDS.fullmatch(note), note
        elif language == "python":
            exec(text, {"__name__": "__main__"})
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                if words := shlex.split(line, comments=True):
                    assert words[0] == "crowdzoo", line
                    shortened = [f"--set={setting}" for setting in SHORT_RUN if words[1] == "train"]
                    outcome = cli(*words[1:], *shortened)
                    assert outcome.status == 0, f"{line}\n{outcome.err}"
                    confirm_predictions(Path("frames"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text(encoding="utf-8"))):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", file.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
                target
            )
