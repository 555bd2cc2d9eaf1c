import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.ndimage import gaussian_filter

from crowdzoo.density import points_from_density
from crowdzoo.training.metrics import count_matches


def density_of(heads, size=256):
    pixels = np.histogram2d(heads[:, 1], heads[:, 0], size, [(0, size)] * 2)[0]
    return gaussian_filter(pixels, 3).reshape(size // 8, 8, -1, 8).sum((1, 3)).astype(np.float32)


@pytest.mark.parametrize(("gap", "radius"), [(40, 2), (22, 4), (7, 8)])
def test_the_heads_are_found_again(gap, radius):
    grid = np.stack(np.meshgrid(*[np.arange(24, 232, gap)] * 2), -1).reshape(-1, 2)
    heads = grid + np.random.default_rng(0).uniform(-gap / 7, gap / 7, grid.shape)
    points, _ = points_from_density(density_of(heads), len(heads))
    assert count_matches(points, heads, radius) >= 0.95 * len(heads)


def test_a_clear_head_outranks_a_faint_smear():
    density = density_of(np.array([[50.0, 60.0]]))
    density[16:28, 16:28] = 1 / 144
    points, scores = points_from_density(density, 2)
    np.testing.assert_allclose(points[0], (50.5, 60.5), atol=1.5)
    assert scores[0] > 0.8 > 0.3 > scores[1]


@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2, max_side=12),
        elements=st.sampled_from([0, 2**-20, 2**-7, 0.25, 1, 7, 60]),
    )
)
def test_any_map_gives_as_many_points_as_it_sums_to(density):
    count = round(float(density.sum()))
    points, scores = points_from_density(density, count)
    assert points.shape == (count, 2)
    assert ((points >= -8) & (points <= 8 * np.array(density.shape[::-1]) + 8)).all()
    assert ((scores >= 0) & (scores <= 1)).all() and (np.diff(scores) <= 0).all()
