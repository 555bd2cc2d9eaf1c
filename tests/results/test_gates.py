import csv
import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, shift
from scipy.optimize import linear_sum_assignment
from videos import until, write_video
from walks import HEIGHT, WIDTH, crossings, result_of, seen, walk

import crowdzoo
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.inputs.video.gaps import Gap
from crowdzoo.results.matching import assign
from crowdzoo.results.tracking import Tracker
from crowdzoo.results.zones import Line
from crowdzoo.scenes import draw_scene

UPWARDS = Line("gate", ((0.5, 1), (0.5, 0)))  # so `in` is to the right
MIDDLE = WIDTH / 2


def totals(results, lines=(UPWARDS,)):
    *_, last = map(Tracker(lines).track, results)
    return [(gate.entered, gate.exited) for gate in last.lines]


def one_head(xs, y=200, rate=10):
    feed = Feed("camera")
    return [result_of([] if x is None else [x, y], feed, n / rate, 12) for n, x in enumerate(xs)]


def stroll(start, end):
    return (MIDDLE + np.arange(start, end, 5 * np.sign(end - start))).tolist()


@given(st.floats(0, 2 * np.pi))
def test_in_is_from_the_left_to_the_right_of_someone_who_looks_along_the_line(angle):
    ahead = np.array([np.sin(angle), -np.cos(angle)])  # clockwise from up the picture
    right, centre, feed = np.array([np.cos(angle), np.sin(angle)]), np.array([MIDDLE, 270]), Feed("camera")
    ends = tuple(tuple((centre + way * 100 * ahead) / (WIDTH, HEIGHT)) for way in (-1, 1))
    steps = [result_of(centre + 5 * (n - 10) * right, feed, n / 10) for n in range(20)]
    assert totals(steps, [Line("a", ends), Line("b", ends[::-1])]) == [(1, 0), (0, 1)]


def test_a_return_counts_both_ways_and_dithering_on_the_line_counts_nothing():
    assert totals(one_head(stroll(-50, 50) + [MIDDLE + 50] * 5 + stroll(50, -50))) == [(1, 1)]
    dither = (MIDDLE + 4 * np.sin(np.arange(100))).tolist()
    assert totals(one_head(stroll(-50, 0) + dither + stroll(0, -50))) == [(0, 0)]
    assert totals(one_head(stroll(-50, 0) + dither + stroll(0, 50))) == [(1, 0)]


def test_walking_past_a_lines_end_is_no_crossing():
    short = [Line("door", ((0.5, 0.5), (0.5, 0.25)))]
    assert [totals(one_head(stroll(-50, 50), y), short) for y in (120, 200, 290)] == [
        [(0, 0)],
        [(1, 0)],
        [(0, 0)],
    ]


def test_someone_hidden_at_the_line_is_counted_only_on_coming_out():
    hidden = stroll(-100, -25) + [None] * 10
    assert totals(one_head(hidden + stroll(25, 60))) == [(1, 0)]
    assert totals(one_head(hidden + [None] * 30)) == [(0, 0)]


def test_an_outage_keeps_the_totals_and_drops_the_tracks():
    steps = one_head(stroll(-50, 30) + [MIDDLE + 30] * 5 + stroll(30, -50))
    tracker, cut = Tracker([UPWARDS]), 26
    list(map(tracker.track, steps[:cut]))
    outage = tracker.follow(Gap(steps[0].feed, "disconnected", "gone", steps[cut].time, None))
    *_, last = map(tracker.track, steps[cut + 3 :])
    assert outage.to_dict()["lines"] == last.to_dict()["lines"] == {"gate": {"in": 1, "out": 0}}


def test_each_source_has_its_own_totals_and_a_photo_has_none():
    tracker = Tracker([UPWARDS])
    for pair in zip(one_head(stroll(-50, 50)), one_head(stroll(50, -50)), strict=True):
        rows = [tracker.track(result).to_dict()["lines"]["gate"] for result in pair]
    assert rows == [{"in": 1, "out": 0}, {"in": 0, "out": 1}]
    photo = tracker.track(result_of([3, 4]))
    assert photo.to_dict()["lines"] == {"gate": {"in": None, "out": None}} and photo.draw().size == (
        WIDTH,
        HEIGHT,
    )


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize(("rate", "error"), [(25, 0.1), (10, 0.1), (5, 0.15), (2, 0.35)])
def test_crowds_that_walk_both_ways(rate, error, sized):
    paths, shares = walk(7, 80, 12, seconds=10), (0.3, 0.5, 0.7)
    true = np.array([crossings(paths, share) for share in shares])
    found = totals(seen(paths, 12, rate, sized=sized), [Line(str(x), ((x, 1), (x, 0))) for x in shares])
    assert np.abs(found - true).sum() <= error * true.sum()


