import sys

import numpy as np
import pytest
import torch

from crowdzoo.training.recipe import CropSettings
from crowdzoo.training.sampling.crops import CropSampler
from crowdzoo.training.sampling.store import ImageStore, Labels


def marked_images(rng):
    """Black, with a white square on each head."""
    for _ in range(5):
        pixels, heads = np.zeros((200, 240, 3), np.uint8), rng.integers(10, 190, (25, 2))
        for x, y in heads:
            pixels[y - 4 : y + 4, x - 4 : x + 4] = 255
        yield pixels, Labels.of_points(heads.astype(np.float32))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "workers", [0, pytest.param(2, marks=pytest.mark.skipif(sys.platform != "linux", reason="fork"))]
)
def test_every_crop_comes_with_its_own_heads_and_none_lies_in_the_padding(tmp_path, workers):
    rng = np.random.default_rng(0)
    settings = CropSettings(size=96, images=6, tilt_share=0.5, edge_share=0.5)
    store = ImageStore(marked_images(rng), tmp_path)
    sampler = CropSampler(store, settings, torch.device("cpu"), 0, workers=workers)
    batches = [sampler.draw(number, rng) for number in range(12)]
    for crops in batches:
        x, y = crops.heads.points.long().clamp(max=95).T
        assert crops.images[crops.heads.crop, y, x].min() > 200
    assert len({window for crops in batches for window in crops.windows}) == 72
    corners = torch.cat([crops.images[:, -1, -1, 0] for crops in batches])
    assert 0.25 < (corners == 124).float().mean() < 0.6
