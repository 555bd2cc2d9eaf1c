"""Pre-annotations on their way through each tool, and back into a dataset."""

import base64
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_files import folder_with, heads_in, labelme
from PIL import Image

from crowdzoo import CrowdzooError, Result
from crowdzoo.inputs.picture import Picture
from crowdzoo.predictor.prelabel import FORMATS
from crowdzoo.training.labels.dataset import find_dataset

POINTS = [[10.5, 20.0], [150.2, 40.3], [77.7, 99.9]]


def prelabelled(folder, format, points=POINTS):
    picture = Picture(folder_with(folder, {}, size=(203, 101)) / "a.jpg")
    sink = FORMATS[format](folder, 10)
    sink.write(Result(picture, np.float32(points).reshape(-1, 2), np.ones(len(points), np.float32), 1))
    sink.close()
    return folder


def through_labelme(folder, edit, confirm):
    document = json.loads((folder / "a.json").read_text())
    points = edit([shape["points"][0] for shape in document["shapes"]])
    document["shapes"] = labelme(*(("head", "point", [point]) for point in points))["shapes"]
    document["flags"]["model-labelled"] = not confirm
    (folder / "a.json").write_text(json.dumps(document))


def through_cvat(folder, edit, confirm):
    tree = ElementTree.parse(folder / "cvat-predictions.xml")
    known = {label["name"]: label for label in json.loads((folder / "cvat-labels.json").read_text())}
    image = tree.find("image")
    for shape in image:  # CVAT refuses an unknown label, and drops an unknown attribute
        label = known[shape.get("label")]
        assert label["type"] == shape.tag
        assert [a.get("name") for a in shape] == [a["name"] for a in label["attributes"]]
    points = edit([list(map(float, shape.get("points").split(","))) for shape in image.findall("points")])
    image[:] = [] if confirm else image.findall("tag")
    for x, y in points:
        ElementTree.SubElement(image, "points", label="head", source="file", points=f"{x:.2f},{y:.2f}")
    tree.write(folder / "annotations.xml")


def submitted(folder, edit):
    (task,) = json.loads((folder / "label-studio-tasks.json").read_text())
    *heads, mark = task["predictions"][0]["result"]
    points = edit([[head["value"]["x"] * 2.03, head["value"]["y"] * 1.01] for head in heads])
    values = [{"x": x / 2.03, "y": y / 1.01, "keypointlabels": ["head"]} for x, y in points]
    return task["data"], values, mark, {"original_width": 203, "original_height": 101}


def through_studio(folder, edit, confirm):
    data, values, mark, size = submitted(folder, edit)
    result = [size | {"value": value} for value in values] + ([] if confirm else [mark])
    (folder / "export.json").write_text(json.dumps([{"data": data, "annotations": [{"result": result}]}]))


def through_studio_min(folder, edit, confirm):
    data, values, _, size = submitted(folder, edit)
    row = data | {"annotation_id": 1, "heads": [value | size for value in values]}
    (folder / "export.json").write_text(json.dumps([row | ({} if confirm else {"review": "model-labelled"})]))


TOOLS = pytest.mark.parametrize(
    ("format", "through"),
    [
        ("labelme", through_labelme),
        ("cvat", through_cvat),
        ("label-studio", through_studio),
        ("label-studio", through_studio_min),
    ],
)


def is_skipped(folder):
    dataset = find_dataset(folder)
    said = any("skipped the labels of 1" in note and "model-labelled" in note for note in dataset.notes)
    assert said == (dataset.samples[0].points is None)
    return said


@TOOLS
@given(points=st.lists(st.tuples(st.floats(2, 202, width=32), st.floats(2, 100, width=32)), max_size=6))
def test_labels_that_were_only_saved_again_are_skipped(tmp_path_factory, format, through, points):
    folder = prelabelled(tmp_path_factory.mktemp("set"), format, points)
    assert is_skipped(folder)
    through(folder, lambda points: points[::-1], confirm=False)
    assert is_skipped(folder)


@TOOLS
@pytest.mark.parametrize("corrected", [POINTS[1:], [*POINTS, [5, 6]], [[11, 20], *POINTS[1:]], []])
def test_any_change_counts_though_the_mark_stays(tmp_path, format, through, corrected):
    through(prelabelled(tmp_path, format), lambda points: corrected, confirm=False)
    assert heads_in(tmp_path) == {"a.jpg": corrected} and not is_skipped(tmp_path)


@TOOLS
@pytest.mark.parametrize("points", [POINTS, []])
def test_removing_the_mark_confirms_a_frame(tmp_path, format, through, points):
    through(prelabelled(tmp_path, format, points), list, confirm=True)
    assert heads_in(tmp_path) == {"a.jpg": points}


@pytest.mark.parametrize(("name", "heads"), [("statue", POINTS[1:]), ("Head ", None)])
def test_renaming_a_point_is_a_correction_if_it_is_no_head_then(tmp_path, name, heads):
    file = prelabelled(tmp_path, "labelme") / "a.json"
    file.write_text(file.read_text().replace('"head"', f'"{name}"', 1))
    assert heads_in(tmp_path) == {"a.jpg": heads}


@pytest.mark.parametrize("value", ["NaN", "null", '"10.5"'])
def test_a_damaged_coordinate_is_named(tmp_path, value):
    file = prelabelled(tmp_path, "labelme") / "a.json"
    file.write_text(file.read_text().replace("10.5", value, 1))
    with pytest.raises(CrowdzooError, match="a coordinate is not a number"):
        find_dataset(tmp_path)


@pytest.mark.parametrize(("flag", "heads"), [(True, None), (False, [[3, 4]])])
def test_without_a_fingerprint_the_flag_decides(tmp_path, flag, heads):
    document = labelme(("head", "point", [[3, 4]])) | {"flags": {"model-labelled": flag}}
    assert heads_in(folder_with(tmp_path, {"a.json": document})) == {"a.jpg": heads}


def test_untouched_predictions_do_not_hide_real_labels_further_away(tmp_path):
    prelabelled(tmp_path / "images", "labelme")
    assert heads_in(folder_with(tmp_path, {"labels/a.txt": "3 4"}, [])) == {"images/a.jpg": [[3, 4]]}


def test_a_label_studio_task_holds_its_picture_and_fits_the_interface(tmp_path):
    (task,) = json.loads((prelabelled(tmp_path, "label-studio") / "label-studio-tasks.json").read_text())
    assert Image.open(io.BytesIO(base64.b64decode(task["data"]["image"].split(",")[1]))).size == (203, 101)
    interface = ElementTree.parse(tmp_path / "label-studio-interface.xml")
    for result in task["predictions"][0]["result"]:
        control = interface.find(f"*[@name='{result['from_name']}']")
        assert (control.tag.lower(), control.get("toName")) == (result["type"], result["to_name"])
        assert result["value"][result["type"]] == [option.get("value") for option in control]


def test_eval_and_train_refuse_untouched_predictions_and_say_why(cli, photo):
    nano = ("--model", "consistent-point-nano")
    assert cli("label", photo, "--out", "set", *nano).status == 0
    for command in (("eval", *nano), ("train", "consistent-point-nano")):
        outcome = cli(*command, "--data", "set")
        assert outcome.status == 1 and "model-labelled and untouched" in outcome.err
    file = Path("set/photo.json")
    file.write_text(file.read_text().replace('"model-labelled": true', '"model-labelled": false'))
    assert cli("eval", "--data", "set", "--json", *nano).lines[0]["images"] == 1
