"""Score a model on labelled images, through the same predictor that users call."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from crowdzoo._util.files import create_new, whole_or_removed, write_new
from crowdzoo._util.progress import progress_bar
from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.picture import Picture
from crowdzoo.predictor.model import Model
from crowdzoo.results.result import Result
from crowdzoo.sinks import csv_line
from crowdzoo.training.labels.dataset import Dataset, find_dataset
from crowdzoo.training.labels.sample import Sample
from crowdzoo.training.labels.splits import Split
from crowdzoo.training.metrics import RADII, ImageScore, count_matches, summarise

_CHECKED_IMAGES = 30


@dataclass(frozen=True)
class Evaluation:
    scores: list[ImageScore]

    @property
    def overall(self) -> dict[str, Any]:
        return summarise(self.scores)

    @property
    def groups(self) -> dict[str, dict[str, Any]]:
        return {name: summarise(scores) for name, scores in self._by_group().items()}

    def to_dict(self) -> dict[str, Any]:
        return self.overall | {"groups": self.groups, "per_image": [asdict(score) for score in self.scores]}

    def save(self, folder: Path) -> tuple[Path, Path]:
        """Write the per-image table and the predicted-against-true plot, under names not yet taken."""
        lines = [
            csv_line(
                ["source", "true_count", "count", "error", *(f"matched_{r}" for r in RADII), "low", "high"]
            )
        ]
        for s in self.scores:
            counts = (
                s.true_count,
                s.count,
                s.count - s.true_count,
                *s.matched.values(),
                *(s.range or (None, None)),
            )
            lines.append(csv_line([s.source, *counts]))
        table = write_new(folder, "per-image", ".csv", b"".join(lines))
        plot = create_new(folder, "counts", ".png")
        with whole_or_removed(plot):
            self._plot(plot)
        return table, plot

    def _by_group(self) -> dict[str, list[ImageScore]]:
        groups: dict[str, list[ImageScore]] = {}
        for score in self.scores:
            groups.setdefault(score.group, []).append(score)
        return groups

    def _plot(self, file: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6, 6), dpi=150, layout="constrained")
        axes = figure.subplots()
        top = 1.05 * max(1, *(max(score.count, score.true_count) for score in self.scores))
        axes.plot([0, top], [0, top], color="0.6", linewidth=1, zorder=1)
        for name, scores in self._by_group().items():
            label = f"{name}: MAE {summarise(scores)['mae']:.1f}".replace("$", r"\$")
            true, predicted = [s.true_count for s in scores], [s.count for s in scores]
            axes.scatter(true, predicted, s=16, alpha=0.65, linewidths=0, label=label, clip_on=False)
        axes.set(xlabel="True count", ylabel="Predicted count", xlim=(0, top), ylim=(0, top), aspect="equal")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
        axes.legend(frameon=False, loc="upper left")
        figure.savefig(file)


def evaluation_split(dataset: Dataset, wanted: Split | None = None) -> tuple[Split, list[Sample]]:
    """The test split where it has labels, else the validation split, else every labelled image."""
    choices: Iterable[Split] = [wanted] if wanted else ["test", "val", "train"]
    for split in choices:
        if samples := [sample for sample in dataset.labelled(split) if sample.can_be_scored]:
            return split, samples
    raise CrowdzooError(
        "\n".join([f"Found no labelled {wanted + ' ' if wanted else ''}images.", *dataset.describe()])
    )


def pictures_for_checks(root: Path) -> list[tuple[Picture, int | None]]:
    """A folder's validation images, else its training images, with their counts where labelled."""
    dataset = find_dataset(root)
    samples = dataset.labelled("val") or [sample for sample in dataset.samples if sample.split == "train"]
    if not samples:
        raise CrowdzooError(f"{root} has only a test split, which must not decide a setting")
    spread = samples[:: math.ceil(len(samples) / _CHECKED_IMAGES)]
    return [(s.open(), None if s.points is None or len(s.ignored) else len(s.heads)) for s in spread]


def evaluate(
    model: Model, samples: Sequence[Sample], *, scale: float | None = None, progress: bool = False
) -> Evaluation:
    """An unreadable image stops it, because a figure over fewer images would pass for the real one."""
    results = model.stream((sample.open() for sample in samples), scale=scale)
    bar = progress_bar(iterable=results, total=len(samples), unit="image", shown=progress)
    scores = []
    for sample, result in zip(samples, bar, strict=True):
        assert isinstance(result, Result)
        result = result.masked(sample.masks)
        points = sample.to_score(result.points)
        spared = result.count - len(points)
        likely = result.range and (max(0, result.range[0] - spared), result.range[1] - spared)
        matched = {radius: count_matches(points, sample.heads, radius) for radius in RADII}
        scores.append(
            ImageScore(str(sample.image), sample.group, len(sample.heads), len(points), matched, likely)
        )
    return Evaluation(scores)
