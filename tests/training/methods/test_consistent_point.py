"""Each equation on a case small enough to work out by hand."""

from math import log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from crowdzoo.nets import build_network
from crowdzoo.nets.p2pnet import Proposals
from crowdzoo.training.methods.base import MovingAverage
from crowdzoo.training.methods.consistent_point import losses
from crowdzoo.training.methods.consistent_point.compact import Targets, compact_losses, match_greedily
from crowdzoo.training.methods.consistent_point.matching import Matches, match
from crowdzoo.training.methods.consistent_point.pseudo_points import mirrored, pseudo_points
from crowdzoo.training.methods.count_loss import count_loss, crop_count_losses, heads_per_cell
from crowdzoo.training.sampling.crops import Heads


def anchors(rows, columns):
    cells = [(8 * column + 4, 8 * row + 4) for row in range(rows) for column in range(columns)]
    return torch.tensor([(x + dx, y + dy) for x, y in cells for dy in (-2, 2) for dx in (-2, 2)]).float()


def proposals(scores, points, cells):
    return Proposals(torch.tensor([scores]).logit(), torch.as_tensor(points).float()[None], None, cells)


def heads(*points):
    return unsized(torch.tensor(points).float().reshape(-1, 2), torch.zeros(len(points), dtype=torch.long))


def unsized(points, crop):
    return Heads(points, crop, torch.zeros(len(points)))


def everywhere(teacher):
    return torch.ones(1, *teacher.cells)


def taught(teacher, neighbours):
    return pseudo_points(teacher, neighbours, everywhere(teacher))


@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv4_conv_small", "efficientnet_b0"])
def test_any_backbone_gives_the_published_anchors_and_ignores_the_padding(backbone):
    network = build_network({"family": "p2pnet", "backbone": backbone, "width": 16}).eval()
    head = network(torch.zeros(1, 20, 40, 3))
    outputs = network.decode(torch.zeros_like(head), 20, 40)
    torch.testing.assert_close(outputs["points"][0], anchors(4, 6))
    torch.testing.assert_close(outputs["scores"][0], 0.5 * (anchors(4, 6) < torch.tensor([40, 20])).all(1))


def test_a_surer_proposal_beats_a_nearer_one():
    # Costs for a head at (2, 2): 0 - 0.1, 0.2 - 0.4, 0.2 - 0.2 and 0.28 - 0.45.
    found = match(proposals([0.1, 0.4, 0.2, 0.45], anchors(1, 1), (1, 1)), heads((2, 2)), 0.05, 12)
    assert found.proposal.tolist() == [1]


