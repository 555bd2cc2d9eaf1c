"""What the sinks of pre-annotations share: their pictures, and the mark that says a model made them."""

import hashlib
import io
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from crowdzoo._util.files import numbered_files, shortened, write_new
from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.picture import Picture
from crowdzoo.results.result import Outage, Result
from crowdzoo.sinks.frame_choice import FrameChoice

HEAD = "head"
MODEL_LABELLED = "model-labelled"
"""The name of a flag, tag or check box. A user removes it to confirm a picture that needed no change."""
FINGERPRINT = "crowdzoo_fingerprint"
"""The name under which the model's points are summed up, so that any change to them shows."""
FRAMES, MOST_FRAMES = 10, 100

_NAME_BYTES = 160  # with room for the frame


def fingerprint(points: Sequence[Sequence[float]]) -> str:
    """To a tenth of a pixel and in any order, since tools round and reorder what they save."""
    tenths = sorted([round(10 * value) for value in point] for point in points)
    return hashlib.sha256(repr(tenths).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Prelabel:
    """A model's heads in one picture."""

    points: list[list[float]]
    width: int
    height: int
    model: str

    @classmethod
    def of(cls, result: Result) -> "Prelabel":
        points = result.points.astype(np.float64).round(1).tolist()
        return cls(points, result.width, result.height, result.model)


class PrelabelSink:
    """Labels every photo, and `frames` busy and varied frames of each video or camera. Whole on closing.

    The frames are saved in the folder. So is a copy of each photo that lies elsewhere, if `copy_photos`.
    """

    def __init__(self, folder: str | Path, frames: int = FRAMES, *, copy_photos: bool = True) -> None:
        if not 1 <= frames <= MOST_FRAMES:
            raise CrowdzooError(f"The number of frames must be from 1 to {MOST_FRAMES}, not {frames}")
        (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
        self._folder, self._frames, self._copy_photos = folder.resolve(), frames, copy_photos
        self._choices: dict[Feed, FrameChoice[tuple[str, bytes, Prelabel]]] = {}
        self.pictures: dict[Path, int] = {}
        """Each labelled picture, with the model's count."""
        self.kept = 0
        """How many of `pictures` had a label file already, which was left as it is."""
        self.files: list[Path] = []
        """Those to give to the tool, if it does not find them beside the pictures."""

    def write(self, result: Result | Outage) -> None:
        if isinstance(result, Outage):
            return
        for ended in [
            feed for feed in self._choices if not (feed.live or feed.supplied or feed is result.feed)
        ]:
            self._finish(ended)
        if result.feed:
            self._choices.setdefault(result.feed, FrameChoice(self._frames, _packed)).offer(result)
            return
        photo = Path(result.source).absolute()
        photo = photo.parent.resolve() / photo.name
        if photo.is_file() and (self._folder in photo.parents or not self._copy_photos):
            self._add(photo, Prelabel.of(result))
        else:
            self._save(*_packed(result))

    def close(self) -> None:
        with ExitStack() as each:  # one failure must not leave the others unfinished
            each.callback(self._flush)
            for feed in reversed(self._choices):
                each.callback(self._finish, feed)

    def _label(self, image: Path, labels: Prelabel) -> None:
        raise NotImplementedError

    def _flush(self) -> None:
        """For a format that holds many pictures in a file."""

    def _write_once(self, stem: str, suffix: str, content: bytes) -> Path:
        """A second run finds its files in place, and a namesake with other content gets a number."""
        same = (file for file in numbered_files(self._folder, stem, suffix) if _holds(file, content))
        return next(same, None) or write_new(self._folder, stem, suffix, content)

    def _finish(self, feed: Feed) -> None:
        for frame in self._choices.pop(feed).chosen():
            self._save(*frame)

    def _save(self, stem: str, jpeg: bytes, labels: Prelabel) -> None:
        self._add(self._write_once(stem, ".jpg", jpeg), labels)

    def _add(self, image: Path, labels: Prelabel) -> None:
        if image not in self.pictures:  # a photo may be given twice, or under two names
            self._label(image, labels)
            self.pictures[image] = len(labels.points)


def as_jpeg(picture: Picture) -> bytes:
    """Upright and without metadata, so that every tool shows it alike."""
    Image.fromarray(picture.pixels()).save(jpeg := io.BytesIO(), "JPEG", quality=95)
    return jpeg.getvalue()


def _holds(file: Path, content: bytes) -> bool:
    return file.stat().st_size == len(content) and file.read_bytes() == content


def _packed(result: Result) -> tuple[str, bytes, Prelabel]:
    clock = result.picture.clock
    name = result.source.rpartition("://")[2] if clock else Path(result.source).stem  # a camera's is no path
    name = shortened(re.sub(r"[^\w-]+", "-", name).strip("-"), _NAME_BYTES) or "picture"
    if clock:
        name += f"-{clock:%Y%m%d-%H%M%S}-{clock.microsecond // 1000:03}"
    elif result.feed:
        name += f"-{result.frame:06}"
    return name, as_jpeg(result.picture), Prelabel.of(result)
