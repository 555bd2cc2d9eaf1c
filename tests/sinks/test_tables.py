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
    assert [row[-3:] for row in cells(file.read_bytes())[1:3]] == [["", "", "9"], [CLOCK, "", ""]]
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
    monkeypatch.setattr("crowdzoo.sinks.backlog._MOST_BYTES", 3 * len(OLD_ROW))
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
