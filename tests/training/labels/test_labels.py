import shutil

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from label_files import HEADS, coco, folder_with, heads_in, labelme, studio_point
from PIL import Image

from crowdzoo import CrowdzooError
from crowdzoo.training.labels.dataset import find_dataset
from crowdzoo.training.labels.formats import read_label_file
from crowdzoo.training.labels.tables import read_table

OUR_OUTPUTS = {
    "counts.csv": "source,width,height,count\na.jpg,200,100,2\n",
    "out.json": '{"source": "a"}\n' * 2,
}


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "10.5 20\n150 40.25\n"},
        {"a.txt": "\ufeff# x y\r\n\r\n 10.5\t20 \r\n1.5e2\t40.25"},
        {"a.txt": "10,5 20,0\n150,0 40,25\n"},
        {"A.jpg.TXT": "10.5, 20\n150, 40.25\n"},
        {"a.txt": "10.5 20 9 9 1 0\n150 40.25 9 9 3 1\n"},
        {"a.txt": "0 0.0525 0.2 0.05 0.1\n0 0.75 0.4025 0.05 0.1\n"},
        {"a.csv": "Heads, gate 4\n\nid;Y (px);X (px)\n1;20;10,5\n2;40,25;150\n;;\n"},
        {"a.csv": ',x,y,note\n0,"10.5",20,\n1,150,40.25,"tall, hat"\n'},
        {"a.csv": "xmin,ymin,xmax,ymax\n5.5,15,15.5,25\n145,35,155,45.5\n"},
        {"all.csv": "filename,x,y\na.jpg,10.5,20\nother.jpg,1,2\na.jpg,150,40.25\n"},
        {"all.csv": "Person,21,40,a.jpg,400,200\nPerson,300,80.5,a.jpg,400,200\n"},
        {"a.csv": ",0,1\n0,10.5,20\n1,150,40.25\n"},
        {"a.csv": "0,1\n10.5,20\n150,40.25\n"},
        {"a.csv": "x,y,source\n10.5,20,manual\n150,40.25,auto\n"},
        {
            "all.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,400,200,head,20,38,22,42\n"
            "a.jpg,400,200,head,299,80,301,81\n"
        },
        {"a.txt": "1 .0525 .2 .05 .1\n0 .5 .5 .2 .2\n1 .75 .4025 .05 .1\n", "classes.txt": "car\nhead\n"},
        {"a.json": labelme(("adult", "point", HEADS[:1]), ("child", "point", HEADS[1:]))},
        {"a.json": labelme(("head", "point", HEADS[:1]), (None, "point", HEADS[1:]))},
        {
            "x.json": [
                {
                    "img": "a.jpg",
                    "annotation_id": 1,
                    "kp": [studio_point(*h) | studio_point(*h)["value"] for h in HEADS],
                }
            ]
        },
        {"labels/a.json": {"img_id": "a", "points": HEADS}},
        {
            "a.json": labelme(
                ("head", "point", HEADS[:1]), ("head", "point", HEADS[1:]), ("gate", "point", [[3, 3]])
            )
        },
        {
            "a.json": labelme(
                *(("p", "rectangle", [[x + 5, y + 6], [x - 5, y - 6]]) for x, y in HEADS), image="old.png"
            )
        },
        {"a.json": labelme(*(("person", "rectangle", [[x - 8, y - 4], [x + 8, y + 40]]) for x, y in HEADS))},
        {
            "x.xml": '<annotations><image name="d/a.jpg">'
            '<points points="10.5,20;150,40.25"/></image></annotations>'
        },
        {
            "x.json": [
                {
                    "data": {"image": "/up/0a1b2c3d-a.jpg"},
                    "annotations": [{"result": [studio_point(*h) for h in HEADS]}],
                }
            ]
        },
        {
            "x.json": {
                "k": {
                    "filename": "a.jpg",
                    "regions": [{"shape_attributes": {"name": "point", "cx": x, "cy": y}} for x, y in HEADS],
                }
            }
        },
        {
            "x.json": coco(
                {"name": "head"},
                *({"bbox": [x - 2, y - 5, 4, 10]} for x, y in HEADS),
                {"category_id": 2, "bbox": [1, 1, 9, 9]},
            )
        },
        {
            "x.json": coco(
                {"name": "person", "keypoints": ["nose", "left_eye", "left_knee"]},
                {"bbox": [0, 0, 90, 90], "keypoints": [10, 21, 2, 11, 19, 1, 40, 80, 2]},
                {"bbox": [140, 35.25, 20, 50], "keypoints": [0, 0, 0, 0, 0, 0, 150, 80, 2]},
            )
        },
    ],
)
def test_every_format_gives_the_same_heads(tmp_path, files):
    assert heads_in(
        folder_with(tmp_path, files | {"README.txt": "Notes", "meta.json": {"a": 1}} | OUR_OUTPUTS)
    ) == {"a.jpg": HEADS}


