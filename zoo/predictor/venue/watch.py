"""Watch a site's cameras in the background."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, Self

from crowdzoo.errors import CrowdzooError
from crowdzoo.predictor.model import Model
from crowdzoo.predictor.venue.state import VenueState, jpeg_of
from crowdzoo.predictor.venue.status import status_of
from crowdzoo.results.events import Event
from crowdzoo.results.result import Outage, Result
from crowdzoo.results.venue.site import Site
from crowdzoo.sinks.venue.store import Store
from crowdzoo.sinks.webhook import Webhook

_TICK_SECONDS, _RESTART_SECONDS = 1.0, 5.0
_ASLEEP_SECONDS = 15.0
_log = logging.getLogger(__name__)


class Venue:
    """Its methods may be called from any thread, within `watching`."""

    def __init__(self, site: Site, model: Model) -> None:
        self.site, self.cameras, self._model = site, site.cameras(), model
        self.zones = [zone for own in site.zones.values() for zone in own]
        self._addresses = site.webhook_addresses()
        self._lock, self._stopping = threading.RLock(), threading.Event()
        self._webhooks: list[tuple[Webhook, tuple[str, ...]]] = []
        self._jpegs: dict[str, tuple[Result, bytes]] = {}

    @contextmanager
    def watching(self) -> Iterator[Self]:
        with ExitStack() as ending:
            self._store = ending.enter_context(closing(Store(self.site)))
            ending.callback(self._store.flush)
            self._state = VenueState(self.site, self._store, self._tell)
            self._open_webhooks(ending)
            self._stopping, self._awake = threading.Event(), time.time()
            for work in (self._count, self._keep_time):
                thread = threading.Thread(
                    target=work, args=(self._stopping,), name="crowdzoo-venue", daemon=True
                )
                thread.start()
                ending.callback(thread.join, 3)
            ending.callback(self._stop)
            yield self

    def status(self) -> dict[str, Any]:
        with self._lock:
            status = status_of(self._state)
        hooks = [
            {"host": hook.host, "failure": hook.failure, "tested": hook.tested} for hook, _ in self._webhooks
        ]
        failing = ["The webhook at {host} fails ({failure})".format(**one) for one in hooks if one["failure"]]
        failing += [
            f"Events that did not reach the webhook at {hook.host}: {hook.undelivered}"
            for hook, _ in self._webhooks
            if hook.undelivered
        ]
        return status | {"webhooks": hooks, "problems": status["problems"] + failing}

    @property
    def is_recording(self) -> bool:
        return self._store.failure is None

    def latest(self, camera: str) -> Result | Outage | None:
        return self._state.cameras[camera].item if camera in self.site.zones else None

    def picture(self, camera: str) -> bytes | None:
        """The camera's last picture as a JPEG, with its points and zones."""
        if camera not in self.site.zones or not (result := self._state.cameras[camera].pictured):
            return None
        drawn = self._jpegs.get(camera)
        if not drawn or drawn[0] is not result:
            is_blurred = self._state.monitor.cameras[camera].fault == "degraded"  # its points mean nothing
            drawn = self._jpegs[camera] = result, jpeg_of(result, marked=not is_blurred)
        return drawn[1]

    def acknowledge(self, incident: str, by: str = "") -> None:
        """Someone is dealing with it: its reminders stop, and it stands until it is over."""
        with self._lock:
            self._state.acknowledge(incident, by)

    def accept_view(self, camera: str) -> None:
        """The camera is to be counted as it now points."""
        with self._lock:
            if camera not in self.site.zones or not (lens := self._state.monitor.cameras[camera].lens):
                raise CrowdzooError("There is no such camera, or its view is not checked")
            lens.accept()

    def send_test(self) -> Event:
        with self._lock:
            self._state.announce(event := Event("test", f"This is a test of the alerts of {self.site.name}."))
        return event

    def _open_webhooks(self, ending: ExitStack) -> None:
        self._webhooks = []
        for number, (address, own) in enumerate(
            zip(self._addresses, self.site.settings.webhooks, strict=True)
        ):
            webhook = Webhook(address, style=own.style, on_done=partial(self._delivered, number))
            self._webhooks.append((ending.enter_context(closing(webhook)), own.events))
            with self._lock:
                for event in self._store.undelivered(webhook.key):
                    if event.event in own.events:
                        webhook.send(event)

    def _delivered(self, number: int, event: Event) -> None:
        with self._lock:
            self._store.note_delivery(self._webhooks[number][0].key, event)
            self._store.flush()

    def _tell(self, event: Event) -> None:
        if event.event not in ("reminder", "heartbeat"):
            _log.warning("%s", event.text)
        for webhook, wanted in self._webhooks:
            if event.event in wanted or event.event == "test":
                webhook.send(event)

    def _stop(self) -> None:
        with self._lock:  # so that neither thread writes after this
            self._stopping.set()

    def _count(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            with self._lock:
                raised = {
                    (name, zone) for name, zone, kind in self._state.standing if zone and kind == "limit"
                }
            items = self._model.stream(
                self.cameras,
                zones=self.zones,
                frozen_after=self.site.settings.frozen_after,
                wait_for_cameras=True,
                standing=raised,
                on_error=_log.error,
            )
            try:
                with closing(items):
                    for item in items:
                        with self._lock:
                            if stopping.is_set():
                                return
                            self._note_sleep()
                            self._state.follow(item)
            except Exception as error:  # whatever it is, the night must be watched again
                _log.error("Counting failed, and will begin again: %s", error)
                stopping.wait(_RESTART_SECONDS)

    def _keep_time(self, stopping: threading.Event) -> None:
        while not stopping.wait(_TICK_SECONDS):
            with self._lock:
                if stopping.is_set():
                    return
                try:
                    self._note_sleep()
                    self._state.tick()
                except Exception as error:  # or reminders and the history would end in silence
                    _log.error("Keeping time failed, and will be tried again: %s", error)

    def _note_sleep(self) -> None:
        """A machine that slept was not watching, and the report must say so."""
        awake, self._awake = self._awake, time.time()
        if self._awake - awake > _ASLEEP_SECONDS:
            with suppress(sqlite3.Error):  # the next flush tells of it
                self._store.begin_run()
