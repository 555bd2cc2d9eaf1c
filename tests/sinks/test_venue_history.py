"""A night whose time the test sets, from the cameras' items to the report."""

import csv
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from venues import Stage, blurred, hall, site_of

from crowdzoo import CrowdzooError
from crowdzoo.predictor.venue import write_report
from crowdzoo.predictor.venue.state import VenueState
from crowdzoo.predictor.venue.status import status_of
from crowdzoo.results.venue.site import Key
from crowdzoo.serve.commands.site_report import site_report
from crowdzoo.sinks.venue.intervals import Intervals
from crowdzoo.sinks.venue.store import Store

SITE = """
[[cameras]]
name = "=hall"
address = 0
zones = [{ name = "pit", limit = 50, warning = 30 }]
[[cameras]]
name = "bar"
address = 1
[[totals]]
name = "all"
of = ["=hall/pit", "bar"]
limit = 70
warning = 69
"""
START = datetime(2025, 7, 1, 22, 55, tzinfo=UTC)  # five minutes before midnight in London


@pytest.fixture
def running(monkeypatch):
    @contextmanager
    def run(site, minute=0):
        """It is left as kill -9 would leave it: with no last flush."""
        clock = SimpleNamespace(time=lambda: stage.start.timestamp() + stage.time)
        stage = Stage(start=START + timedelta(minutes=minute))
        monkeypatch.setattr("crowdzoo.sinks.venue.store.time", clock)
        with closing(Store(site)) as store:
            state = VenueState(site, store, (told := []).append)
            raised = {key[:2] for key in state.standing if key[2] == "limit"}
            stage = Stage([zone for own in site.zones.values() for zone in own], raised, stage.start)

            def play(seconds, *people, pixels=None):
                told.clear()
                for _ in range(seconds):
                    for name, count in zip(site.zones, people, strict=True):
                        state.follow(stage.item(name, count, pixels))
                    stage.time += 1
                store.flush()
                return [(event.event, event.zone or event.source) for event in told]

            yield state, play

    return run


def test_levels_and_an_incomplete_total(running, tmp_path):
    with running(site_of(tmp_path, SITE)) as (state, play):
        assert play(5, 10, 10) == []
        assert play(8, 40, 10) == [("warning", "pit")]
        assert set(play(8, 60, 25)) == {("raised", "pit"), ("warning", "all"), ("raised", "all")}
        assert play(30, 10, None) == [("cleared", "pit"), ("eased", "pit"), ("offline", "bar")]
        status = status_of(state)
        (total,) = status["totals"]
        assert [total[key] for key in ("level", "count", "at_least", "missing")] == [
            "over",
            None,
            10,
            ["bar"],
        ]
        assert [(camera["name"], camera["count"]) for camera in status["cameras"]] == [
            ("bar", None),
            ("=hall", 10),
        ]
        assert play(9, 10, 10) == [("online", "bar"), ("cleared", "all"), ("eased", "all")]
        assert ("raised", "all") in play(9, 90, None) and "at least" in state.standing[
            "all", None, "limit"
        ].text


def test_a_moved_camera_raises_its_own_limit_and_its_totals(running, tmp_path):
    text = (
        '[[cameras]]\nname = "a"\naddress = 0\nlimit = 20\n[[totals]]\nname = "all"\nof = ["a"]\nlimit = 30'
    )
    with running(site := site_of(tmp_path, text)) as (_, play):
        play(4, 10, pixels=hall(10))
        assert play(9, 10, pixels=(moved := np.roll(hall(10), 50, axis=1))) == [("moved", "a")]
        assert {("raised", "a"), ("raised", "all")} <= set(play(60, 40, pixels=moved))
        assert play(47, 0, pixels=moved) == []
    figures = write_report(site, START, START + timedelta(minutes=2), tmp_path).figures
    assert figures.alert_minutes(Key("all")) == pytest.approx(1.75, abs=0.05)