def test_a_crowd_that_moves_further_in_a_frame_than_its_heads_are_apart():
    heads, feed = np.random.default_rng(0).random((600, 2)) * (400, HEIGHT), Feed("camera")
    ((entered, exited),) = totals(result_of(heads + np.array([20 * n, 0]), feed, n / 5, 8) for n in range(28))
    assert entered == pytest.approx(600, rel=0.03) and exited <= 6


def packed(offsets, rate):
    """One head to 32 square pixels, on a grid that stays still while the picture moves."""
    rng, feed = np.random.default_rng(0), Feed("camera")
    texture = gaussian_filter(rng.uniform(0, 255, (96, 192)), 1, mode="wrap")
    grid = (np.indices((24, 24)).reshape(2, -1).T + 0.5) * (8, 4)
    for number, offset in enumerate(offsets):
        grey = shift(texture, (0, offset), order=1, mode="grid-wrap") + rng.normal(0, 2, texture.shape)
        picture = Picture(np.dstack([grey.astype(np.uint8)] * 3))
        picture.feed, picture.time = feed, number / rate
        yield replace(result_of(grid + rng.normal(0, 0.5, grid.shape)), picture=picture)


@pytest.mark.parametrize(("step", "rate"), [(0.7, 25), (4, 10), (-11, 4)])
def test_a_packed_crowd_is_counted_by_how_the_picture_moves(step, rate):
    offsets = step * np.arange(round(90 / abs(step)) + 1)
    ((entered, exited),) = totals(packed(offsets, rate))
    assert entered - exited == pytest.approx(offsets[-1] * 96 / 32, rel=0.08) and min(entered, exited) == 0


def test_a_packed_crowd_that_sways_goes_nowhere():
    assert totals(packed(2 * np.sin(np.arange(60) / 3), 10)) == [(0, 0)]


@pytest.mark.parametrize(("rate", "warnings"), [(2, 1), (0.2, 1), (4, 0), (25, 0)])
def test_a_low_rate_is_warned_of_once(caplog, rate, warnings):
    totals(one_head([9] * 30, rate=rate))
    assert [f"camera is counted {rate} times a second" in line for line in caplog.messages] == [
        True
    ] * warnings


@pytest.mark.parametrize("tracks", [1, 2, 12, 300, 1500])
@pytest.mark.parametrize("mean", [-30, -2, 2])
def test_matching_gains_as_much_as_the_dense_solver(tracks, mean):
    rng, gains = np.random.default_rng(tracks), np.zeros((tracks, tracks + 3))
    candidates = rng.permutation(tracks)[:, None] + np.arange(4)
    np.put_along_axis(gains, candidates, own := rng.normal(mean, 3, candidates.shape), axis=1)
    rows, taken = assign(candidates, own)
    best = gains.clip(0)[linear_sum_assignment(gains.clip(0), maximize=True)].sum()
    assert len(set(taken)) == len(set(rows)) == len(rows)
    assert gains[rows, taken].sum() == pytest.approx(best, abs=0.02)


def test_a_camera_reports_its_lines_through_an_outage(camera):
    zones = [UPWARDS, crowdzoo.Zone("poster", ((0, 0), (0.5, 0), (0.5, 1), (0, 1)), exclude=True)]
    model = crowdzoo.load("consistent-point-nano")
    with closing(model.stream([crowdzoo.Camera(camera.url + "/live")], zones=zones)) as items:
        counted = until(items, lambda item: item.count)[-1]
        camera.picture = lambda: None
        outage = until(items, lambda item: item.count is None)[-1]
    assert (counted.shares[:, 0] >= 0.5).all()
    assert counted.to_dict()["lines"] == outage.to_dict()["lines"] == {"gate": {"in": 0, "out": 0}}


def test_a_drawn_crowd_slid_across_a_line_in_a_file_and_a_session(cli):
    strip = np.pad(np.asarray(draw_scene(20, 256, 192, seed=3)[0]), ((0, 0), (128, 128), (0, 0)), "edge")
    frames = [strip[:, left : left + 128] for left in range(384, 0, -6)]
    Path("z.json").write_text(json.dumps({"lines": [{"name": "gate", "from": [0.5, 1], "to": [0.5, 0]}]}))
    options = ["--model", "consistent-point-nano", "--scale", 1, "--zones", "z.json", "--json"]
    done = cli("predict", write_video(Path("a.mp4"), frames), *options, "--csv", "t.csv", "--save", "out")
    session = crowdzoo.load("consistent-point-nano").session(zones="z.json", scale=1)
    *_, last = (session.predict(frame, number / 10) for number, frame in enumerate(frames))
    for row in (done.lines[-1], last.to_dict()):
        assert row["lines"]["gate"] == {"in": pytest.approx(20, abs=4), "out": 0}
    table = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert [int(row["line gate in"]) for row in table] == [row["lines"]["gate"]["in"] for row in done.lines]
