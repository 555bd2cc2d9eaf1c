"""What the operator offers: models, cameras and zones. Visitors choose among these by name alone."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from crowdzoo import Camera, CrowdzooError, ImageError, Model, Outage, Result, Zone
from crowdzoo.errors import TooLargeError
from crowdzoo.inputs.addresses import FROZEN_AFTER
from crowdzoo.inputs.picture import ImageInput, Picture
from crowdzoo.predictor.venue import Venue
from crowdzoo.results.monitor import Monitor
from crowdzoo.sinks.webhook import Webhook

MAX_PIXELS = 110_000_000
_STALE_SECONDS = 15.0


class Service:
    def __init__(
        self,
        models: Sequence[Model],
        cameras: Sequence[Camera] = (),
        zones: Sequence[Zone] = (),
        webhook: Webhook | None = None,
        *,
        camera_rate: float = 2.0,
        frozen_after: float = FROZEN_AFTER,
        monitor: Monitor | None = None,
        venue: Venue | None = None,
    ) -> None:
        """A `venue` watches the cameras itself."""
        self.models = {model.config.name: model for model in models}
        self.cameras = {camera.name: camera for camera in cameras}
        if len(self.models) < len(models) or len(self.cameras) < len(cameras):
            raise CrowdzooError("Two models, or two cameras, have the same name")
        self.zones, self.frozen_after = list(zones), frozen_after
        self._latest: dict[str, tuple[float, Result | Outage]] = {}
        self._webhook, self._period = webhook, 1 / camera_rate
        self._monitor, self.venue = monitor or Monitor(), venue

    def model(self, name: str | None) -> Model:
        """With no name, the first, which also counts the cameras."""
        if name is not None and name not in self.models:
            raise CrowdzooError(f"This server offers only these models: {', '.join(self.models)}")
        return self.models[name or next(iter(self.models))]

    def latest(self, camera: str) -> Result | Outage | None:
        """None before its first frame, and if counting has stopped: an old count must not pass as new."""
        if self.venue:
            return self.venue.latest(camera)
        when, item = self._latest.get(camera, (0, None))
        return item if time.monotonic() - when < _STALE_SECONDS + 2 * self._period else None

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self.venue:
            with self.venue.watching():
                yield
            return
        stopping = threading.Event()
        thread = threading.Thread(target=self._watch, args=(stopping,), name="crowdzoo-cameras", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join(3)

    def _watch(self, stopping: threading.Event) -> None:
        log = logging.getLogger(__name__)
        items = self.model(None).stream(
            [replace(camera, rate=1 / self._period) for camera in self.cameras.values()],
            zones=self.zones,
            frozen_after=self.frozen_after,
            wait_for_cameras=True,
            standing=self._webhook.standing if self._webhook else (),
            on_error=log.error,
        )
        with closing(items):
            for counted in items:
                item, events = self._monitor.follow(counted)
                if isinstance(item, Outage) and not isinstance(self.latest(item.source), Outage):
                    log.warning("%s: %s", item.source, item.reason)
                self._latest[item.source] = time.monotonic(), item
                if self._webhook:
                    for event in events:
                        self._webhook.send(event)
                if stopping.is_set():
                    return


def open_upload(content: ImageInput, name: str, scale: float | None = None) -> Picture:
    """Under the visitor's name for it, so that no answer gives away a path of the server's."""
    if content == b"":
        raise ImageError(name, "the upload is empty")
    picture = Picture(content, source=name)
    if picture.width * picture.height * max(1, scale or 1) ** 2 > MAX_PIXELS:
        raise TooLargeError(name, f"over this server's limit of {MAX_PIXELS // 10**6} megapixels")
    return picture
