"""What a model found in one picture, or why a camera gave none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdzoo.errors import CrowdzooError, is_installed
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.inputs.video.gaps import Gap
from crowdzoo.models.calibration import Calibration
from crowdzoo.models.config import STRIDE
from crowdzoo.results.counts import Alert, LineCount, ZoneCount, zone_fields
from crowdzoo.results.ranges import Quality, clues, count_range, why_wide
from crowdzoo.results.shapes import Zone, is_masked, painted

DrawStyle = Literal["points", "heatmap"]

_UNSIZED_HEAD = 24  # pixels, at most


@dataclass(frozen=True)
class Outage(Gap):
    """A camera, or a frame of a recording, has no picture to count. That is not a count of zero."""

    zones: tuple[ZoneCount, ...] | None = None
    lines: tuple[LineCount, ...] | None = None
    count = None

    def to_dict(self) -> dict[str, Any]:
        unknown = dict.fromkeys(("width", "height", "count", "range", "points", "smoothed_count"))
        row = {"source": self.source, "status": self.status, "reason": self.reason, "frame": self.frame}
        return row | unknown | _timing(self.time, self.clock) | zone_fields(self.zones, (), self.lines)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    picture: Picture
    points: NDArray[np.float32]
    """(count, 2): x and y in pixels of the upright original, surest first."""
    scores: NDArray[np.float32]
    """(count,): from 0 to 1."""
    scale: float
    """The size the network saw, as a share of the original's."""
    network_density: NDArray[np.float32] | None = field(default=None)
    smoothed_count: float | None = None
    zones: tuple[ZoneCount, ...] | None = None
    alerts: tuple[Alert, ...] = ()
    """Those that this picture raised or cleared."""
    sizes: NDArray[np.float32] | None = None
    """(count,): each head's diameter in the original's pixels. None from a model that gives no sizes."""
    model: str = ""
    quality: Quality | None = None
    calibration: Calibration | None = None
    lines: tuple[LineCount, ...] | None = None
    masks: tuple[Zone, ...] = ()
    """Their heads have been taken out."""

    def __post_init__(self) -> None:
        if self.points.shape != (len(self.scores), 2):
            raise ValueError(f"points of shape {self.points.shape} do not fit {len(self.scores)} scores")
        if self.sizes is not None and self.sizes.shape != self.scores.shape:
            raise ValueError(f"sizes of shape {self.sizes.shape} do not fit {len(self.scores)} scores")

    @property
    def count(self) -> int:
        return len(self.points)

    @cached_property
    def range(self) -> tuple[int, int] | None:
        """It holds the true count nine times in ten. None from a model that was not calibrated."""
        return self.range_of(slice(None))

    @property
    def why_wide(self) -> str | None:
        """In a few words, where the range is wider than half of the count."""
        found, quality, rules = self._clues(slice(None)), self.quality, self.calibration
        return why_wide(self.count, found, quality, rules) if found and quality and rules else None

    def range_of(self, heads: NDArray[np.bool_] | slice) -> tuple[int, int] | None:
        """For the part of the picture that holds these of the points."""
        found, count = self._clues(heads), len(self.scores[heads])
        return count_range(count, found, self.calibration) if found and self.calibration else None

    @property
    def sizes_in_detail(self) -> NDArray[np.float32] | None:
        """In the pixels that the network saw, or in the original's if those were enlarged."""
        return None if self.sizes is None else self.sizes * np.float32(min(1, self.scale))

    @property
    def source(self) -> str:
        return self.picture.source

    @property
    def feed(self) -> Feed | None:
        return self.picture.feed

    @property
    def frame(self) -> int | None:
        return self.picture.frame

    @property
    def time(self) -> float | None:
        """Seconds from a video's first frame, or from when a camera was first watched."""
        return self.picture.time

    @property
    def width(self) -> int:
        return self.picture.width

    @property
    def height(self) -> int:
        return self.picture.height

    @property
    def density(self) -> NDArray[np.float32]:
        """People per cell of 8 / `scale` original pixels. Its sum rounds to `count`."""
        if self.network_density is not None:
            return self.network_density
        columns, rows = (math.ceil(side / STRIDE) for side in self.picture.size_at(self.scale))
        cells = np.minimum(self.points * (self.scale / STRIDE), (columns - 1, rows - 1)).astype(int)
        density = np.zeros((rows, columns), np.float32)
        np.add.at(density, (cells[:, 1], cells[:, 0]), 1)
        return density

    @property
    def shares(self) -> NDArray[np.float64]:
        """The points as shares of the width and height, as zones are."""
        return self.points.astype(np.float64) / (self.width, self.height)

    def masked(self, masks: Sequence[Zone]) -> "Result":
        """As if nobody were in these."""
        if not (masks := [mask for mask in masks if mask not in self.masks]):
            return self
        kept, density = ~is_masked(self.shares, masks), self.network_density
        unweighed = replace(
            self,
            points=self.points[kept],
            scores=self.scores[kept],
            sizes=None if self.sizes is None else self.sizes[kept],
            network_density=None,
            masks=(*self.masks, *masks),
        )
        if density is None:
            return unweighed
        width, height = self.picture.size_at(self.scale)
        rows, columns = density.shape
        density = density * ~painted(masks, columns, rows, (STRIDE / width, STRIDE / height))
        if not (rest := density.sum()):
            return unweighed
        # A head at a mask's edge is wholly in or out, though its density lies on both sides.
        return replace(unweighed, network_density=density * np.float32(unweighed.count / rest))

    def gaps(self) -> NDArray[np.float64]:
        """Each head's mean distance to its three nearest neighbours, in pixels. Infinite if it has fewer."""
        from scipy.spatial import KDTree

        return KDTree(self.points).query(self.points, k=[2, 3, 4])[0].mean(axis=1)

    def draw(self, style: DrawStyle = "points") -> Image.Image:
        """The upright picture with the count, and a mark on every head or a heat map."""
        from crowdzoo.results import drawing

        canvas = Image.fromarray(self.picture.pixels())
        if style == "points" and self.sizes is not None:
            drawing.draw_heads(canvas, self.points, self.sizes)
        elif style == "points":
            drawing.draw_points(canvas, self.points, self.gaps())
        elif style == "heatmap":
            drawing.draw_heatmap(canvas, self.points)
        else:
            raise CrowdzooError(f"Unknown style {style!r}. Choose points or heatmap")
        for mask in self.masks:
            drawing.draw_mask(canvas, mask.polygon, mask.name)
        for gate in self.lines or ():
            totals = "" if gate.entered is None else f": {gate.entered:,} in, {gate.exited:,} out"
            drawing.draw_line(canvas, gate.line.polygon, gate.line.name + totals)
        for own in self.zones or ():
            ends = " ({:,} to {:,})".format(*own.range) if own.range else ""
            drawing.draw_zone(canvas, own.zone.polygon, f"{own.zone.name}: {own.count}{ends}", own.alert)
        likely = ", likely {:,} to {:,}".format(*self.range) if self.range else ""
        drawing.draw_label(canvas, ("1 person" if self.count == 1 else f"{self.count:,} people") + likely)
        return canvas

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, with a box around each head."""
        if not is_installed("supervision"):
            raise CrowdzooError("This needs supervision. Run: pip install supervision")
        import supervision

        sizes = self.gaps().clip(4, _UNSIZED_HEAD) if self.sizes is None else self.sizes
        radii = sizes[:, None].astype(np.float32) / 2
        return supervision.Detections(
            np.hstack([self.points - radii, self.points + radii]),
            confidence=self.scores.copy(),
            class_id=np.zeros(self.count, int),
            data={"class_name": np.full(self.count, "head")},
        )

    def to_dict(self) -> dict[str, Any]:
        """One line of `crowdzoo predict --json`."""
        row = {
            "source": self.source,
            "width": self.width,
            "height": self.height,
            "scale": self.scale,
            "count": self.count,
            "range": self.range and list(self.range),
            "model": self.model,
            "points": self.points.astype(np.float64).round(2).tolist(),
        }
        if reason := self.why_wide:
            row["why_wide"] = reason
        if self.sizes is not None:
            row["sizes"] = self.sizes.astype(np.float64).round(1).tolist()
        if self.time is not None:
            row |= {"frame": self.frame, "smoothed_count": self.smoothed_count} | _timing(
                self.time, self.picture.clock
            )
        return row | zone_fields(self.zones, self.alerts, self.lines)

    def _clues(self, heads: NDArray[np.bool_] | slice) -> dict[str, float]:
        if self.calibration is None or self.quality is None:
            return {}
        sizes = self.sizes_in_detail
        return clues(
            self.scores[heads], None if sizes is None else sizes[heads], self.quality, self.calibration
        )

    def __repr__(self) -> str:
        return f"Result(source={self.source!r}, count={self.count}, size={self.width}x{self.height})"


def _timing(time: float, clock: datetime | None) -> dict[str, Any]:
    return {"time": round(time, 4)} | ({"clock": clock.isoformat(timespec="milliseconds")} if clock else {})
