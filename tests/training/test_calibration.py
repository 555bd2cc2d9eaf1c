import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import crowdzoo
from crowdzoo.models.calibration import CLUES, Calibration
from crowdzoo.results.ranges import count_range
from crowdzoo.training.calibration import Observation, calibrate, fit
from crowdzoo.training.labels.dataset import find_dataset


def made_up(seed, photos):
    """Blurred crowds are undercounted, and by an amount that varies more."""
    rng = np.random.default_rng(seed)
    for photo in range(photos):
        count, blur = int(rng.integers(100, 2000)), float(rng.choice([0, 0.6]))
        found = dict.fromkeys(CLUES, 0.0) | {"always": 1.0, "blur": blur}
        true = round(count * np.exp(rng.normal(0.4 * blur, 0.05 + 0.2 * blur)))
        yield Observation(f"set {photo % 5}", photo, count, true, list(found.values())), found


@pytest.mark.parametrize("seed", range(3))
def test_nine_in_ten_new_counts_are_in_range_whether_blurred_or_not(seed):
    rules = fit([seen for seen, _ in made_up(seed, 1000)], Calibration({}, {}))
    for blurred, widest in ((False, 0.22), (True, 0.9)):
        new = [(seen, found) for seen, found in made_up(100 + seed, 2000) if (found["blur"] > 0) == blurred]
        low, high = np.transpose([count_range(seen.counted, found, rules) for seen, found in new])
        counts, true = np.transpose([(seen.counted, seen.true_count) for seen, _ in new])
        assert np.mean((low <= true) & (true <= high)) == pytest.approx(0.91, abs=0.05)
        assert np.median((high - low) / counts) < widest
    assert np.all(high - counts > 3 * (counts - low))


def test_a_few_photos_can_widen_a_range_but_not_narrow_or_make_one(model, write_scenes, tmp_path):
    samples = find_dataset(write_scenes(tmp_path, 3)).labelled("train")
    wide, narrow = (Calibration({"always": -half}, {"always": half}) for half in (3.0, 0.01))
    assert calibrate(model, samples) is None
    assert calibrate(model, samples, wide).high["always"] == 3
    doubled = [replace(sample, points=np.tile(sample.heads, (2, 1))) for sample in samples]
    assert calibrate(model, doubled, narrow).high["always"] > 0.3


def test_a_model_without_calibration_gives_null(model, photo):
    result = crowdzoo.Model(replace(model.config, calibration=None), model.backend).predict(photo)
    assert result.range is None and json.loads(json.dumps(result.to_dict()))["range"] is None


def test_training_calibrates_the_model_that_it_leaves(cli, write_scenes, no_export):
    write_scenes(Path("set"), 42)
    settings = ["schedule.steps=2", "crops.size=64", "data.validation_share=0.5", "schedule.validations=0"]
    options = [
        "--from",
        "consistent-point-nano",
        "--data",
        "set",
        "--out",
        "out",
        *(f"--set={s}" for s in settings),
    ]
    assert cli("train", "consistent-point-nano", *options).status == 0
    write_scenes(Path("new"), 20, seed=500)
    figures = cli("eval", "--model", "out", "--data", "new", "--json").lines[0]
    assert figures["coverage"] >= 85 and 0 < figures["width"] < 200
