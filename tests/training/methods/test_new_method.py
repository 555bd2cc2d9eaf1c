"""A third method, with a network of its own, needs no edit to any file that exists."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

import crowdzoo
from crowdzoo.nets.base import CountingNetwork, unpadded
from crowdzoo.predictor.tiling import run_in_tiles
from crowdzoo.scenes import draw_scene
from crowdzoo.training.methods.base import Method
from crowdzoo.training.methods.count_loss import count_loss, heads_per_cell

RECIPE = """
network = { family = "specks" }
method = { name = "poisson" }
model = { imagenet = false, tile = 512 }
data = { validation_share = 0 }
crops = { size = 96, images = 4 }
optimizer = { rate = 1e-2, backbone_rate = 1e-2, clip = 1.0 }
schedule = { steps = 150, precision = "fp32" }
"""


@dataclass(frozen=True)
class SpecksSettings:
    family: str = "specks"


class Specks(CountingNetwork):
    family, settings_type = "specks", SpecksSettings

    def __init__(self, settings, *, imagenet=False):
        super().__init__((0.5,) * 3, (0.25,) * 3)
        self.settings = settings
        self.outputs = {"density": "cells", "count": "total", "raw": "cells"}
        layers = nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 16, 6, 2, 2), nn.ReLU(), nn.Conv2d(16, 2, 1)
        self.backbone = nn.Sequential(*layers)

    def head_map(self, normalised):
        return self.backbone(normalised) - 3

    def decode(self, head, height, width):
        raw = unpadded(head, height, width)
        density = nn.functional.softplus(raw[:, 0])
        return {"density": density, "count": density.sum((1, 2)).round(), "raw": raw}


class Poisson(Method):
    name, uses_unlabelled = "poisson", False

    def __init__(self, table, make_network):
        super().__init__(table, make_network)
        self.network = make_network()

    def forward(self, step):
        crops = step.labelled.draw(step.batch_number, step.rng)
        density = self.network.decode(self.network(crops.images), 96, 96)["density"]
        return {"loss": count_loss(density, heads_per_cell(crops.heads, density), 1, 1)}

    def describe(self, semi_supervised):
        return "A Poisson loss."


def test_it_trains_exports_and_counts_in_tiles_with_all_of_its_outputs(cli, write_scenes):
    write_scenes(Path("set"), 8)
    Path("poisson.toml").write_text(RECIPE)
    assert cli("train", "poisson.toml", "--data", "set", "--out", "out").status == 0
    assert "A Poisson loss." in Path("out/README.md").read_text()
    assert cli("eval", "--model", "out", "--data", "set", "--json").lines[0]["mae"] < 3

    model, pixels = crowdzoo.load("out", precision="fp32"), np.asarray(draw_scene(80, 900, 650)[0])
    assert model.backend.name != "torch"
    tiled, whole = run_in_tiles(model.backend, pixels, model.config), model.backend.run(pixels[None])
    torch.testing.assert_close(tiled, {name: values[0] for name, values in whole.items()}, atol=1e-3, rtol=0)
