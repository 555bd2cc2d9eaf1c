"""With real worker processes, and a real diffusers pipeline built tiny with random weights."""

import json
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from crowdzoo.catalogue import find_model
from crowdzoo.nets import load_network
from crowdzoo.training.labels.dataset import find_dataset
from crowdzoo.training.labels.selection import Selection
from crowdzoo.training.methods.base import Workplace
from crowdzoo.training.methods.tmtb.inpainters import InpaintingSettings
from crowdzoo.training.methods.tmtb.rounds import InpaintingRounds
from crowdzoo.training.recipe import load_recipe

ENDLESS = [
    "crops.size=64",
    "crops.images=2",
    "data.drawn_share=0",
    "data.clutter_share=0",
    "method.burn_in=0",
    "schedule.validations=0",
]


@pytest.fixture
def tiny_sdxl(tmp_path):
    """The default model's pipeline class."""
    diffusers, transformers = pytest.importorskip("diffusers"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    text = transformers.CLIPTextConfig(
        vocab_size=3, hidden_size=8, intermediate_size=8, num_hidden_layers=2, num_attention_heads=1,
        projection_dim=8, bos_token_id=0, eos_token_id=1, pad_token_id=1,
    )  # fmt: skip
    words = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2}
    tokenizer = transformers.CLIPTokenizer(vocab=words, merges=[], model_max_length=77)
    unet = diffusers.UNet2DConditionModel(
        sample_size=32, in_channels=9, block_out_channels=(8, 8), layers_per_block=1, norm_num_groups=4,
        down_block_types=("DownBlock2D",) * 2, up_block_types=("UpBlock2D",) * 2, cross_attention_dim=16,
        attention_head_dim=2, addition_embed_type="text_time", addition_time_embed_dim=2,
        projection_class_embeddings_input_dim=20,
    )  # fmt: skip
    vae = diffusers.AutoencoderKL(
        block_out_channels=(4, 4), norm_num_groups=2, mid_block_add_attention=False,
        down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2,
    )  # fmt: skip
    encoders = transformers.CLIPTextModel(text), transformers.CLIPTextModelWithProjection(text)
    scheduler = diffusers.EulerDiscreteScheduler(steps_offset=1)
    pipeline = diffusers.StableDiffusionXLInpaintPipeline(
        vae, *encoders, tokenizer, tokenizer, unet, scheduler
    )
    pipeline.save_pretrained(tmp_path / "sdxl", variant="fp16")
    return str(tmp_path / "sdxl")


@pytest.mark.parametrize("kind", ["diffusion", "mix"])
def test_a_round_repaints_the_background_alone_and_outlasts_a_resume(kind, request, write_scenes, tmp_path):
    model = request.getfixturevalue("tiny_sdxl") if kind == "diffusion" else ""
    settings = InpaintingSettings(kind, model, steps=2)
    samples = find_dataset(write_scenes(tmp_path / "set", 3)).samples
    workplace = Workplace(
        tmp_path, load_recipe("tmtb-nano"), Selection(samples[:2], samples[2:], [], []), True
    )
    student, keys = (
        load_network(find_model("tmtb-small")),
        [("labelled", 0), ("labelled", 1), ("unlabelled", 0)],
    )
    with closing(InpaintingRounds(settings, workplace)) as rounds:
        rounds.attend(0, student)
        assert rounds.newest(*keys[0]) is None  # it did not wait
        deadline = time.monotonic() + 300
        while any(rounds.newest(*key) is None for key in keys):
            assert time.monotonic() < deadline
            rounds.attend(0, student)
            time.sleep(0.2)
    resumed = InpaintingRounds(settings, workplace)
    for key, sample in zip(keys, samples, strict=True):
        original = np.array(Image.open(sample.image))
        changed = (resumed.newest(*key).numpy() != original).any(axis=2)
        people = student.estimate(torch.from_numpy(original)[None]).logits[0].argmax(0) > 0
        assert not changed[np.kron(people, np.ones((8, 8))) > 0].any()
        assert changed.mean() > 0.3
        x, y = sample.points.astype(int).T
        assert changed[y, x].mean() < 0.3
    others = replace(workplace, selection=Selection(samples[1:], [], [], []))
    assert InpaintingRounds(settings, others).newest(*keys[0]) is None


def train(cli, *settings):
    options = [f"--set={setting}" for setting in (*ENDLESS, *settings)]
    return cli("train", "tmtb-nano", "--data", "set", "--out", "out", "--resume", *options)


def test_training_takes_up_the_inpainted_images(cli, write_scenes, no_export):
    write_scenes(Path("set"), 4)
    folder = Path("out/training/inpainted-mix")
    folder.mkdir(parents=True)
    for index in range(3):  # as an earlier part of the run would have left them
        np.save(folder / f"labelled-{index}.npy", np.zeros((128, 160, 3), np.uint8))
    assert train(cli, "schedule.steps=4").status == 0
    last = json.loads(Path("out/training/metrics.jsonl").read_text().splitlines()[-1])
    assert last["inpainted"] > 0
    assert "8 crops with backgrounds replaced by mixing" in Path("out/README.md").read_text()


def test_a_failing_inpainter_stops_the_run_with_its_reason(cli, write_scenes):
    pytest.importorskip("diffusers")
    write_scenes(Path("set"), 4)
    Path("empty").mkdir()
    done = train(
        cli, "schedule.steps=20000", "method.inpainting.kind=diffusion", "method.inpainting.model=empty"
    )
    assert done.status == 1 and not Path("out/config.json").exists()
    assert "The inpainter failed" in done.err and "model_index.json" in done.err