def test_arrays(tmp_path):
    folder_with(tmp_path, {}, ["a.jpg", "b.jpg", "c.jpg", "d.jpg"])
    np.save(tmp_path / "a.npy", HEADS)
    np.savez(tmp_path / "b.npz", points=HEADS, scores=[1, 1])
    scipy.io.savemat(tmp_path / "c_ann.mat", {"annPoints": HEADS})
    cell = np.empty((1, 1), object)
    cell[0, 0] = {"location": np.array(HEADS), "number": 2}
    scipy.io.savemat(tmp_path / "GT_d.mat", {"image_info": cell})
    assert list(heads_in(tmp_path).values()) == [HEADS] * 4


def test_a_pickled_array_is_refused(tmp_path):
    np.save(folder_with(tmp_path, {}) / "a.npy", np.array([{}], object))
    with pytest.raises(CrowdzooError, match=r"a\.npy"):
        find_dataset(tmp_path)


@given(
    st.lists(st.tuples(st.floats(0, 9000), st.floats(0, 9000)), min_size=1, max_size=6),
    st.sampled_from([" ", "   ", "\t", ",", ", ", ";"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.booleans(),
)
def test_tables_round_trip(points, delimiter, newline, header):
    text = newline.join(delimiter.join(map(str, row)) for row in [("x", "y")] * header + points)
    assert [tuple(mark.coordinates) for mark in read_table(text)[0].marks] == points


def test_empty_means_nobody_and_missing_means_unlabelled(tmp_path):
    files = {"a.txt": "", "b.csv": "x,y\n", "c.json": labelme(image="c.jpg")}
    folder_with(tmp_path, files, ["a.jpg", "b.jpg", "c.jpg", "d.jpg"])
    assert heads_in(tmp_path) == {"a.jpg": [], "b.jpg": [], "c.jpg": [], "d.jpg": None}
    assert (
        "3 labelled images with 0 heads (3 with nobody), 1 unlabelled" in find_dataset(tmp_path).describe()[1]
    )


def test_formats_and_kinds_may_be_mixed(tmp_path):
    files = {
        "a.txt": "3 4",
        "b.json": labelme(("head", "point", [[3, 4]]), image="b.jpg"),
        "c.json": labelme(("head", "rectangle", [[2, 3], [4, 5]]), image="c.jpg"),
        "d.json": labelme(("person", "point", [[3, 4]]), image="d.jpg"),
    }
    folder_with(tmp_path, files, [f"{name}.jpg" for name in "abcd"])
    assert list(heads_in(tmp_path).values()) == [[[3, 4]]] * 4


@pytest.mark.parametrize("files", [{"cam2/1.txt": "3 4"}, {"all.csv": "file,x,y\ncam2/1.jpg,3,4\n"}])
def test_the_label_of_a_deleted_frame_goes_to_no_other_camera(tmp_path, files):
    folder_with(tmp_path, files, ["cam1/1.jpg", "cam2/2.jpg"])
    assert list(heads_in(tmp_path).values()) == [None, None]


def test_split_lists_respect_folders_and_dots(tmp_path):
    images = ["cam1/1.jpg", "cam1/f.2.jpg", "cam2/1.jpg"]
    folder_with(tmp_path, {"test.txt": "cam2/1.jpg\n", "valid.txt": "f.2\n"}, images)
    assert [sample.split for sample in find_dataset(tmp_path).samples] == ["train", "val", "test"]


def test_a_label_never_goes_to_its_namesake_in_another_split(tmp_path):
    images = ["A/train_data/images/1.jpg", "A/test_data/images/1.jpg", "B/train_data/images/1.jpg"]
    folder_with(tmp_path, {"A/test_data/gt/GT_1.txt": "3 4", "B/train_data/gt/GT_1.txt": "5 6"}, images)
    assert heads_in(tmp_path) == dict(zip(images, [None, [[3, 4]], [[5, 6]]], strict=True))
    (tmp_path / images[1]).unlink()
    assert heads_in(tmp_path)[images[0]] is None


@pytest.mark.parametrize(
    ("images", "files"),
    [
        (  # JHU-Crowd++
            ["train/images/0001.jpg", "val/images/0002.jpg", "test/images/0003.jpg"],
            {
                "train/gt/0001.txt": "3 4 5 5 1 0",
                "val/gt/0002.txt": "",
                "train/image_labels.txt": "0001,1,x,0,0",
            },
        ),
        (  # NWPU-Crowd
            ["images_part1/0001.jpg", "images_part1/0002.jpg", "images_part5/0003.jpg"],
            {"train.txt": "0001 1 2\r\n", "val.txt": "0002 0 0\r\n", "test.txt": "0003\r\n"}
            | {"jsons/0001.json": {"points": [[3, 4]]}, "jsons/0002.json": {"points": []}},
        ),
    ],
)
def test_benchmarks_are_read_as_downloaded(tmp_path, images, files):
    samples = sorted(find_dataset(folder_with(tmp_path, files, images)).samples, key=lambda s: s.image.name)
    assert [sample.split for sample in samples] == ["train", "val", "test"]
    assert (samples[0].points.tolist(), len(samples[1].points), samples[2].points) == ([[3, 4]], 0, None)


def test_labels_of_a_turned_photo_stay_on_their_heads(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in "abc":
        Image.new("RGB", (200, 100)).save(tmp_path / f"{name}.jpg", exif=exif)
    (tmp_path / "a.txt").write_text("50 50")
    scipy.io.savemat(tmp_path / "b.mat", {"annPoints": [[50, 50]]})
    scipy.io.savemat(tmp_path / "c.mat", {"annPoints": [[50, 190]]})
    assert [sample.open().width for sample in find_dataset(tmp_path).samples] == [100, 200, 100]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "10 20\n30 oops\n"}, "line 2: y is 'oops'"),
        ({"a.txt": "10 20\n30\n"}, "line 2 has 1 columns"),
        ({"a.csv": "x,y\n1,2\n#N/A,4\n5,6\n"}, "line 3: x is '#N/A'"),
        ({"a.txt": "\0\0\0\0"}, "cannot tell"),
        ({"a.npz": "PK\x03\x04cut"}, "damaged"),
        ({"a.txt": "1 2 3 4\n"}, "Add a header"),
        ({"a.csv": "x,y\n10,5,20,5\n"}, "line 2 has 4 columns"),
        ({"a.csv": "x,y,w,h\n1,2,3,4\n"}, "centre or a corner"),
        ({"a.txt": "0.1 0.5\n0.3 0.2\n"}, "fractions"),
        ({"a.txt": "400 20\n500 20\n600 20\n"}, "outside a.jpg"),
        ({"a.txt": "10 20".encode("utf-16")}, "UTF-8"),
        ({"a.json": '{"shapes": ['}, "damaged"),
        ({"a.json": {"shapes": [{"label": "head"}]}}, "'points' is missing"),
        ({"a.json": {"points": [[1, None]]}}, "not a number"),
        ({"a.json": labelme(("head", "point", [[3, 4]]), size=(300, 300))}, "another shape"),
        ({"a.mat": "not MATLAB"}, "MAT file"),
        ({"a.txt": "10 20", "a.csv": "30,40"}, "differently"),
    ],
)
def test_an_unreadable_file_is_named_with_its_cause(tmp_path, files, cause):
    with pytest.raises(CrowdzooError, match=cause) as raised:
        find_dataset(folder_with(tmp_path, files))
    assert next(iter(files)) in str(raised.value)


@pytest.mark.parametrize(
    ("name", "heads"),
    [
        ("label-studio.json", 200),
        ("cvat.xml", 225),
        ("via.json", 644),
        ("labelme.json", 1),
        ("headerless.csv", 1295),
        ("qnrf-img_0001_ann.mat", 977),
        ("jhu-0303.txt", 15),
    ],
)
def test_files_as_the_real_tools_save_them(shared, tmp_path, name, heads):
    file = tmp_path / name
    shutil.copy(shared / "data/formats" / name, file)
    for entry in read_label_file(file).images:
        image = tmp_path / (entry.image or f"{file.stem}.png").rpartition("/")[2]
        Image.new("1", tuple(map(int, entry.size or (5000, 5000)))).save(image, "PNG")
    assert sum(len(sample.points) for sample in find_dataset(tmp_path).samples) == heads


def test_shanghaitech_is_found_whole(shared):
    dataset = find_dataset(shared / "data/shanghaitech")
    assert (len(dataset.labelled("train")), len(dataset.labelled("test"))) == (700, 498)
    assert sum(len(sample.points) for sample in dataset.samples) == 241_677 + 88_488
