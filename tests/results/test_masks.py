import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from videos import write_video
from walks import result_of

import crowdzoo
from crowdzoo import Zone
from crowdzoo.models.calibration import Calibration
from crowdzoo.results.ranges import Quality
from crowdzoo.results.tracking import Tracker

NANO = "consistent-point-nano"
LEFT = ((0, 0), (0.5, 0), (0.5, 1), (0, 1))
POSTER = Zone("poster", LEFT, exclude=True)


@pytest.fixture
def zones(cli):
    Path("z.json").write_text(json.dumps({"zones": [{"name": "poster", "polygon": LEFT, "exclude": True}]}))
    return ["--zones", "z.json"]


@pytest.mark.parametrize("name", [NANO, "tmtb-small"])
def test_a_mask_reaches_the_total_other_zones_and_the_density(photo, name):
    model = crowdzoo.load(name)
    whole, result = (model.predict(photo, zones=zones, scale=1) for zones in (None, [Zone("all"), POSTER]))
    assert np.array_equal(result.points, whole.points[whole.points[:, 0] >= 240])
    assert 5 < result.count < whole.count - 5
    assert [(own.zone.name, own.count) for own in result.zones] == [("all", result.count)]
    assert round(result.density.sum()) == result.count and not result.density[:, :30].any()


def test_a_masked_result_is_that_of_a_picture_without_those_heads():
    rules = {"calibration": Calibration({"always": -0.2}, {"always": 0.3}), "quality": Quality(0.4, 100)}
    points = np.array([[100, 100]] * 40 + [[800, 300]] * 10)
    sizes = np.arange(50) + 9
    masked, plain = (
        Tracker([POSTER, POSTER]).track(replace(result_of(points[first:], sizes=sizes[first:]), **rules))
        for first in (0, 40)
    )
    assert masked.to_dict() == plain.to_dict() and masked.count == 10 and masked.range[1] < 30
    for style in ("points", "heatmap"):
        assert masked.draw(style) == plain.draw(style)


def test_saved_labels_and_videos_are_masked(cli, photo, zones, scene):
    (line,) = cli("predict", photo, "--model", NANO, *zones, "--json", "--labelme", "labels").lines
    saved = [shape["points"][0] for shape in json.loads(Path("labels/photo.json").read_text())["shapes"]]
    np.testing.assert_allclose(saved, line["points"], atol=0.056)  # labels are saved to a tenth of a pixel
    assert min(x for x, _ in saved) >= 240
    video = write_video(Path("a.mp4"), [np.asarray(scene[0])] * 2)
    first, last = cli("predict", video, "--model", NANO, *zones, "--json").lines
    assert min(x for x, _ in last["points"]) >= 240 and first["smoothed_count"] == first["count"]


def test_eval_scores_nothing_in_a_mask(cli, photo, scene, zones):
    np.savetxt("photo.txt", np.vstack([scene[1], [[-1, 5], [9, 9], [30, 9]]]))
    (scored,) = cli("eval", "--data", ".", "--model", NANO, *zones, "--json").lines[0]["per_image"]
    assert scored["true_count"] == (scene[1][:, 0] >= 240).sum()
    assert scored["count"] == crowdzoo.load(NANO).predict(photo, zones=[POSTER]).count


@pytest.mark.parametrize(
    ("zone", "message"),
    [({}, "Only masks apply"), ({"exclude": True, "source": "hall*"}, "matches none of the sources")],
)
def test_eval_refuses_zones_that_would_do_nothing(cli, write_scenes, zone, message):
    Path("z.json").write_text(json.dumps({"zones": [{"name": "a", "polygon": LEFT} | zone]}))
    done = cli("eval", "--data", write_scenes(Path("set"), 2), "--zones", "z.json")
    assert done.status == 1 and message in done.err


def test_train_learns_the_same_whatever_is_in_a_mask(cli, write_scenes, zones, no_export):
    settings = ["model.imagenet=false", "method.teacher=''", "crops.size=64", "crops.images=2"]
    settings += [
        "crops.unlabelled_images=2",
        "data.drawn_share=0",
        "data.clutter_share=0",
        "schedule.steps=4",
    ]

    def train(folder, *more):
        sets = (f"--set={setting}" for setting in (*settings, "schedule.validations=1"))
        return cli("train", NANO, "--data", folder, "--out", f"{folder}-model", *sets, *more)

    for folder in map(Path, ("plain", "poster")):
        write_scenes(write_scenes(folder, 4), 2, labelled=False, seed=50)
    for file in Path("poster").glob("*.png"):
        image = Image.open(file)
        image.paste(image.crop((90, 0, 160, 128)))
        image.save(file)
    for file in Path("poster").glob("*.txt"):
        file.write_text(file.read_text() + "20 30\n")
    for folder in ("plain", "poster"):
        assert "Masks hide a part of 5 training images" in train(folder, *zones).err
    plain, poster = (Path(f"{folder}-model/model.safetensors").read_bytes() for folder in ("plain", "poster"))
    assert plain == poster
    assert "images or labels differ" in train("poster", "--resume").err
