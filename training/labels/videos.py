"""Videos as unlabelled images."""

import io
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from crowdzoo._util.files import write_new
from crowdzoo.errors import ImageError
from crowdzoo.inputs.addresses import is_video_file, is_web_address
from crowdzoo.inputs.sources import Source

_FRAMES_PER_VIDEO = 200


@contextmanager
def videos_as_images(sources: Sequence[Source]) -> Iterator[list[Any]]:
    """The sources, with each video replaced by a temporary folder of frames from all over it."""
    with tempfile.TemporaryDirectory() as scratch:
        found: list[Any] = list(sources)
        for place, source in enumerate(found):
            if isinstance(source, str) and is_video_file(source) and not is_web_address(source):
                found[place] = _unpack(source, Path(scratch, str(place), Path(source).name))
        yield found


def _unpack(video: str, folder: Path) -> Path:
    from crowdzoo.inputs.video.recordings import spread_frames

    folder.mkdir(parents=True)
    for frame in spread_frames(video, _FRAMES_PER_VIDEO):
        Image.fromarray(frame.pixels()).save(jpeg := io.BytesIO(), "JPEG", quality=95)
        write_new(folder, str(frame.frame), ".jpg", jpeg.getvalue())
    if not any(folder.iterdir()):
        raise ImageError(video, "no frame of it could be decoded")
    return folder
