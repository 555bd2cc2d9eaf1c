"""Pictures, videos and plots."""

import io
import re
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from crowdzoo._util.files import create_new, shortened, whole_or_removed, write_new
from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.addresses import Feed
from crowdzoo.inputs.saved import MARK
from crowdzoo.results.result import DrawStyle, Outage, Result
from crowdzoo.sinks.history import CountHistory

if TYPE_CHECKING:
    from crowdzoo.sinks.encoder import VideoEncoder
    from crowdzoo.sinks.recorder import Recorder

_NAME_BYTES = 190  # with room for the kind


class PictureSink:
    """A JPEG for each photo; a video and a plot of counts for each video or camera, whole on closing."""

    CAMERA_GIGABYTES = 10.0

    def __init__(
        self, folder: Path, style: DrawStyle = "points", camera_gigabytes: float = CAMERA_GIGABYTES
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._style, self._camera_bytes = folder, style, camera_gigabytes * 1e9
        self._open: dict[Feed, tuple[VideoEncoder | Recorder, CountHistory]] = {}

    def write(self, item: Result | Outage) -> None:
        for ended in [feed for feed in self._open if not feed.live and feed is not item.feed]:
            self._finish(ended)
        if isinstance(item, Result) and not item.feed:
            # Given a file, Pillow does not notice that the disk took only a part of its last write.
            item.draw(self._style).save(jpeg := io.BytesIO(), "JPEG", quality=90, comment=MARK)
            write_new(self._folder, _stem(item.source, self._style), ".jpg", jpeg.getvalue())
        elif isinstance(item, Result) and item.feed and item.feed not in self._open:
            self._open[item.feed] = self._new_video(item, item.feed), CountHistory()
        if item.feed and item.feed in self._open:
            video, history = self._open[item.feed]
            history.add(item)
            try:
                video.write(item)
            except CrowdzooError:
                del self._open[item.feed]  # its plot would fail too, and hide this error
                raise

    def close(self) -> None:
        with ExitStack() as each:  # one failure must not leave the others unfinished
            for feed in list(self._open):
                each.callback(self._finish, feed)

    def _new_video(self, first: Result, feed: Feed) -> "VideoEncoder | Recorder":
        from crowdzoo.sinks.encoder import VideoEncoder
        from crowdzoo.sinks.recorder import Recorder

        stem = _stem(feed.source, self._style, live=feed.live)
        if feed.live:
            return Recorder(self._folder, stem, self._style, self._camera_bytes)
        return VideoEncoder(create_new(self._folder, stem, ".mp4"), self._style, first)

    def _finish(self, feed: Feed) -> None:
        video, history = self._open.pop(feed)
        stem = _stem(feed.source, "counts", live=feed.live)
        with closing(video), whole_or_removed(create_new(self._folder, stem, ".png")) as file:
            history.plot(file, feed.source if feed.live else Path(feed.source).name)


def _stem(source: str, kind: str, *, live: bool = False) -> str:
    """A camera's name is no path: hall.1 and hall.2 must stay apart."""
    name = source.partition("://")[2] or (source if live and not source.startswith("/") else "")
    name = re.sub(r"\W+", "-", name).strip("-") or Path(source).stem
    return f"{shortened(name, _NAME_BYTES)}-{kind}"
