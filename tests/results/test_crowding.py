import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from walks import HEIGHT, WIDTH, result_of

from crowdzoo import Zone
from crowdzoo.inputs.addresses import Feed
from crowdzoo.results.tracking import Tracker

METRE = 30  # pixels, seen from above
FLOOR = Zone("floor", area=WIDTH * HEIGHT / METRE**2, density_limit=4)


def standing(density, width, depth, seed=0):
    """Evenly, in metres."""
    axes = (np.arange(0.5, side * density**0.5) for side in (width, depth))
    grid = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    return (grid + np.random.default_rng(seed).uniform(-0.2, 0.2, grid.shape)) / density**0.5


def judged(zone, points, sizes=None):
    return Tracker([zone]).track(result_of(points, sizes=sizes)).to_dict()


@given(st.floats(2, 6), st.integers(0, 99))
def test_an_even_crowd_peaks_near_its_average(density, seed):
    row = judged(FLOOR, METRE * standing(density, 32, 18, seed))["zones"]["floor"]
    assert row["per_square_metre"] <= row["peak_per_square_metre"] <= 1.2 * density + 0.8


@given(st.floats(0, 29), st.floats(0, 15))
def test_a_crush_raises_an_alert_wherever_it_is(x, y):
    row = judged(FLOOR, METRE * (standing(6, 3, 3) + np.array([x, y])))
    (alert,) = row["alerts"]
    assert row["zones"]["floor"]["per_square_metre"] < 0.1 and row["zones"]["floor"]["alert"]
    assert alert["peak_per_square_metre"] == pytest.approx(6.5, abs=1.2)
    assert (alert["limit"], alert["density_limit"]) == (None, 4)


def test_a_crush_in_a_narrow_passage_is_not_thinned_by_its_walls():
    passage = Zone("a", ((0, 0), (1, 0), (1, 1 / 18), (0, 1 / 18)), area=32, density_limit=4)
    row = judged(passage, METRE * standing(4, 6, 1))["zones"]["a"]
    assert row["peak_per_square_metre"] == pytest.approx(4.5, abs=0.7)


def test_head_sizes_undo_the_perspective():
    def seen_from_the_side(metres):
        zoom = 600 / (8 + metres[:, 1])
        return np.column_stack([WIDTH / 2 + (metres[:, 0] - 5) * zoom, 7 * zoom]), 0.2 * zoom

    corners, _ = seen_from_the_side(np.array([(0, 0), (10, 0), (10, 16), (0, 16)]))
    zone = Zone("a", tuple(map(tuple, corners / (WIDTH, HEIGHT))), area=160, density_limit=4)
    even = judged(zone, *seen_from_the_side(standing(2, 10, 16)))
    crush_in_front = judged(zone, *seen_from_the_side(standing(6, 4, 3)))
    assert not even["alerts"] and crush_in_front["alerts"]


def test_a_small_or_empty_zone_has_its_average():
    zone = Zone("a", area=2, density_limit=1)
    peaks = [judged(zone, [[5, 5]] * people)["zones"]["a"]["peak_per_square_metre"] for people in (0, 3)]
    assert peaks == [0, 1.5]


def test_one_alert_stands_until_both_limits_are_kept():
    zone, feed = Zone("a", area=FLOOR.area, limit=100, density_limit=4), Feed("camera")
    crush, many, few = standing(6, 3, 3), standing(0.3, 32, 18), standing(0.3, 9, 9)
    tracker, phases = Tracker([zone]), [few, crush, many, few]
    events = [
        (second // 10, alert.event)
        for second in range(40)
        for alert in tracker.track(result_of(METRE * phases[second // 10], feed, second)).alerts
    ]
    assert events == [(1, "raised"), (3, "cleared")]
