import base64
import hashlib
import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import crowdzoo
from crowdzoo import CrowdzooError, Result, Zone
from crowdzoo.inputs.picture import Picture
from crowdzoo.models.calibration import Calibration
from crowdzoo.predictor.report import write_report
from crowdzoo.scenes import draw_scene
from crowdzoo.sinks.report.pictures import marked_jpeg, shown
from crowdzoo.sinks.report.wording import sentence

NANO = ("--model", "consistent-point-nano")
LEFT, RIGHT = ((0, 0), (0.5, 0), (0.5, 1), (0, 1)), ((0.5, 0), (1, 0), (1, 1), (0.5, 1))


@pytest.fixture(scope="module")
def nano():
    model = crowdzoo.load(NANO[1])
    model.config = replace(model.config, calibration=Calibration({"always": -0.2}, {"always": 0.3}))
    return model


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, people in (("north-1", 8), ("north-2", 35), ("south", 18)):
        draw_scene(people, 320, 240, seed=people)[0].save(f"photos/{name}.jpg", quality=95)
    return Path("photos")


def pictures_in(file):
    return [base64.b64decode(text) for text in re.findall(r'base64,([^"]+)"', file.read_text())]


@pytest.mark.parametrize(
    ("count", "likely", "expected"),
    [
        (1546, (1312, 1790), "About 1,500 people visible, 1,300 to 1,800"),
        (1020, (874, 1201), "About 1,000 people visible, 870 to 1,300"),
        (47, (41, 56), "About 45 people visible, 40 to 60"),
        (7, (5, 9), "About 7 people visible, 5 to 9"),
        (1, None, "About 1 person visible"),
        (0, (0, 2), "Nobody found, though up to 2 may be visible"),
    ],
)
def test_the_sentence(count, likely, expected):
    assert sentence(count, likely) == expected


@given(st.lists(st.integers(1, 300) | st.integers(1, 10**6), min_size=3, max_size=3).map(sorted))
def test_rounding_never_narrows_the_range_nor_moves_the_count_far(numbers):
    low, count, high = numbers
    about, least, most = map(int, re.findall(r"\d+", sentence(count, (low, high)).replace(",", "")))
    assert least <= low and high <= most and least <= about <= most and abs(about - count) <= 0.1 * count


def test_the_headline_is_the_largest_view_and_the_page_says_what_it_rests_on(nano, photos):
    report, largest = write_report(nano, photos), nano.predict(photos / "north-2.jpg")
    assert (report.figures.count, report.figures.range) == (largest.count, largest.range)
    page = report.file.read_text()
    assert "largest single view" in report.sentence and report.sentence in page and NANO[1] in page
    assert all(hashlib.sha256(file.read_bytes()).hexdigest() in page for file in photos.iterdir())
    assert len(pictures_in(report.file)) == 3 and not report.figures.duplicates


def test_only_separate_zones_are_added_each_from_its_fullest_photo(nano, photos):
    zones = [Zone("north", source="north-*"), Zone("south", source="south.jpg"), Zone("left", LEFT)]
    north, south = (nano.predict(photos / name) for name in ("north-2.jpg", "south.jpg"))
    assert write_report(nano, photos, zones=zones).figures.count == north.count
    figures = write_report(nano, photos, zones=zones, separate=["north", "south", "north"]).figures
    assert figures.count == north.count + south.count
    assert figures.range == (north.range[0] + south.range[0], north.range[1] + south.range[1])


def test_zones_that_touch_are_added_and_zones_that_overlap_are_refused(nano, photo):
    speck = ((0.2, 0.2), (0.202, 0.2), (0.2, 0.202))
    options = {
        "out": photo.with_suffix(".html"),
        "zones": [Zone("a", LEFT), Zone("b", RIGHT), Zone("c", speck)],
    }
    assert (
        write_report(nano, photo, separate=["a", "b"], **options).figures.count == nano.predict(photo).count
    )
    with pytest.raises(CrowdzooError, match="'a' and 'c' overlap in photo"):
        write_report(nano, photo, separate=["a", "c"], **options)


def test_a_mask_is_told_of_and_its_heads_are_still_blurred(nano, photo):
    out, zones = photo.with_suffix(".html"), [Zone("poster", LEFT, exclude=True)]
    sharp, blurred = (write_report(nano, photo, out, zones=zones, blur=blur) for blur in (False, True))
    assert sharp.figures.count < nano.predict(photo).count
    assert "Nobody is counted in: <bdi>poster" in sharp.file.read_text()
    before, after = (np.asarray(Image.open(io.BytesIO(pictures_in(r.file)[0]))) for r in (sharp, blurred))
    assert (before[:, :100] != after[:, :100]).any()


def test_copies_are_flagged_and_never_added(nano, photos):
    shutil.copy(photos / "south.jpg", photos / "twin.jpg")
    Image.open(photos / "north-2.jpg").reduce(2).save(photos / "chat.jpg", quality=60)
    report = write_report(nano, [photos, photos / "south.jpg"])
    duplicates = {copy.name: original.name for copy, original in report.figures.duplicates.items()}
    assert duplicates == {"twin.jpg": "south.jpg", "chat.jpg": "north-2.jpg"}
    assert "the same file as" in report.file.read_text() and "looks like a copy of" in report.file.read_text()
    zones = [Zone("a", source="chat.jpg"), Zone("b", source="north-2.jpg")]
    with pytest.raises(CrowdzooError, match="and its duplicate"):
        write_report(nano, photos, zones=zones, separate=["a", "b"])


