"""The CSV table and a camera's log."""

import csv
import errno
import io
import os
import sys
from pathlib import Path

import pytest
from disks import files_limited_to
from hypothesis import given
from hypothesis import strategies as st

from crowdzoo import CrowdzooError, Zone
from crowdzoo.results.zones import Line
from crowdzoo.sinks import CsvSink, PrintedSink, csv_line
from crowdzoo.training.evaluation import Evaluation
from crowdzoo.training.metrics import ImageScore

HEADER = "source,width,height,count,frame,time,smoothed_count,clock,status\r\n"
CLOCK = "2027-01-05T10:00:00.000+00:00"
OLD_ROW = f"gate,4,3,7,0,0.5,7,{CLOCK},\r\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "counts.csv"


def photo_row(count, source="a.jpg"):
    return {"source": source, "width": 4, "height": 3, "count": count}


def camera_row(count):
    return photo_row(count, "gate") | {"frame": 1, "time": 0.5, "smoothed_count": count, "clock": CLOCK}


def counts(file):
    header, *rows = cells(file.read_bytes())
    assert header[0] == "source" and all(len(row) == len(header) for row in rows)
    return [int(row[3]) for row in rows]


def cells(content, separator=","):
    return list(csv.reader(io.StringIO(content.decode(), newline=""), delimiter=separator))


def formulas(content):
    found = (cell for separator in ",;\t|" for row in cells(content, separator) for cell in row)
    return [cell for cell in found if cell.lstrip(" ").startswith(tuple("=+-@"))]


NAMES = st.text(';=+-@,"|\t\r\n a', min_size=1, max_size=8)


@given(NAMES, NAMES)
def test_no_text_is_a_formula_under_any_separator(source, zone):
    line = csv_line([source, 3, f"zone {zone} count", zone])
    assert formulas(line) == []
    assert cells(line)[0][:2] in ([source, "3"], [f"./{source}", "3"])


def test_both_tables_keep_a_name_with_a_formula_inside_as_text(file, tmp_path):
    name = "a;=1+1;.jpg"
    CsvSink(file, zones=[Zone("b;=2+2;")]).write(photo_row(1, name))
    scored, _ = Evaluation([ImageScore(name, "all", 1, 1, {4: 1, 8: 1})]).save(tmp_path)
    for content in (file.read_bytes(), scored.read_bytes()):
        assert formulas(content) == [] and cells(content)[1][0] == name


def test_an_address_that_turns_out_to_be_a_camera_gets_a_log(file):
    table = CsvSink(file, video=True, zones=[Zone("all")])
    table.write(photo_row(1) | {"zones": {"all": {"count": 9}}})
    table.write(camera_row(2))
    CsvSink(file, video=True, zones=[Zone("all")]).write(camera_row(3))
    assert counts(file) == [1, 2, 3]
    assert [row[7:10] for row in cells(file.read_bytes())[1:3]] == [["", "", "9"], [CLOCK, "", ""]]
    with pytest.raises(CrowdzooError, match="is a camera's log"):
        CsvSink(file, video=True, zones=[Zone("all")]).write(photo_row(4))
    assert counts(file) == [1, 2, 3]


@pytest.mark.parametrize(
    "earlier",
    [
        HEADER + OLD_ROW,
        "\ufeff" + HEADER + OLD_ROW.rstrip(),
        HEADER + OLD_ROW + "gate,4,3,29",
        HEADER + OLD_ROW + '"ga',
        HEADER + OLD_ROW + "\0" * 300,
        OLD_ROW,
        "source,width,height,count,frame,time,smoothed_count\r\ngate,4,3,7,0,0.5,7\r\n",
    ],
    ids=["whole", "edited", "cut", "cut in quotes", "power cut", "no header", "no clock"],
)
def test_a_restart_keeps_every_whole_row(file, earlier):
    file.write_bytes(earlier.encode())
    CsvSink(file, live=True).write(camera_row(8))
    file.write_bytes(file.read_bytes().removeprefix("\ufeff".encode()))
    assert counts(file) == [7, 8]


ZONES = [
    Zone("hall", area=9, limit=5, density_limit=2),
    Zone("poster", ((0, 0), (1, 0), (1, 1)), exclude=True),
    Line("gate", ((0, 0), (1, 1))),
]
ZONED_HEADER = HEADER.rstrip() + ",zone hall count,zone hall per_square_metre,zone hall alert"


def test_new_columns_come_after_those_of_the_first_release(file):
    hall = {"count": 9, "range": [7, 12], "per_square_metre": 1, "peak_per_square_metre": 1.5, "alert": True}
    more = {"model": "m", "range": [6, 11], "zones": {"hall": hall}, "lines": {"gate": {"in": 4, "out": 0}}}
    CsvSink(file, live=True, zones=ZONES).write(camera_row(9) | more)
    header, row = file.read_text().splitlines()
    assert header == ZONED_HEADER + (
        ",model,low,high,zone hall low,zone hall high,zone hall peak_per_square_metre"
        ",line gate in,line gate out"
    )
    assert row.endswith(",9,1,True,m,6,11,7,12,1.5,4,0")


