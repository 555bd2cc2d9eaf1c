from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from venues import site_of

from crowdzoo import CrowdzooError
from crowdzoo.results.venue.site import Site
from crowdzoo.results.venue.turnstiles import Turnstiles
from crowdzoo.sinks.venue.period import read_period

GATE = '[[cameras]]\nname = "gate"\naddress = "rtsp://admin:${GATE_PASSWORD}@127.0.0.1/live"\n'


def test_zones_come_from_a_file_beside_it_and_inline_and_belong_to_their_camera(tmp_path, monkeypatch):
    (tmp_path / "z.json").write_text('{"zones": [{"name": "bar", "limit": 50}]}')
    text = GATE + 'rotation = 90\nrate = 5\nzone_file = "z.json"\n[[cameras]]\nname = "[g]*"\naddress = 0\n'
    text += '[[cameras.zones]]\nname = "pit"\nsize = [10, 10]\npolygon = [[0, 0], [5, 0], [5, 10]]\n'
    site = site_of(
        tmp_path, text + 'limit = 9\nwarning = 3\n[[totals]]\nname = "all"\nof = ["gate", "[g]*/pit"]'
    )
    assert site.history_file == tmp_path / "site.sqlite"
    assert (site.places["gate", "bar"].warning, site.places["[g]*", "pit"].warning) == (40, 3)
    (pit,) = site.zones["[g]*"]
    assert pit.polygon[2] == (0.5, 1) and pit.applies_to("[g]*") and not pit.applies_to("gate")
    with pytest.raises(CrowdzooError, match="GATE_PASSWORD, which is not set"):
        site.cameras()
    monkeypatch.setenv("GATE_PASSWORD", "hunter2")
    gate, other = site.cameras()
    assert (gate.rotation, gate.rate, other.rate) == (90, 5, 2) and ":hunter2@" in gate.address
    site.file.write_bytes(b"\xef\xbb\xbf" + site.file.read_bytes().replace(b"\n", b"\r\n"))
    assert Site(site.file).places == site.places


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "'cameras' is missing"),
        ("[[cameras]\n", "not valid TOML"),
        ('cameras = ["rtsp://admin:hunter2@127.0.0.1/"]', "cameras must be a table"),
        ('[cameras]\naddress = "rtsp://admin:hunter2@127.0.0.1/"', "double brackets"),
        (GATE + "limt = 5", "Did you mean 'limit'"),
        (GATE + "rotation = 45", "rotation is 45"),
        (GATE + 'limit = "5"', "'gate': limit is '5', but must be a whole number"),
        (GATE + 'zone_file = "~nobody-here/z.json"', "Cannot read the zone file"),
        (GATE + 'zones = [{ name = "a", source = "bar" }]', "another camera"),
        ('[[cameras]]\nname = "a"\naddress = "rtsp://a:${A-B}@127.0.0.1/"', "as ${NAME}"),
        (GATE + "rate = nan", "rate must be from"),
        (GATE + "limit = 5\nwarning = 5", "must be below the limit"),
        (GATE + GATE, "has that name"),
        (GATE + 'zone_file = "none.json"', "Cannot read the zone file"),
        (GATE + 'zones = [{ name = "a", limt = 5 }]', "camera 'gate': zone 'a': unknown setting 'limt'"),
        (GATE + 'zones = [{ name = "a", warning = "5" }]', "whole numbers"),
        (GATE + '[[totals]]\nname = "all"\nof = ["gat"]', "Did you mean 'gate'"),
        (GATE + 'zones = [{ name = "a" }]\n[[totals]]\nname = "all"\nof = ["gate", "gate/a"]', "twice"),
        (GATE + '[[webhooks]]\nurl = "x"\nevents = ["ofline"]', "Did you mean 'offline'"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(cli, tmp_path, text, said):
    (tmp_path / "site.toml").write_text(f'time_zone = "UTC"\n{text}')
    done = cli("serve", "--config", "site.toml", "--check")
    assert done.status == 1 and said in done.err and "hunter2" not in done.err


def test_a_wrong_time_zone_and_a_flag_that_the_file_replaces_are_refused(cli, tmp_path):
    with pytest.raises(CrowdzooError, match="Did you mean 'Europe/London'"):
        site_of(tmp_path, GATE, "Europe/Londn")
    assert "--camera-rate does not go" in cli("serve", "--config", "site.toml", "--camera-rate", 2).err


@pytest.mark.parametrize(
    ("start", "end", "begins", "hours"),
    [
        ("19:00", "2:00", "2026-10-24 18:00", 8),  # the clocks went back that night
        ("2026-10-24 19:00", "01:30", "2026-10-24 18:00", 7.5),
        ("2026-03-28 19:00", "01:00", "2026-03-28 19:00", 6),  # and forward that one
        ("2026-07-01", "2026-07-01", "2026-07-01 05:00", 24),
        ("22:00", "2026-07-02T01:00", "2026-07-01 21:00", 3),
        ("2026-10-25T07:00+02:00", "2027-01-01", "2026-10-25 05:00", 4),
        (None, None, "2026-10-24 09:00", 24),
    ],
)
def test_a_period_is_in_site_time(tmp_path, start, end, begins, hours):
    site = site_of(tmp_path, 'day_starts = "06:00"\n' + GATE)
    since, until = read_period(site, start, end, datetime(2026, 10, 25, 9, tzinfo=UTC))
    assert (f"{datetime.fromtimestamp(since, UTC):%F %R}", (until - since) / 3600) == (begins, hours)


def test_any_period_is_read_or_refused(tmp_path):
    site, now = site_of(tmp_path, GATE), datetime(2026, 10, 25, 9, tzinfo=UTC)
    moments = (
        st.none() | st.text("0123456789:-T +", max_size=17) | st.datetimes().map(str) | st.times().map(str)
    )

    @given(moments, moments)
    def check(start, end):
        try:
            since, until = read_period(site, start, end, now)
        except CrowdzooError:
            return
        assert since < until <= now.timestamp()

    check()


def test_a_lines_totals_outlast_a_stream_and_begin_anew_each_site_day(tmp_path):
    site = site_of(tmp_path, 'day_starts = "06:00"\n' + GATE)
    evening, night, morning = (
        site.day_start(datetime(2026, 7, day, hour, tzinfo=UTC)) for day, hour in ((1, 20), (2, 4), (2, 5))
    )
    lines = Turnstiles(evening, {"door": [100, 10]})

    def follow(stream, entered, day, is_trusted=True):
        return lines.follow(stream, {"door": {"in": entered, "out": 0}}, day, is_trusted=is_trusted)

    assert [follow("a", 5, evening), follow("a", 5, night)] == [{"door": (5, 0)}, {}]
    assert [follow("b", 7, night), follow("b", 90, night, False)] == [{"door": (7, 0)}, {}]
    assert lines.today(night) == {"door": [112, 10]}
    assert follow("b", 91, morning) == {"door": (1, 0)} and lines.today(morning) == {"door": [1, 0]}
