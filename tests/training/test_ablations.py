"""The ablations' recipes, and the settings that they rest on."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from crowdzoo.training.recipe import load_recipe


@pytest.mark.parametrize(("method", "shortened"), [("consistent-point", "burn_in"), ("tmtb", "inpainting")])
def test_an_ablation_keeps_its_papers_losses_and_crops(method, shortened):
    ablation, paper = load_recipe(f"ablation-{method}"), load_recipe(f"{method}-sha-10")
    assert ablation.method | {shortened: None} == paper.method | {shortened: None}
    assert (ablation.crops, ablation.data.labelled_share) == (paper.crops, 0.1)


def test_the_final_statistics_do_not_depend_on_the_strong_views(cli, write_scenes, no_export):
    write_scenes(Path("set"), 3)
    write_scenes(Path("set/more"), 3, labelled=False, seed=100)

    def statistics(hidden_share, batches):
        out = f"out-{hidden_share}-{batches}"
        settings = ["model.imagenet=false", "crops.size=64", "data.labelled_share=1", "schedule.steps=2"]
        settings += ["optimizer.rate=0", "optimizer.backbone_rate=0", "method.inpainting.kind=none"]
        settings += [f"method.hidden_share={hidden_share}", f"schedule.statistics_batches={batches}"]
        cli("train", "ablation-tmtb", "--data", "set", "--out", out, *(f"--set={s}" for s in settings))
        return load_file(f"{out}/model.safetensors")["backbone.bn1.running_var"]

    assert not torch.equal(statistics(0.25, 0), statistics(0.75, 0))
    assert torch.equal(statistics(0.25, 2), statistics(0.75, 2))


def test_tmtb_learns_an_ignored_region_from_a_teacher(cli, write_scenes, no_export):
    write_scenes(Path("photos"), 3, labelled=False)
    rows = [{"file": f"{n}.png", "split": "train", "heads": [], "partial": True} for n in range(3)]
    Path("photos/index.json").write_text(json.dumps(rows))
    shutil.make_archive("set", "zip", "photos")

    def class_loss(teacher):
        settings = ["schedule.steps=1", "crops.size=64", "data.drawn_share=0", "data.clutter_share=0"]
        settings += ["data.validation_share=0", f"method.teacher='{teacher}'"]
        out = f"taught-by-{teacher}"
        cli("train", "tmtb-small", "--data", "set.zip", "--out", out, *(f"--set={s}" for s in settings))
        return json.loads(Path(out, "training/metrics.jsonl").read_text().splitlines()[0])["class"]

    assert class_loss("") == 0 < class_loss("consistent-point-nano")
    card = Path("taught-by-consistent-point-nano/README.md").read_text()
    assert "the count map of consistent-point-nano" in card