@pytest.mark.parametrize("header", [ZONED_HEADER + "\r\n", ""])
def test_an_earlier_releases_log_gains_the_new_columns_and_loses_nothing(file, header):
    whole = OLD_ROW.replace("gate", '"a, ""b"""').rstrip().encode() + b",7,0.8,True"
    odd = b'"cut by a cra\xe9\r\n'
    file.write_bytes(header.encode() + whole + b"\r\n" + odd + whole + b"\n")
    file.chmod(0o640)
    mode = file.stat().st_mode
    for count in (8, 9):
        CsvSink(file, live=True, zones=ZONES).write(camera_row(count))
    first, *rows = file.read_bytes().splitlines(keepends=True)
    padded = whole + b"," * 8 + b"\r\n"
    assert first.endswith(b"line gate out\r\n") and rows[:3] == [padded, odd, padded]
    assert [row[3] for row in cells(b"".join(rows[3:]))] == ["8", "9"] and file.stat().st_mode == mode


def test_a_log_that_there_is_no_room_to_widen_waits_untouched(file):
    file.write_bytes(earlier := (HEADER + OLD_ROW * 20).encode())
    table = CsvSink(file, live=True)
    with files_limited_to(len(earlier)):
        table.write(camera_row(8))
    assert file.read_bytes() == earlier and list(file.parent.iterdir()) == [file]
    table.close()
    assert counts(file) == [7] * 20 + [8]


def test_a_table_of_any_release_is_replaced(file):
    file.write_text("source,width,height,count,zone left count\na.jpg,4,3,7,2\n")
    for count, zones in enumerate([ZONES, []]):
        CsvSink(file, zones=zones).write(photo_row(count))
        assert counts(file) == [count]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "earlier",
    [
        "source,width,height,count,time\na.jpg,4,3,7,noon\n",
        "source,width,height,count,status\na.jpg,4,3,7,checked\n",
        "source,width,height,count,zone notes\na.jpg,4,3,7,left\n",
        "source,width,height,count\na.jpg,4,3,7,checked\n",
        "source,width,height,count\na.jpg,4,3,7\ntotal,,,7\n",
        HEADER.replace("status", "status,zone all count"),
    ],
)
def test_a_table_that_holds_more_than_this_run_would_write_is_refused(file, earlier, live):
    file.write_text(earlier)
    with pytest.raises(CrowdzooError, match="Choose another name"):
        CsvSink(file, live=live)


@pytest.mark.parametrize("rotate", [lambda file: file.rename(f"{file}.1"), lambda file: os.truncate(file, 0)])
def test_a_rotated_log_begins_with_a_header(file, rotate):
    table = CsvSink(file, live=True)
    table.write(camera_row(1))
    rotate(file)
    table.write(camera_row(2))
    CsvSink(file, live=True).write(camera_row(3))
    assert counts(file) == [2, 3]


@pytest.mark.parametrize("room", [0, 10, 150])
def test_a_log_on_a_full_disk_stays_whole_and_catches_up(file, caplog, room):
    table = CsvSink(file, live=True)
    with files_limited_to(room):
        for count in range(250):
            table.write(camera_row(count))
    assert not file.read_bytes() or counts(file) == [0]
    table.write(camera_row(250))
    table.close()
    assert counts(file) == list(range(251))
    failed, mended = caplog.messages
    assert f"Could not write {file}: " in failed and mended == f"Writing {file} again."


def test_rows_that_were_lost_are_counted_in_an_error(file, monkeypatch):
    monkeypatch.setattr("crowdzoo.sinks.backlog._MOST_BYTES", 3 * len(OLD_ROW + ",,,"))
    table = CsvSink(file, live=True)
    with files_limited_to(0):
        for count in range(5):
            table.write(camera_row(count))
    with pytest.raises(CrowdzooError, match="2 lines could not be written"):
        table.close()
    assert counts(file) == [2, 3, 4]


def test_rows_for_a_log_that_a_spreadsheet_holds_to_the_end_are_saved_beside_it(file, monkeypatch):
    def open_unless_held(path, *arguments, opened=Path.open, **options):
        if path == file:
            raise PermissionError(errno.EACCES, "Permission denied")
        return opened(path, *arguments, **options)

    table = CsvSink(file, live=True)
    table.write(camera_row(1))
    with monkeypatch.context() as held:
        held.setattr(Path, "open", open_unless_held)
        table.write(camera_row(2))
        table.close()
    assert (counts(file), counts(file.with_stem("counts-2"))) == ([1], [2])


def test_a_table_of_photos_on_a_full_disk_is_an_error_that_names_it(file):
    table = CsvSink(file)
    table.write(photo_row(1))
    with files_limited_to(file.stat().st_size + 11), pytest.raises(CrowdzooError, match=r"counts\.csv: "):
        table.write(photo_row(293))
    table.close()
    assert counts(file) == [1]


@pytest.mark.skipif(sys.platform != "linux", reason="it names a pipe by its descriptor")
def test_a_pipe_gets_one_header():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as received:
        with os.fdopen(writing, "wb"):
            table = CsvSink(Path(f"/dev/fd/{writing}"))
            for count in (1, 2):
                table.write(photo_row(count))
        assert [row[3] for row in cells(received.read())] == ["count", "1", "2"]


def test_standard_output_in_a_file_has_whole_lines_after_a_full_disk(file, monkeypatch):
    with file.open("w") as stream, monkeypatch.context() as redirected:
        redirected.setattr(sys, "stdout", stream)
        printed = PrintedSink(print)
        with files_limited_to(6):
            for line in ("one", "two", "three"):
                printed.write(line, watching=True)
        assert file.read_text() == "one\n"
        printed.close()
    assert file.read_text() == "one\ntwo\nthree\n"