def test_the_report_of_a_night_with_an_outage_a_kill_and_a_new_limit(running, tmp_path):
    with running(site_of(tmp_path, SITE)) as (state, play):
        play(120, 10, 5), play(120, 60, None), play(120, 60, 5)
        state.acknowledge(state.standing["=hall", "pit", "limit"].id, "Steward 1")
    site = site_of(tmp_path, SITE.replace("limit = 50", "limit = 55"))
    with running(site, minute=8) as (state, play):
        assert play(60, 60, 5) == [] and ("cleared", "pit") in play(61, 0, 5)
        report = write_report(site, "2025-07-01 23:55", "00:05", tmp_path)
    figures, places = report.figures, {one.key: one for one in report.figures.places}
    pit, bar, total = places["=hall", "pit"], places["bar", None], places["all", None]
    assert (pit.peak, bar.peak, total.peak) == (60, 5, 65) and bar.average == pytest.approx(5)
    assert pit.minutes_over == pytest.approx(5, abs=0.05) and bar.minutes_over is None
    assert list(map(figures.coverage, (pit, bar, total))) == pytest.approx([0.8, 0.6, 0.6], abs=0.005)
    assert [(since - figures.start, until - figures.start) for since, until in figures.downtime] == [
        (360, 480)
    ]
    (raised,) = [one for one in figures.incidents if one.event == "raised"]
    assert (raised.peak, raised.acknowledged_by, (raised.ended - raised.began).seconds // 60) == (
        60,
        "Steward 1",
        7,
    )
    rows = list(csv.DictReader(report.table.read_text().splitlines()))
    assert [row["mean"] for row in rows if row["source"] == "bar"] == ["5", "5", "", ""] * 2 + ["5", "5"]
    own = [row for row in rows if row["zone"] == "pit"]
    assert [row["limit"] for row in own] == ["50"] * 8 + ["55"] * 2 and own[6]["seconds_over"] == ""
    assert (own[5]["start"], own[0]["source"]) == ("2025-07-02T00:00:00+01:00", "./=hall")
    assert "<img" not in report.page.read_text()


def test_crossings_are_summed_over_restarts(running, tmp_path):
    site, door = site_of(tmp_path, SITE), Key("bar", "door")
    site.lines = lambda camera: ["door"] * (camera == "bar")
    for minute in (0, 1):
        with running(site, minute) as (state, play):
            state.store.add_crossings(door, START.timestamp() + 60 * minute, 12, 9)
            play(30, 1, 1)
            assert state.store.crossed(door, START.timestamp()) == [12 * (minute + 1), 9 * (minute + 1)]
    report = write_report(site, START, START + timedelta(minutes=3), tmp_path)
    assert [line.split(",")[-2:] for line in report.table.read_text().splitlines()[-3:]] == [
        ["12", "9"], ["12", "9"], ["", ""]
    ]  # fmt: skip
    assert "<th>bar, door</th>\n<td>24</td><td>18</td>" in report.page.read_text()


def test_a_camera_that_was_moved_while_nobody_watched_is_noticed_and_can_be_accepted(running, tmp_path):
    site = site_of(tmp_path, '[[cameras]]\nname = "bar"\naddress = 0')
    with running(site) as (state, play):
        play(1, 20, pixels=hall(20))
    with running(site, 2) as (state, play):
        turned = hall(20).take(range(50, 370), axis=1, mode="wrap")
        assert play(9, 20, pixels=turned) == [("moved", "bar")]
        state.monitor.cameras["bar"].lens.accept()
        assert play(9, 20, pixels=turned) == [("restored", "bar")]
    with running(site, 3) as (state, play):
        assert play(9, 20, pixels=turned) == []


def test_a_blurred_count_is_not_recorded_even_before_it_is_reported(running, tmp_path):
    site = site_of(tmp_path, '[[cameras]]\nname = "bar"\naddress = 0')
    with running(site) as (_, play):
        play(3, 20, pixels=hall(20))
        assert play(9, 3, pixels=blurred(hall(20))) == [("degraded", "bar")]
    bar = write_report(site, START, START + timedelta(minutes=1), tmp_path).figures.camera("bar")
    assert (bar.average, bar.seconds.sum()) == (20, 3)


def test_a_camera_that_is_no_longer_counted_is_offline(running, tmp_path):
    with running(site_of(tmp_path, SITE)) as (state, play):
        play(3, 60, 5)
        state.cameras["=hall"].heard -= 14
        state.tick()
        hall_row, bar_row = status_of(state)["cameras"]
    assert (hall_row["status"], hall_row["count"], hall_row["level"]) == ("stalled", None, "over")
    assert ("=hall", None, "offline") in state.standing and bar_row["count"] == 5


