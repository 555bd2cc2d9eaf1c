import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from videos import crowd, write_video

import crowdzoo
from crowdzoo import Result, Zone
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.results.tracking import Tracker
from crowdzoo.results.zones import Line, read_zones, write_zones, zones_for

LEFT = ((0.0, 0.0), (0.5, 0.0), (0.5, 1.0), (0.0, 1.0))


def save(document, name="zones.json"):
    Path(name).write_text(json.dumps(document))
    return name


@given(st.integers(0, 10**6), st.integers(3, 12))
def test_containment_agrees_with_matplotlib(seed, corners):
    rng = np.random.default_rng(seed)
    polygon, points = rng.random((corners, 2)), rng.random((200, 2))
    assert (
        Zone("a", tuple(map(tuple, polygon))).contains(points) == Outline(polygon).contains_points(points)
    ).all()


@given(st.integers(1, 9), st.integers(1, 9))
def test_neighbouring_zones_share_out_every_point(top, bottom):
    edge = ((top / 10, 0), (bottom / 10, 1))
    left, right = Zone("l", ((0, 0), *edge, (0, 1))), Zone("r", ((1, 1), *edge[::-1], (1, 0)))
    grid = np.indices((20, 20)).reshape(2, -1).T / 20
    assert (left.contains(grid) ^ right.contains(grid)).all()


@pytest.mark.parametrize("name", ["consistent-point-nano", "tmtb-small"])
def test_a_photos_zones(cli, photo, name):
    zones = [{"name": "=left", "polygon": LEFT, "area": 4, "limit": 2}]
    outputs = ["--json", "--csv", "t.csv", "--save", "out"]
    done = cli("predict", photo, "--model", name, "--zones", save({"zones": zones}), *outputs)
    (line,) = done.lines
    count = sum(x < 240 for x, _ in line["points"])
    likely = line["zones"]["=left"]["range"]
    assert likely is None if line["range"] is None else likely[0] <= count <= likely[1]
    assert (
        line["zones"]
        == {"=left": {"count": count, "range": likely, "per_square_metre": count / 4, "alert": True}}
        and count > 5
    )
    assert line["alerts"] == [{"zone": "=left", "event": "raised", "count": count, "limit": 2}]
    (row,) = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert row["zone '=left count"] == str(count)
    assert crowdzoo.load(name).predict(photo, zones="zones.json").zones[0].count == count


def test_every_way_to_write_a_zone_gives_the_same_one(cli):
    wanted = [Zone("gate", LEFT, "cam*", 2.5, 40)]
    pixels, figures = [[0, 0], [320, 0], [320, 360], [0, 360]], {"area": 2.5, "limit": 40, "source": "cam*"}
    shape = {
        "label": " gate\u00a0",
        "shape_type": "rectangle",
        "points": pixels[::2],
        "description": "Area: 2.5\u00a0limit=40, source=cam*",
    }
    head = {"label": "head", "shape_type": "point", "points": [[3, 4]]}
    assert (
        read_zones(save({"size": [640, 360], "zones": [{"name": "gate", "polygon": pixels} | figures]}))
        == wanted
    )
    assert read_zones(save({"shapes": [head, shape], "imageWidth": 640, "imageHeight": 360})) == wanted
    for encoding in ("utf-8-sig", "utf-16"):
        Path("zones.json").write_text(write_zones(wanted), encoding)
        assert read_zones("zones.json") == wanted


@pytest.mark.parametrize(
    ("zones", "message"),
    [
        ([{"name": "a", "polygon": [[0, 0], [300, 0], [0, 200]]}], 'pixels within "size"'),
        ([{"name": "a", "polygon": LEFT, "size": [640, 360]}], "corners are in pixels"),
        ([{"name": "a", "polygon": [[0, 0], [0.5, 0.5], [1, 1]]}], "not on one line"),
        ([{"name": "a", "limt": 3}], "Did you mean 'limit'"),
        ([{"name": "a", "area": "2,5"}], "area is '2,5'"),
        ([{"name": "a", "area": 0}], "positive"),
        ([{"name": "a"}, {"name": "a"}], "Two zones"),
        (
            [{"name": "all"}, {"name": "a", "source": "rtsp://admin:secret@cam/1"}],
            "'a' is for rtsp://cam/1, which matches none of the sources",
        ),
        (
            [{"name": "a", "polygon": [[0, "9"], [9, 0], [9, 9]], "size": [9, 9]}],
            'two numbers without quotes, not [0, "9"]',
        ),
        ([], "at least one zone"),
        ("a", "is not a labelme file"),
    ],
)
def test_bad_zones_are_refused_by_cause(cli, photo, zones, message):
    done = cli("predict", photo, "--zones", save({"zones": zones}))
    assert (done.status, done.out) == (1, "") and message in done.err


@pytest.mark.parametrize("description", ["limit 200", "limt=200", "limit=1 200", "area=2,5", "area=8 limt=3"])
def test_a_mistyped_description_is_refused(cli, description):
    shape = {
        "label": "gate",
        "shape_type": "rectangle",
        "points": [[0, 0], [9, 9]],
        "description": description,
    }
    with pytest.raises(crowdzoo.CrowdzooError, match=r"description|must be"):
        read_zones(save({"shapes": [shape], "imageWidth": 640, "imageHeight": 360}))