@given(st.integers(0, 10**6), st.lists(st.integers(0, 90), min_size=1, max_size=4), st.sampled_from([3, 32]))
def test_sparse_matching_reaches_the_dense_optimum(seed, counts, spread):
    """Heads in one clump run out of candidates, and a crop may have more heads than proposals."""
    torch.manual_seed(seed)
    batch = len(counts)
    given_ = Proposals(
        2 * torch.randn(batch, 64), anchors(4, 4) + 5 * torch.randn(batch, 64, 2), None, (4, 4)
    )
    targets = unsized(
        spread * torch.rand(sum(counts), 2), torch.arange(batch).repeat_interleave(torch.tensor(counts))
    )
    found = match(given_, targets, 0.05, 8)
    assert len(set(found.proposal.tolist())) == len(found.head) == sum(min(count, 64) for count in counts)
    assert (found.proposal // 64 == targets.crop[found.head]).all()
    for crop in range(batch):
        costs = 0.05 * cdist(targets.points, given_.points[crop]) - given_.logits[crop].sigmoid().numpy()
        ours = (targets.crop[found.head] == crop).numpy()
        own = costs[targets.crop.numpy() == crop]
        total = costs[found.head.numpy()[ours], found.proposal.numpy()[ours] % 64].sum()
        assert total == pytest.approx(own[linear_sum_assignment(own)].sum(), abs=2e-3)


def test_a_narrow_window_finds_the_dense_matches_when_offsets_are_short():
    torch.manual_seed(0)
    given_ = Proposals(torch.randn(2, 2304) - 2, anchors(24, 24) + torch.randn(2, 2304, 2), None, (24, 24))
    targets = unsized(192 * torch.rand(400, 2), torch.arange(400) // 200)
    assert (
        match(given_, targets, 0.05, 12).proposal.tolist()
        == match(given_, targets, 0.05, 0).proposal.tolist()
    )


def test_the_two_losses():
    given_ = proposals([0.8, 0.4, 0.1, 0.5], anchors(1, 1), (1, 1))
    targets, pairs = heads((9, 10), (2, 3)), Matches(torch.tensor([0, 1]), torch.tensor([3, 0]))
    background = 0.5 * (log(0.6) + log(0.9))
    assert losses.location_loss(given_, pairs, targets) == pytest.approx((25 + 1) / 2)
    assert losses.classification_loss(given_, pairs, 0.5) == pytest.approx(
        -(log(0.5) + log(0.8) + background) / 4
    )
    calibrated = losses.classification_loss(given_, pairs, 0.5, torch.tensor([0.2, 0.9]))
    assert calibrated == pytest.approx(-(0.2 * log(0.5) + 0.9 * log(0.8) + background) / 4)


def test_the_neighbour_loss_draws_the_unmatched_anchors_to_a_head():
    given_, pairs = proposals([0.5] * 4, anchors(1, 1), (1, 1)), Matches(torch.tensor([0]), torch.tensor([0]))
    assert losses.neighbour_loss(given_, pairs, heads((3, 2))) == pytest.approx((9 + 17 + 25) / 4)


def test_with_no_heads_every_proposal_is_background():
    given_ = proposals([0.2] * 4, anchors(1, 1), (1, 1))
    nobody = taught(given_, 4)[0]
    pairs = match(given_, nobody, 0.05, 12)
    assert losses.location_loss(given_, pairs, nobody) == 0
    assert losses.classification_loss(given_, pairs, 0.5) == pytest.approx(-0.5 * log(0.8))


@pytest.mark.parametrize(
    ("neighbours", "expected"),
    [
        (0, (7, 7)),
        (4, ((7 + 10 + 6 + 10) / 4, (7 + 6 + 10 + 14) / 4)),  # the nodes at 6 and 10, across four cells
        (16, ((16 * 8 + 1) / 16, (16 * 8 + 1 + 4) / 16)),
    ],
)
def test_position_aggregation_and_calibration(neighbours, expected):
    points, scores = anchors(2, 2), [0.1] * 16
    points[3], scores[3] = torch.tensor([7.0, 7.0]), 0.9  # the anchor at (6, 6)
    points[12] = torch.tensor([10.0, 14.0])  # the anchor at (10, 10), which is background
    found, weights = taught(proposals(scores, points, (2, 2)), neighbours)
    np.testing.assert_allclose(found.points, [expected])
    np.testing.assert_allclose(weights, [0.8], atol=1e-6)


def test_a_teacher_with_a_count_channel_labels_its_sure_heads_in_the_ignored_cells():
    scores = [0.01] * 64
    scores[0], scores[27], scores[40], scores[63] = 0.9, 0.4, 0.99, 0.6
    teacher = proposals(scores, anchors(4, 4), (4, 4))
    teacher = teacher._replace(density=torch.zeros(1, 4, 4), log_sizes=torch.full((1, 4, 4), log(12)))
    region = everywhere(teacher)
    region[0, 2, 2] = 0  # the cell of proposal 40 has labels
    found, weights = pseudo_points(teacher, 0, region)
    assert found.points[weights > 0].tolist() == [[2, 2], [30, 30]]
    np.testing.assert_allclose(weights[weights > 0], [0.8, 0.2], atol=1e-6)
    np.testing.assert_allclose(found.sizes, 12, rtol=1e-6)
    assert mirrored(found, 32).points[weights > 0].tolist() == [[30, 2], [2, 30]]


@given(st.integers(0, 10**6), st.integers(0, 300))
def test_greedy_matching_is_one_to_one_and_near_the_optimum(seed, count):
    torch.manual_seed(seed)
    given_ = Proposals(torch.randn(2, 1024) - 2, anchors(16, 16) + torch.randn(2, 1024, 2), None, (16, 16))
    targets = unsized(128 * torch.rand(count, 2), torch.arange(count) * 2 // max(count, 1))
    wanted = torch.rand(count) < 0.9
    chosen, matched = match_greedily(given_, targets, wanted)
    assert torch.equal(matched, wanted)
    assert len(set(chosen[matched].tolist())) == matched.sum()
    assert torch.equal(chosen[matched] // 1024, targets.crop[matched])
    for crop in range(2):
        own = (targets.crop == crop) & wanted
        costs = 0.06 * cdist(targets.points[own], given_.points[crop]) - given_.logits[crop].sigmoid().numpy()
        total = costs[np.arange(len(costs)), chosen[own].numpy() % 1024].sum()
        assert total <= costs[linear_sum_assignment(costs)].sum() + 0.05 * len(costs) + 1e-6


def compact_case(device="cpu"):
    """One head of 20 pixels, in a crop whose right half has no labels."""
    maps = [
        torch.zeros(shape, device=device, requires_grad=True) for shape in ((1, 64), (1, 4, 4), (1, 4, 4))
    ]
    given_ = Proposals(maps[0], anchors(4, 4)[None].to(device), maps[1] + 0.1, (4, 4), maps[2] + log(10))
    known = torch.tensor([1.0, 1, 0, 0], device=device).expand(1, 4, 4)
    head = Heads(*(torch.tensor(part, device=device) for part in ([[2.0, 2.0]], [0], [20.0])))
    return (
        maps,
        given_,
        Targets(head, torch.ones(1, device=device), heads_per_cell(head, known), known, known),
    )


def test_an_ignored_cell_teaches_nothing_and_a_box_teaches_its_size():
    (logits, density, sizes), given_, targets = compact_case()
    figures = compact_losses(given_, targets, 1)
    share = 1 / (8 * 3)
    assert figures["size"].item() == pytest.approx(share * log(2))
    assert figures["classification"].item() == pytest.approx(share * log(2) * (1 + 0.5 * 31))
    sum(figures.values()).backward()
    for gradient in (logits.grad.view(4, 4, 4).abs().sum(2), density.grad[0]):
        assert (gradient[:, :2] != 0).all() and (gradient[:, 2:] == 0).all()
    assert sizes.grad[0, 0, 0] < 0 == sizes.grad.flatten()[1:].abs().sum()


def test_the_compact_losses_never_read_a_value_on_the_host():
    """Tensors on the meta device have no values, so a step that waited for one would raise."""
    _, given_, targets = compact_case("meta")
    pseudo, weights = pseudo_points(given_, 4, targets.counted)
    figures = compact_losses(given_, targets._replace(heads=pseudo, weights=weights), 1)
    assert {name: value.device.type for name, value in figures.items()} == dict.fromkeys(
        ("classification", "offset", "count", "size"), "meta"
    )


def test_a_mosaic_gives_each_crop_its_own_answer():
    settings = {"family": "p2pnet", "backbone": "mobilenetv4_conv_small", "head": "compact", "width": 8}
    network = build_network(settings)
    network.backbone.forward = lambda pixels: [torch.nn.functional.avg_pool2d(pixels, 8)] * 2
    network.head.forward = lambda fine, coarse: fine[:, :1].expand(-1, 13, -1, -1)
    crops = 255 * torch.rand(8, 32, 32, 3)
    torch.testing.assert_close(network.propose(crops, mosaic=True)[:3], network.propose(crops)[:3])


def test_aggregation_slides_inwards_at_a_border():
    found, _ = taught(proposals([0.9] + [0.1] * 15, anchors(2, 2) - 1.5, (2, 2)), 4)
    np.testing.assert_allclose(found.points, [(2.5, 2.5)])


@given(st.lists(st.tuples(st.floats(0, 32), st.floats(0, 32)), max_size=20))
def test_count_targets_keep_every_head_and_are_the_losss_minimum(points):
    target = heads_per_cell(heads(*points), torch.zeros(1, 4, 4))
    assert target.sum() == pytest.approx(len(points), abs=1e-4)
    assert count_loss(target, target, 0.5, 2) == pytest.approx(0, abs=1e-4)
    assert crop_count_losses(target, target, 1).item() == pytest.approx(0, abs=1e-3)
    assert crop_count_losses(target + 0.1, target, 1).item() > 1.6
    assert count_loss(target + 0.1, target, 0.5, 2) > 1e-3


def test_the_teacher_averages_weights_and_statistics_and_copies_counters():
    teacher, student = torch.nn.BatchNorm1d(1), torch.nn.BatchNorm1d(1)
    for value in student.state_dict().values():
        value.fill_(5)
    MovingAverage(teacher, student).update(0.75)
    assert [value.item() for value in teacher.state_dict().values()] == [2, 1.25, 1.25, 2, 5]
