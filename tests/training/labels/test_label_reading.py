import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_files import coco, cvat, folder_with, heads_in, labelme, studio, via, via_point

from crowdzoo.training.evaluation import evaluation_split
from crowdzoo.training.labels.dataset import find_dataset


def sample_of(root, files):
    [sample] = find_dataset(folder_with(root, files)).samples
    return sample


def rectangle(label, left, top, right, bottom):
    return label, "rectangle", [[left, top], [right, bottom]]


@pytest.mark.parametrize(
    ("names", "people", "regions"),
    [
        ("Persons|person_1|personSitting|person on bike|person_no_mask|no_helmet_person|bus-person", 2, 0),
        ("head|head_no_helmet|Human face|face_mask|woman|child|full_body|pedestrian", 2, 0),
        ("not_person|notPerson|Not a person|non-human|nonperson|is_not_person|no_head|nobody", 1, 0),
        ("dog_head|car body|headlight|pedestrian crossing|person_bag|personal item|Human hand", 1, 0),
        ("person_reflection|statue of a man|person-like|car_ignore|antibody|kidney|unknown", 1, 0),
        ("person_ignore|ignore|Ignored regions|DontCare|ignore_head|crowd|person_group", 1, 1),
    ],
)
def test_names_are_read_by_their_words(tmp_path, names, people, regions):
    for name in names.split("|"):
        shapes = rectangle("person", 10, 10, 20, 20), rectangle(name, 100, 50, 110, 60)
        sample = sample_of(tmp_path, {"a.json": labelme(*shapes)})
        assert (name, len(sample.points), len(sample.ignored)) == (name, people, regions)


@pytest.mark.parametrize("name", ["0", "kopf", "crowd", "passenger"])
def test_the_only_name_that_could_be_people_is(tmp_path, name):
    shapes = rectangle(name, 10, 10, 20, 20), rectangle("car", 50, 50, 90, 70)
    assert heads_in(folder_with(tmp_path, {"a.json": labelme(*shapes)})) == {"a.jpg": [[15, 15]]}


@pytest.mark.parametrize("person", [{}, {"name": "", "type": "person", "note": "by a car", "riding": "bike"}])
@pytest.mark.parametrize(
    "other",
    [
        (via_point(9, 9), {"name": "", "type": "car"}),
        (via_point(9, 9), {"id": "4", "occluded": "no", "thing": "car"}),
        (via_point(9, 9), {"type": {"car": True, "person": False}}),
        (via_point(9, 9), {"view": "head", "what": "dog"}),
        (via_point(9, 9), {"type": "car", "occluded_by": "person"}),
        (via_point(9, 9), {"is_person": "no"}),
        (via_point(9, 9), {"type": "person", "ignore": "true"}),
        ({"name": "polyline", "all_points_x": [1, 9], "all_points_y": [1, 9]}, {"type": "person"}),
    ],
)
def test_via_regions_that_are_not_people(tmp_path, person, other):
    assert heads_in(folder_with(tmp_path, {"x.json": via((via_point(50, 50), person), other)})) == {
        "a.jpg": [[50, 50]]
    }


def test_via_options_are_read_by_their_text(tmp_path):
    project = {
        "_via_img_metadata": via((via_point(50, 50), {"a": "1"}), (via_point(9, 9), {"a": "2"})),
        "_via_attributes": {"region": {"a": {"type": "radio", "options": {"1": "Head", "2": "Cone"}}}},
    }
    assert heads_in(folder_with(tmp_path, {"x.json": project})) == {"a.jpg": [[50, 50]]}


@given(
    st.lists(
        st.sets(st.sampled_from(["point", "head", "face", "person", "adult"]), min_size=1),
        min_size=1,
        max_size=6,
    ),
    st.randoms(use_true_random=True),
)
def test_a_person_counts_once_however_marked(tmp_path_factory, people, rng):
    shapes = []
    for number, marked in enumerate(people):
        x = 20 + 14 * number  # their bodies overlap
        ways = {
            "point": ("head", "point", [[x, 20]]),
            "head": rectangle("head", x - 5, 15, x + 5, 25),
            "face": rectangle("face", x - 4, 16, x + 4, 24),
            "person": rectangle("person", x - 12, 14, x + 12, 90),
            "adult": rectangle("adult", x - 12, 14, x + 12, 88),
        }
        shapes += [ways[way] for way in sorted(marked)]
    rng.shuffle(shapes)
    sample = sample_of(tmp_path_factory.mktemp("marks"), {"a.json": labelme(*shapes)})
    order = np.argsort(sample.points[:, 0])
    np.testing.assert_allclose(
        sample.points[order], [[20 + 14 * n, 20] for n in range(len(people))], atol=0.01
    )
    assert sample.sizes[order].tolist() == [10 if marked & {"head", "face"} else 0 for marked in people]


def test_face_points_add_nobody_to_head_points(tmp_path):
    shapes = ("face", "point", [[11, 12]]), ("head", "point", [[10, 10]])
    assert heads_in(folder_with(tmp_path, {"a.json": labelme(*shapes)})) == {"a.jpg": [[10, 10]]}


def turned(label, degrees, left=90, top=20, right=110, bottom=80):
    return (
        f'<box label="{label}" xtl="{left}" ytl="{top}" xbr="{right}" ybr="{bottom}" rotation="{degrees}"/>'
    )


