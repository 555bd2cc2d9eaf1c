"""The real `huggingface_hub` client against a stand-in Hub."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
from stand_in_hub import TOKEN, StandInHub

import crowdzoo
from crowdzoo.catalogue import find_model, install_folder
from crowdzoo.export.publish import check_destination

SMALL = "consistent-point-small"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = StandInHub()
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 10,
    }
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # the client's pauses between tries
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("name", "graph"), [(SMALL, "model-int8.onnx"), ("tmtb-small", "model.onnx")])
def test_push_pull_and_predict_give_the_same_points_and_then_work_offline(hub, cli, photo, name, graph):
    assert cli("push", name, "owner/mine").out == f"hf:owner/mine@{1:040x}\n"
    assert hub.repositories["owner/mine"]["private"] and len(hub.repositories["owner/mine"]["commits"]) == 2
    card = hub.files("owner/mine")["README.md"].decode()
    assert "--model hf:owner/mine" in card
    measured = {figures["mae"] for figures in find_model(name).config.results.values()}
    assert {
        r.metric_value for r in huggingface_hub.ModelCard(card).data.eval_results if r.metric_type == "mae"
    } == measured
    expected = cli("predict", photo, "--json", "--model", name).out
    assert cli("predict", photo, "--json", "--model", "hf:owner/mine").out == expected
    assert hub.downloads == ["config.json", graph]
    assert not any("torch" in agent for agent in hub.agents)
    hub.shutdown()
    hub.server_close()
    assert cli("predict", photo, "--json", "--model", "hf:owner/mine").out == expected
    assert "not in the cache" in cli("predict", photo, "--model", "hf:owner/mine", "--backend", "torch").err


def test_a_new_process_pulls_a_model(hub, cli, photo, tmp_path):
    cli("push", SMALL, "owner/mine")
    settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_ETAG_TIMEOUT": "10"}
    command = [sys.executable, "-m", "crowdzoo", "predict", photo, "--model", "hf:owner/mine"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.stdout == cli("predict", photo).out, done.stderr


def test_a_second_push_leaves_no_stale_graph_and_old_revisions_still_load(hub, cli):
    first = cli("push", "tmtb-small", "owner/mine").out.strip()
    shutil.copytree(find_model(SMALL).folder, "bare", ignore=shutil.ignore_patterns("*.onnx"))
    Path("bare/training").mkdir()
    Path("bare/training/checkpoint.pt").write_text("private")
    assert cli("push", "bare", "owner/mine").status == 0
    assert set(hub.files("owner/mine")) == {"README.md", "config.json", "model.safetensors"}
    assert repr(crowdzoo.load("hf:owner/mine", precision="fp32")) == f"Model({SMALL}, torch on cpu, fp32)"
    assert crowdzoo.load(first).config.name == "tmtb-small"


def test_nothing_goes_public_unasked(hub, cli):
    assert cli("push", SMALL, "owner/open", "--public").status == 0
    assert not hub.repositories["owner/open"]["private"]
    assert "is public. Add --public" in cli("push", "tmtb-small", "owner/open").err
    assert len(hub.repositories["owner/open"]["commits"]) == 2


def test_the_zoo_is_published_and_fetched_by_name(hub, cli, monkeypatch):
    for name in ("tmtb-qnrf", "my-secret-camera"):
        shutil.copytree(find_model("tmtb-small").folder, install_folder(name))
    assert cli("push", "--zoo", "owner").status == 0
    assert set(hub.repositories) == {
        f"owner/{name}"
        for name in (SMALL, "consistent-point-large", "consistent-point-nano", "tmtb-small", "tmtb-qnrf")
    }
    shutil.rmtree(install_folder("tmtb-qnrf"))
    assert (
        "CROWDZOO_HUB_NAMESPACE" in cli("predict", "x.jpg", "--model", "tmtb-qnrf").err and not hub.downloads
    )
    monkeypatch.setenv("CROWDZOO_HUB_NAMESPACE", "owner")
    assert crowdzoo.load("tmtb-qnrf").config == find_model("tmtb-small").config


@pytest.mark.parametrize(
    ("token", "command", "message"),
    [
        ("hf_wrong", ["push", SMALL, "owner/new"], "refused your token"),
        ("", ["push", SMALL, "owner/new"], "you have no token"),
        (TOKEN, ["push", SMALL, "stranger/new"], "your token is for owner"),
        (TOKEN, ["push", SMALL, "new"], "OWNER/REPO"),
        (
            "hf_wrong",
            ["predict", "x.jpg", "--model", "hf:owner/mine"],
            "private and your token cannot read it",
        ),
        (TOKEN, ["predict", "x.jpg", "--model", "hf:owner/missing"], "no such repository"),
        (TOKEN, ["predict", "x.jpg", "--model", "hf:owner/mine@v9"], "no such revision"),
        (TOKEN, ["predict", "x.jpg", "--model", f"hf:owner/mine@{'0' * 40}"], "it has no config.json"),
    ],
)
def test_failures_name_their_cause(hub, cli, monkeypatch, token, command, message):
    cli("push", SMALL, "owner/mine")
    monkeypatch.setenv("HF_TOKEN", token)
    done = cli(*command)
    assert (done.status, done.out) == (1, "") and message in done.err and "hf_wrong" not in done.err
    assert list(hub.repositories) == ["owner/mine"]


def fine_grained(name, *permissions):
    scope = {"entity": {"name": name}, "permissions": ["repo.content.read", *permissions]}
    return {"role": "fineGrained", "fineGrained": {"scoped": [scope]}}


@pytest.mark.parametrize(
    ("token", "repository", "may_write", "message"),
    [
        ({"role": "read"}, "owner/new", False, "read-only for owner"),
        ({"role": "read"}, "owner/old", False, "refused your token"),
        (fine_grained("owner", "discussion.write"), "owner/new", False, "read-only for owner"),
        (fine_grained("owner", "repo.write"), "Team/new", False, "read-only for Team"),
        ({"role": "write"}, "library/new", False, "you may only read in library"),
        ({"role": "write"}, "stranger/old", False, "refused your token"),
        ({"role": "write"}, "team/new", True, None),
        (fine_grained("Team", "repo.write"), "team/new", True, None),
        (fine_grained("owner/old", "repo.write"), "owner/old", True, None),
    ],
)
def test_the_check_before_training_wants_a_token_that_may_write(hub, token, repository, may_write, message):
    groups = [{"name": "Team", "roleInOrg": "write"}, {"name": "library", "roleInOrg": "read"}]
    hub.user, hub.may_write = {"name": "owner", "orgs": groups, "auth": {"accessToken": token}}, may_write
    for name in ("owner/old", "stranger/old"):
        hub.repositories[name] = {"private": True, "commits": {"0" * 40: {}}}
    with pytest.raises(crowdzoo.CrowdzooError, match=message) if message else nullcontext():
        check_destination(repository)
    assert len(hub.repositories) == 2


def test_a_download_cut_halfway_is_never_used(hub, cli, model, photo):
    cli("push", SMALL, "owner/mine")
    hub.cut = True
    done = cli("predict", photo, "--model", "hf:owner/mine")
    assert (done.status, done.out) == (1, "") and "Could not get model-int8.onnx" in done.err
    hub.cut = False
    np.testing.assert_array_equal(
        crowdzoo.load("hf:owner/mine").predict(photo).points, model.predict(photo).points
    )


def test_a_failed_push_after_training_loses_nothing(hub, cli, write_scenes, no_export, monkeypatch):
    write_scenes(Path("set"), 3)
    command = [
        "train",
        SMALL,
        "--from",
        SMALL,
        "--data",
        "set",
        "--out",
        "out",
        "--push",
        "owner/mine",
        "--resume",
    ]
    command += ["--set=schedule.steps=2", "--set=crops.size=64"]
    with monkeypatch.context() as wrong:
        wrong.setenv("HF_TOKEN", "hf_wrong")
        assert "refused your token" in cli(*command).err and not Path("out").exists()
    hub.refuse_commits = True
    assert "Try again with: crowdzoo push out owner/mine" in cli(*command).err
    weights, hub.refuse_commits = Path("out/model.safetensors").read_bytes(), False
    assert cli(*command).status == 0
    assert hub.files("owner/mine")["model.safetensors"] == weights
