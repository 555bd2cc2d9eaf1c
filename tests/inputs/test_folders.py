from pathlib import Path

import pytest
from clips import clip
from PIL import Image, PngImagePlugin

from crowdzoo import ImageError
from crowdzoo.inputs.picture import Picture
from crowdzoo.inputs.saved import MARK
from crowdzoo.inputs.sources import expand, is_stream


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(*names, format=None, **options):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16)).save(name, format, **options)


def found(source):
    return [item.reason if isinstance(item, ImageError) else item for item in expand(source)]


@pytest.mark.parametrize("source", ["top", "top/*", "top/**/*.jpg"])
def test_what_is_linked_is_found_once_and_by_its_own_name(source):
    put("top/m/1.jpg", "outside/2.jpg")
    links = {"a": "m", "z": "m", "m/0.jpg": "1.jpg", "x": "../outside", "y": "../outside"}
    for name, target in links.items():
        Path("top", name).symlink_to(target)
    assert found(source) == ["top/m/1.jpg", "top/x/2.jpg"]


def test_a_link_upwards_is_not_followed():
    put("top/1.jpg", "other/2.jpg")
    Path("top/up").symlink_to("..")
    assert found("top") == ["top/1.jpg"]


@pytest.mark.parametrize("source", ["top", "top/*", "top/**/*.jpg"])
def test_thumbnails_and_deleted_files_are_left_out(source):
    folders = [
        "@eaDir/a.jpg",
        "#recycle",
        "@Recycle",
        "$RECYCLE.BIN/S-1",
        "__MACOSX",
        ".Trash-1000",
        "#snapshot",
    ]
    put("top/a.jpg", "top/recycle/b.jpg", *(f"top/{folder}/c.jpg" for folder in folders))
    put("top/MVI_1.THM", format="JPEG")
    assert found(source) == ["top/a.jpg", "top/recycle/b.jpg"]


def test_a_recycle_bin_that_is_asked_for_is_searched():
    put("#recycle/a.jpg")
    assert found("#recycle") == found("#recycle/*.jpg") == ["#recycle/a.jpg"]


def test_saved_output_is_known_by_its_mark_and_not_by_its_name():
    (text := PngImagePlugin.PngInfo()).add_text("Comment", MARK)
    put("top/entry-points.jpg", "top/head-counts.png")
    put("top/out/a-points.jpg", "top/a-heatmap-2.jpg", comment=MARK)
    put("top/out/a-counts.png", pnginfo=text)
    Path("top/entry-points.mp4").write_bytes(clip("mp4", 1))
    marked = clip("mp4", 9, prepare=lambda stream: stream.container.metadata.update(comment=MARK))
    Path("top/out/a-points.mp4").write_bytes(marked)
    assert found("top") == ["top/entry-points.jpg", "top/entry-points.mp4", "top/head-counts.png"]
    assert found("top/out/a-points.jpg") == ["top/out/a-points.jpg"]


@pytest.mark.parametrize(("name", "tags"), [("a.NEF", {254: 1}), ("a.cr2", {}), ("a.unknown", {254: 1})])
def test_a_raw_file_is_left_out_of_a_folder_and_refused_by_name(name, tags):
    put("top/a.jpg")
    put(f"top/{name}", format="TIFF", tiffinfo=tags)
    assert found("top") == ["top/a.jpg"]
    with pytest.raises(ImageError, match="RAW"):
        Picture(f"top/{name}")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.m2t", "mpegts"), ("a.qt", "mov"), ("a.f4v", "f4v"), ("a.vob", "vob"), ("a", "matroska")],
)
def test_a_video_is_known_by_its_content(name, kind):
    Path(name).write_bytes(clip(kind, 2))
    Path("notes.txt").write_text("G" * 2000)
    assert found(".") == [f"./{name}"] and is_stream(name)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("[day 1]/*.jpg", ["[day 1]/a1.jpg", "[day 1]/b [2].jpg"]),
        ("./[day 1]/a[0-9].jpg", ["./[day 1]/a1.jpg"]),
        ("*/* [2].jpg", ["[day 1]/b [2].jpg"]),
        ("[cd]/*.jpg", ["d/a.jpg"]),
        ("[x]/*.jpg", ["no images match"]),
    ],
)
def test_brackets_in_a_pattern_are_a_name_or_else_a_set(pattern, expected):
    put("[day 1]/a1.jpg", "[day 1]/b [2].jpg", "d/a.jpg")
    assert found(pattern) == expected


def test_backups_and_unfinished_downloads_are_counted_only_by_name():
    leftovers = ["a.jpg~", "a.jpg.bak", "a.jpg_original", "b.jpg.part", "b.jpg.crdownload", "@sharebin/a.jpg"]
    put("top/a.jpg", "top/scan_original", *(f"top/{name}" for name in leftovers), format="JPEG")
    assert found("top") == found("top/*") == ["top/a.jpg", "top/scan_original"]
    assert found("top/a.jpg.bak") == ["top/a.jpg.bak"]
