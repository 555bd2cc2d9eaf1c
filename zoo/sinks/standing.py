"""The cameras' alerts that a receiver was told of and that still stand, kept from one run to the next."""

import hashlib
import json
import logging
import os
from pathlib import Path

from crowdzoo.models.stored import home_folder
from crowdzoo.results.events import Event
from crowdzoo.results.monitor import OFFLINE


class StandingAlerts:
    """A set of (camera, zone). Each is an empty file, which takes no room and is never half written."""

    def __init__(self, receiver: str) -> None:
        self._receiver, self._folder = receiver, home_folder() / "alerts"
        self._change(None, raised=False)  # now, since a new folder does take room

    def __contains__(self, camera_and_zone: object) -> bool:
        return os.path.lexists(self._file(camera_and_zone))

    def note(self, event: Event) -> None:
        """Only a camera's events have a clock. A file is counted afresh by each run."""
        if event.clock and event.event in ("raised", "cleared", "offline", "online"):
            self._change((event.source, event.zone or OFFLINE), raised=event.event in ("raised", "offline"))

    def _change(self, key: object, *, raised: bool) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            if raised:
                self._file(key).touch()
            else:
                self._file(key).unlink(missing_ok=True)
        except OSError as error:  # the alerts themselves must still go out
            logging.getLogger(__name__).error(
                "Alerts will not outlast a restart: %s: %s. Set CROWDZOO_HOME.", self._folder, error.strerror
            )

    def _file(self, key: object) -> Path:
        return self._folder / hashlib.sha256(json.dumps([self._receiver, key]).encode()).hexdigest()