def test_a_line_raises_the_rate_and_its_totals_for_today_outlast_a_restart(tmp_path):
    site = site_of(
        tmp_path,
        '[[cameras]]\nname = "a"\naddress = 0\nlines = [{ name = "door", from = [0, 0.5], to = [1, 0.5] }]',
    )
    for runs in (1, 2):
        with closing(Store(site)) as store:
            state, stage = VenueState(site, store, [].append), Stage(site.zones["a"])
            for step in range(40):
                stage.time = step / 10
                state.follow(stage.item("a", 1, hall(0), head=(100, 60 + 4 * step)))
            store.flush()
            assert status_of(state)["cameras"][0]["lines"] == {"door": {"in": runs, "out": 0}}
    assert site.rate("a") == 10 and list(site.places) == [("a", None)]


@pytest.mark.parametrize("back", [100, 94])
def test_a_brief_blur_clears_no_limit_as_the_count_recovers(running, tmp_path, back):
    site = site_of(tmp_path, 'warning_share = 0\n[[cameras]]\nname = "bar"\naddress = 0\nlimit = 99')
    with running(site) as (_, play):
        assert play(3, 100, pixels=hall(20)) == [("raised", "bar")]
        assert play(5, 3, pixels=blurred(hall(20))) + play(9, back, pixels=hall(20)) == []


def test_pictures_are_kept_when_asked_and_nothing_past_the_retention(running, tmp_path):
    site = site_of(tmp_path, "history = { pictures = true, keep_days = 1 }" + SITE)
    with running(site) as (_, play):
        play(3, 60, 0, pixels=hall(20)), play(9, 0, 0)
    assert "<img" in write_report(site, START, None, tmp_path).page.read_text()
    with running(site, 25 * 60) as (state, _):
        state.store.flush()
    with closing(sqlite3.connect(site.history_file)) as database:
        for table in ("counts", "events", "incidents", "pictures"):
            assert not database.execute(f"SELECT * FROM {table}").fetchall()


def test_a_history_that_cannot_be_written_stops_no_alert_and_loses_nothing(running, tmp_path):
    site = site_of(tmp_path, SITE)
    with running(site) as (state, play):
        state.store._database.execute("PRAGMA query_only = 1")
        assert ("raised", "pit") in play(30, 60, 0) and status_of(state)["problems"]
        state.store._database.execute("PRAGMA query_only = 0")
        play(31, 60, 0)
        assert not status_of(state)["problems"]
    figures = write_report(site, START, START + timedelta(minutes=1), tmp_path).figures
    assert figures.coverage(figures.camera("bar")) == 1 and len(figures.incidents) == 2


def test_other_files_are_left_alone(running, tmp_path, capsys):
    site = site_of(tmp_path, SITE)
    with pytest.raises(CrowdzooError, match="There is no history"):
        write_report(site)
    with running(site), pytest.raises(CrowdzooError, match="Another crowdzoo"):
        Store(site)
    for _ in range(2):
        site_report(site.file, None, None, tmp_path / "night.html")
    assert "Nothing was counted" in capsys.readouterr().err
    (tmp_path / "night.csv").write_text("mine")
    with pytest.raises(CrowdzooError, match="not a site's report"):
        write_report(site, out=tmp_path / "night.html")
    for change, said in (("user_version = 2", "Upgrade crowdzoo"), ("application_id = 0", "not a crowdzoo")):
        with closing(sqlite3.connect(site.history_file)) as database:
            database.execute(f"PRAGMA {change}")
        before = site.history_file.read_bytes()
        with pytest.raises(CrowdzooError, match=said):
            Store(site)
        assert site.history_file.read_bytes() == before


@given(st.lists(st.tuples(st.floats(0.01, 40), st.none() | st.integers(0, 99)), max_size=30))
def test_intervals_hold_exactly_the_time_that_was_counted(steps):
    intervals, now, held, seconds, person_seconds = Intervals(10), 0, None, 0, 0
    for wait, count in steps:
        intervals.add(1, now := now + wait, count, False, longest=15.001)
        if held is not None and wait <= 15.001:
            seconds, person_seconds = seconds + wait, person_seconds + wait * held
        held = count
    gathered = intervals.gathered.values()
    assert sum(one.seconds for one in gathered) == pytest.approx(seconds)
    assert sum(one.person_seconds for one in gathered) == pytest.approx(person_seconds)
    assert all(0 < one.seconds <= 10.001 for one in gathered)
