import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from crowdzoo.training.metrics import ImageScore, count_matches, summarise

points = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=12)


def test_matching_is_maximal_not_greedy():
    assert count_matches([(3, 0), (8, 0)], [(0, 0), (4, 0)], 4) == 2


@given(points, points, st.sampled_from([4, 8]))
def test_matching_equals_an_assignment_over_the_links(predicted, true, radius):
    linked = cdist(np.reshape(predicted, (-1, 2)), np.reshape(true, (-1, 2))) <= radius
    assert (
        count_matches(predicted, true, radius) == linked[linear_sum_assignment(linked, maximize=True)].sum()
    )


def test_matches_are_pooled_before_the_ratios():
    summary = summarise([ImageScore("a", "", 10, 7, {4: 3, 8: 6}), ImageScore("b", "", 2, 6, {4: 0, 8: 2})])
    assert (summary["mae"], summary["rmse"], summary["bias"]) == (3.5, 3.536, 0.5)
    assert (summary["precision_8"], summary["recall_8"], summary["f1_8"], summary["f1_4"]) == (
        61.54,
        66.67,
        64,
        24,
    )


def test_no_heads_at_all_has_no_f1():
    assert summarise([ImageScore("a", "", 0, 0, {4: 0, 8: 0})])["f1_8"] is None