@pytest.mark.parametrize(
    ("files", "head", "size"),
    [
        ({"a.txt": "10 20"}, [10, 20], 0),
        ({"a.txt": "10 20 8 18 1 0"}, [10, 20], 12),
        ({"a.json": labelme(rectangle("head", 0, 0, 16, 36), size=(400, 200))}, [4, 9], 12),
        ({"a.json": labelme(rectangle("face", 0, 0, 8, 18))}, [4, 9], 15),
        ({"a.json": labelme(("head", "circle", [[10, 20], [13, 24]]))}, [10, 20], 10),
        ({"x.json": via(({"name": "circle", "cx": 10, "cy": 20, "r": 6}, {}))}, [10, 20], 12),
        ({"x.json": studio({"x": 5, "y": 20, "radiusX": 2, "radiusY": 9, "rotation": 30})}, [10, 20], 12),
        ({"x.xml": cvat(turned("head", 45, 96, 41, 104, 59))}, [100, 50], 12),
        ({"a.txt": "0 .5 .4 .55 .5 .5 .6 .45 .5"}, [100, 50], 200**0.5),
        ({"x.xml": cvat(turned("person", 0))}, [100, 25], 0),
        ({"x.xml": cvat(turned("person", 90))}, [125, 50], 0),
        ({"x.xml": cvat(turned("person", 330))}, [87.5, 28.35], 0),
        ({"x.xml": cvat(turned("person", 90, 70, 40, 130, 60))}, [100, 25], 0),
        (
            {"x.json": coco({"name": "person"}, {"bbox": [90, 20, 20, 60], "attributes": {"rotation": 90}})},
            [125, 50],
            0,
        ),
        ({"x.json": studio({"x": 65, "y": 40, "width": 10, "height": 60, "rotation": 90})}, [125, 50], 0),
    ],
)
def test_where_a_head_is_and_how_large(tmp_path, files, head, size):
    sample = sample_of(tmp_path, files)
    np.testing.assert_allclose(np.column_stack([sample.points, sample.sizes]), [[*head, size]], atol=0.01)


@pytest.mark.parametrize(
    "files",
    [
        {
            "a.json": labelme(
                rectangle("head", 16, 16, 24, 24), rectangle("ignore", 200, 40, 360, 120), size=(400, 200)
            )
        },
        {"a.csv": "xmin,ymin,xmax,ymax,ignore\n8,8,12,12,0\n100,20,180,60,1\n"},
        {
            "x.xml": cvat(
                '<points label="head" points="10,10"/><polygon label="head" points="100,20;180,20;180,60">'
                '<attribute name="ignore">true</attribute></polygon>'
            )
        },
        {
            "x.json": coco(
                {"name": "person"},
                {"bbox": [8, 8, 4, 4], "iscrowd": 0},
                {"bbox": [100, 20, 80, 40], "iscrowd": 1, "segmentation": {"counts": []}},
                {"bbox": [0, 50, 40, 40], "iscrowd": 1, "category_id": 2},
            )
        },
    ],
)
def test_ignored_regions_hold_no_head_and_their_image_is_scored(tmp_path, files):
    dataset = find_dataset(folder_with(tmp_path, files))
    [sample] = evaluation_split(dataset)[1]
    assert (sample.points.tolist(), sample.ignored.tolist()) == ([[10, 10]], [[100, 20, 180, 60]])
    assert "1 crowds or ignored regions in 1 images are not counted" in dataset.notes


def test_predictions_in_an_ignored_region_count_only_for_its_labelled_heads(tmp_path):
    shapes = ("head", "point", [[10, 10], [120, 30]]), rectangle("ignore", 100, 20, 180, 60)
    sample = sample_of(tmp_path, {"a.json": labelme(*shapes)})
    predicted = np.array([[170, 50], [11, 10], [121, 31], [50, 50], [150, 40]], np.float32)
    assert sample.to_score(predicted).tolist() == [[11, 10], [121, 31], [50, 50]]
    assert sample.to_score(predicted[:0]).shape == (0, 2)


def test_what_is_not_counted_is_named(tmp_path):
    files = {
        "a.json": labelme(("head", "point", [[3, 4]]), ("cone", "point", [[5, 6], [7, 8]])),
        "b.json": labelme(("senior", "point", [[3, 4]]), image="b.jpg"),
    }
    described = "\n".join(find_dataset(folder_with(tmp_path, files, ["a.jpg", "b.jpg"])).describe())
    assert "3 shapes are not counted" in described and "cone (2), senior (1)" in described
    assert f"1 label files mark nobody, such as {tmp_path / 'b.json'}" in described


def test_eval_does_not_count_predictions_in_an_ignored_region(cli, photo):
    shapes = ("head", "point", [[5, 5]]), rectangle("ignore", -9, -9, 489, 361)
    folder_with(photo.parent, {"photo.json": labelme(*shapes, image="photo.jpg", size=(480, 352))}, [])
    [scored] = cli("eval", "--data", photo.parent, "--model", "consistent-point-nano", "--json").lines
    assert [(image["true_count"], image["count"]) for image in scored["per_image"]] == [(1, 1)]
