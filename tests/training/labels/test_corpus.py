import io
import json
import zipfile

import pytest
from label_files import folder_with, heads_in
from PIL import Image

from crowdzoo import CrowdzooError
from crowdzoo.training.evaluation import evaluation_split
from crowdzoo.training.labels.dataset import find_dataset

ROW = {"file": "a.jpg", "split": "val", "heads": [[10, 20, 8], [30, 5, 0]]}


def write_set(file, index):
    photo, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (64, 48)).save(photo, "JPEG", exif=exif)
    with zipfile.ZipFile(file, "w") as archive:
        for name in ("a.jpg", "b.jpg", "c.jpg", "sub/d.jpg"):
            archive.writestr(name, photo.getvalue())
        archive.writestr("index.json", index if isinstance(index, str) else json.dumps(index))
    return file


def test_a_set_gives_its_photos_and_labels(tmp_path):
    rows = [
        ROW | {"licence": "CC0"},
        ROW | {"file": "b.jpg", "ignore": [[1, 2, 3, 4]]},
        ROW | {"file": "c.jpg", "partial": True, "people": 75, "least_scale": 0.5},
    ]
    dataset = find_dataset(write_set(tmp_path / "street.zip", rows))
    whole, holed, partial = dataset.samples
    assert (whole.points.tolist(), whole.sizes.tolist()) == ([[10, 20], [30, 5]], [8, 0])
    assert (whole.group, whole.open().pixels().shape) == ("street", (48, 64, 3))
    assert holed.ignored.tolist() == [[1, 2, 3, 4]]
    assert (partial.ignored[0, :2] < 0).all() and (partial.ignored[0, 2:] > 64).all()
    assert (partial.people, partial.least_scale) == (75, 0.5)
    assert evaluation_split(dataset) == ("val", [whole])


def test_a_folder_of_sets(tmp_path):
    write_set(tmp_path / "one.zip", [ROW])
    write_set(tmp_path / "two.zip", [ROW | {"split": "train", "heads": []}])
    found = [(sample.group, sample.split, len(sample.points)) for sample in find_dataset(tmp_path).samples]
    assert found == [("one", "val", 2), ("two", "train", 0)]


def test_a_zip_beside_images_is_left_alone(tmp_path):
    write_set(tmp_path / "download.zip", [ROW])
    assert heads_in(folder_with(tmp_path, {"a.txt": "3 4"})) == {"a.jpg": [[3, 4]]}


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ([{"file": "a.jpg", "split": "val"}], "has no 'heads'"),
        ([ROW | {"file": "missing.jpg"}], "missing.jpg is not at the top"),
        ([ROW | {"file": "sub/d.jpg"}], "not at the top"),
        ([ROW | {"split": "dev"}], "the split 'dev'"),
        ([ROW, ROW], "a.jpg is listed twice"),
        ([ROW | {"heads": None}], "heads must have 3 numbers"),
        ([ROW | {"heads": [[1, 2, 3], [1, 2]]}], "heads must have 3 numbers"),
        ([ROW | {"heads": [[1, 2, float("nan")]]}], "heads must have 3 numbers"),
        ([ROW | {"heads": [[1, 2, 10**400]]}], "heads must have 3 numbers"),
        ([ROW | {"heads": [[1, 2, -3]]}], "negative size"),
        ([ROW | {"ignore": [1, 2, 3, 4]}], "boxes must have 4 numbers"),
        ([ROW | {"ignore": [[30, 30, 5, 5]]}], "negative size"),
        ([ROW | {"partial": "false"}], "true or false"),
        ([ROW | {"people": float("inf")}], "numbers of 0 or more"),
        ([ROW | {"least_scale": -1}], "numbers of 0 or more"),
        (ROW, "must be a list"),
        ("[{", "not a set of a corpus"),
        pytest.param("[" * 300_000, "not a set of a corpus", id="deep"),
    ],
)
def test_a_bad_index_is_refused(tmp_path, index, cause):
    with pytest.raises(CrowdzooError, match=rf"bad\.zip.*{cause}"):
        find_dataset(write_set(tmp_path / "bad.zip", index))


def test_a_cut_zip_is_refused(tmp_path):
    file = write_set(tmp_path / "cut.zip", [ROW])
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(CrowdzooError, match=r"cut\.zip"):
        find_dataset(file)