@pytest.mark.parametrize("name", ["gone.json", "."])
def test_a_zone_file_that_cannot_be_read_is_a_plain_error(model, photo, name):
    with pytest.raises(crowdzoo.CrowdzooError, match=f"Cannot read the zone file .*{name.strip('.')}"):
        model.predict(photo, zones=photo.parent / name)


def test_every_way_to_write_masks_and_lines_gives_the_same_ones(cli):
    wanted = [
        Zone("hall", LEFT, area=20, density_limit=3.5),
        Zone("poster", LEFT, exclude=True),
        Line("gate", LEFT[::2], "0"),
    ]
    box = [[0, 0], [320, 360]]
    polygon = [[0, 0], [320, 0], [320, 360], [0, 360]]
    document = {
        "size": [640, 360],
        "zones": [
            {"name": "hall", "polygon": polygon, "area": 20, "density_limit": 3.5},
            {"name": "poster", "polygon": polygon, "exclude": True},
        ],
        "lines": [{"name": "gate", "from": box[0], "to": box[1], "source": 0}],
    }
    shapes = [
        {"label": label, "shape_type": kind, "points": box, "description": description}
        for label, kind, description in [
            ("hall", "rectangle", "area=20 density_limit=3.5"),
            ("poster", "rectangle", "exclude=True"),
            ("gate", "line", "gate=true source=0"),
            ("a ruler, as older files may have", "line", "length=2"),
        ]
    ]
    assert read_zones(save(document)) == wanted
    assert read_zones(save({"shapes": shapes, "imageWidth": 640, "imageHeight": 360})) == wanted
    assert read_zones(save(json.loads(write_zones(wanted)))) == wanted


def test_a_file_as_the_first_release_wrote_it_opens_and_is_written_alike(cli):
    zone = {
        "name": "a",
        "polygon": [[0.0, 0.0], [0.5, 0.0], [0.5, 1.0]],
        "source": "*",
        "area": 2.0,
        "limit": 0,
    }
    document = {"format_version": 1, "zones": [zone]}
    assert json.loads(write_zones(read_zones(save(document)))) == document


GATE = {"name": "g", "from": [0, 0], "to": [1, 1]}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"lines": [{"name": "g", "from": [0, 0]}]}, 'needs "from"'),
        ({"lines": [GATE | {"to": [0, 0]}]}, "two different ends"),
        ({"lines": [GATE | {"to": [300, 20]}]}, 'pixels within "size"'),
        ({"lines": [GATE | {"to": [1, "1"]}]}, "two numbers without quotes"),
        ({"lines": [GATE | {"sorce": "a"}]}, "Did you mean 'source'"),
        ({"lines": [GATE, GATE]}, "Two lines"),
        ({"lines": [GATE] * 501}, "500 lines"),
        ({"lines": []}, "at least one zone or line"),
        ({"lines": GATE}, "is not a labelme file"),
        ({"zones": [{"name": "a", "exclude": True}]}, "needs a polygon"),
        ({"zones": [{"name": "a", "exclude": "false"}]}, "must be true or false"),
        ({"zones": [{"name": "a", "polygon": LEFT, "exclude": True, "limit": 3}]}, "takes no area or limit"),
        ({"zones": [{"name": "a", "density_limit": 4}]}, "needs the zone's area"),
        ({"zones": [{"name": "a", "area": 9, "density_limit": 0}]}, "positive number of people"),
    ],
)
def test_bad_masks_lines_and_density_limits_are_refused_by_cause(cli, document, message):
    with pytest.raises(crowdzoo.CrowdzooError, match=message):
        zones_for(read_zones(save(document)), "a.jpg")


def alerts_for(counts, limit):
    tracker, feed, events = Tracker([Zone("all", limit=limit)]), Feed("camera"), []
    for number, count in enumerate(counts):
        picture = Picture(np.zeros((8, 8, 3), np.uint8))
        picture.feed, picture.time = feed, number / 10
        result = tracker.track(
            Result(picture, np.ones((count, 2), np.float32), np.ones(count, np.float32), 1)
        )
        events += [alert.event for alert in result.alerts]
    return events


@given(st.integers(0, 10**6))
def test_a_count_that_hovers_at_its_limit_raises_one_alert(seed):
    hovering = np.random.default_rng(seed).integers(36, 46, 300).tolist()
    assert alerts_for([10] * 20 + [50] * 60 + hovering + [10] * 60, 40) == ["raised", "cleared"]


def test_a_spike_raises_nothing_and_a_limit_of_zero_works():
    assert alerts_for([30] * 20 + [90] * 2 + [30] * 40, 40) == []
    assert alerts_for([0] * 10 + [1] * 30 + [0] * 60, 0) == ["raised", "cleared"]


def test_the_webhook_gets_each_alert_and_a_failure_shows(cli, camera):
    write_video(Path("a.mp4"), [crowd(20)] * 2 + [crowd(2)] * 3, [0, 1.5, 5, 7, 9])
    zones = save({"zones": [{"name": "all", "limit": 10}]})
    command = ["predict", "a.mp4", "--zones", zones, "--webhook", camera.url + "/T0KEN"]
    camera.refusals = 1
    assert cli(*command).status == 0
    assert [(post["event"], post["time"], post["source"]) for post in map(json.loads, camera.posts)] == [
        ("raised", 1.5, "a.mp4"),
        ("cleared", 9, "a.mp4"),
    ]
    camera.refusals = 99
    done = cli(*command)
    assert done.status == 1 and len(done.out.splitlines()) == 5 and "T0KEN" not in done.err