def test_an_enlarged_copy_that_lost_heads_is_the_duplicate(nano, tmp_path):
    (original := draw_scene(500, 512, 384, seed=2)[0]).save(tmp_path / "original.png")
    original.resize((128, 96), Image.Resampling.LANCZOS).resize((640, 480)).save(tmp_path / "a-copy.png")
    figures = write_report(nano, tmp_path, tmp_path / "report.html").figures
    assert figures.largest.name == "original.png" and len(figures.duplicates) == 1


def test_a_model_without_a_range_says_so(nano, photos, monkeypatch):
    monkeypatch.setattr(nano, "config", replace(nano.config, calibration=None))
    report = write_report(
        nano, photos, zones=[Zone("a", LEFT, area=9), Zone("b", RIGHT)], separate=["a", "b"]
    )
    assert report.figures.range is None and " to " not in report.sentence
    assert "gives no range" in report.file.read_text()


def test_no_place_or_folder_reaches_the_page(nano, scene, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "my-street"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2026:05:01 14:30:00"
    for day in ("monday", "friday"):
        (tmp_path / "private" / day).mkdir(parents=True)
        scene[0].save(tmp_path / "private" / day / "a.jpg", exif=exif, comment="my-street")
    file = write_report(nano, [tmp_path / "private", tmp_path / "private/gone.jpg"], tmp_path / "a.html").file
    page = file.read_text()
    assert "2026-05-01 14:30:00" in page and "monday/a.jpg" in page and "gone.jpg" in page
    assert "private" not in page and "my-street" not in page
    for jpeg in pictures_in(file):
        assert b"my-street" not in jpeg and not Image.open(io.BytesIO(jpeg)).getexif()


@pytest.mark.parametrize("sizes", [None, np.float32([120])])
def test_blur_removes_the_detail_of_a_head_and_leaves_the_rest(sizes):
    noise = np.random.default_rng(0).integers(0, 255, (200, 1000), np.uint8).repeat(2, 0).repeat(2, 1)
    result = Result(Picture(noise), np.float32([[500, 200]]), np.ones(1, np.float32), 1, sizes=sizes)
    sharp, blurred = (
        np.asarray(Image.open(io.BytesIO(marked_jpeg(shown(result.picture), result, heads))).convert("L"))
        for heads in (None, result)
    )
    face, elsewhere = np.s_[135:185, 410:430], np.s_[:, 800:]
    assert blurred[face].std() < 0.1 * sharp[face].std() and (blurred[elsewhere] == sharp[elsewhere]).all()


def test_the_command_names_what_failed_and_replaces_nothing(cli, photos):
    Path("report.html").write_text("mine")
    (photos / "cut.jpg").write_bytes((photos / "south.jpg").read_bytes()[:3000])
    (photos / "clip.mp4").touch()
    outcome = cli("report", photos, *NANO)
    assert outcome.status == 1 and "cut.jpg" in outcome.err and "Saved report-2.html" in outcome.err
    page = Path("report-2.html").read_text()
    assert outcome.out.strip() in page and "cut.jpg" in page and "not videos" in page
    assert Path("report.html").read_text() == "mine"
    cli("report", photos, "--blur", "--out", "blurred.html", *NANO)
    assert not set(pictures_in(Path("blurred.html"))) & set(pictures_in(Path("report-2.html")))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bad.jpg"], "No photo could be counted"),
        (["photos", "bad.jpg", "--zones", "z.json", "--separate", "stage"], "no total\nbad.jpg: "),
        (["photos", "--zones", "z.json", "--separate", "stage"], "matches none of the sources"),
        (["bad.jpg", "--zones", "z.json", "--separate", "stag"], "Did you mean 'stage'"),
        (["photos", "--separate", "stage"], "Give a zone file"),
        (["photos", "--out", "report.pdf"], "must end in .html"),
        ([f"{number}.jpg" for number in range(201)], "1 to 200 photos"),
        (["photos", "--from", "2026-01-01"], "need --config"),
        (["--config", "site.toml"], "takes no --model"),
        ([], "Give the photos"),
    ],
)
def test_refusals_write_no_page(cli, photos, arguments, cause):
    Path("bad.jpg").write_text("no picture")
    Path("z.json").write_text(json.dumps({"zones": [{"name": "stage", "source": "bad.jpg"}]}))
    outcome = cli("report", *arguments, *NANO)
    assert (
        outcome.status == 1 and cause in outcome.err and not outcome.out and not list(Path().glob("report*"))
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_it_is_offline_fits_a_phone_and_shows_names_as_text(nano, photos):
    from playwright.sync_api import sync_playwright

    name, title = "<i onclick='x'>{{7}}&amp;" + "w" * 90, '</title><b id="mine">'
    (photos / "north-2.jpg").rename(photos / f"{name}.jpg")
    zones = [Zone(name, LEFT), Zone("b", RIGHT)]
    report = write_report(nano, photos, title=title, zones=zones, separate=[name, "b"])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, asked = browser.new_page(viewport={"width": 360, "height": 640}), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address := report.file.absolute().as_uri())
        assert [url for url in asked if not url.startswith("data:")] == [address]
        assert page.title() == title and not page.locator("i, b").count()
        assert page.inner_text("#zones").count(name) >= 2
        assert page.inner_text("#quote") == f"{report.sentence}."
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [320] * 3
        assert page.evaluate("document.documentElement.scrollWidth") == 360
