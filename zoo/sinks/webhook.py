"""POST alerts to an address, beside the counting, so that a slow receiver delays nothing."""

import itertools
import json
import logging
import queue
import re
import ssl
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import httpx2

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.addresses import is_web_address
from crowdzoo.inputs.logins import HOST, split_login
from crowdzoo.inputs.names import redacted
from crowdzoo.sinks.standing import StandingAlerts

_PAUSES = (1, 3, 10, 30)  # seconds before each further try
_AWAY = (None, 408, 429, 502, 503, 504)  # no answer, or one that is not about this alert
_TIMEOUT = 5.0
_JSON = {"Content-Type": "application/json"}
_MOST_WAITING = 10_000
_log = logging.getLogger(__name__)


class Webhook:
    def __init__(self, address: str) -> None:
        scheme, login, rest = split_login(address.strip())
        self._address = scheme + rest
        if not is_web_address(address) or not re.match(rf"{HOST}([/?#]|$)", rest):
            raise CrowdzooError("The webhook must be an http:// or https:// address")
        self._login: Any = tuple(map(unquote, login[:-1].partition(":")[::2])) if login else None
        self._host = re.split(r"[/?]", redacted(address).partition("://")[2])[0]
        self._trust = ssl.create_default_context()  # the system's, which knows a site's own authority
        self.standing = StandingAlerts(self._address)
        self.undelivered = 0
        self._waiting: queue.Queue[dict[str, Any]] = queue.Queue(_MOST_WAITING)
        self._closing, self._given_up = threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="crowdzoo-webhook", daemon=True)
        self._thread.start()

    def write(self, row: dict[str, Any]) -> None:
        """`row` is a result's `to_dict()`."""
        where = {key: row[key] for key in ("source", "frame", "time", "clock") if key in row}
        for alert in row.get("alerts", ()):
            try:
                self._waiting.put_nowait(where | alert)
            except queue.Full, queue.ShutDown:
                self._report("too many are waiting, or the run has ended")

    def close(self) -> None:
        """What is waiting is still sent, unless the receiver is away."""
        self._closing.set()
        self._waiting.shutdown()
        self._thread.join()

    def _work(self) -> None:
        with suppress(queue.ShutDown):
            while event := self._waiting.get():
                if failure := "the receiver is away" if self._given_up else self._deliver(event):
                    self._report(failure)
                elif "clock" in event:  # a camera's; a file is counted afresh by each run
                    self.standing.record(event["source"], event["zone"], raised=event["event"] == "raised")

    def _deliver(self, event: dict[str, Any]) -> str | None:
        """Why the last try failed, if all did. A receiver that is away is waited for until the run ends."""
        is_last = False
        for tries in itertools.count():
            try:
                # A redirect is a failure: following one would turn the POST into a GET.
                answer = httpx2.post(
                    self._address,
                    content=json.dumps(event),
                    headers=_JSON,
                    auth=self._login,
                    timeout=_TIMEOUT,
                    verify=self._trust,
                )
                if answer.is_success:
                    return None
                status, failure = answer.status_code, str(answer.status_code)
            except Exception as error:  # its message may quote the address
                status, failure = None, type(error).__name__
            if is_last or (status not in _AWAY and (status < 500 or tries >= len(_PAUSES))):
                break
            if tries == 1:
                _log.warning("The webhook at %s fails (%s). Still trying.", self._host, failure)
            is_last = self._closing.wait(_PAUSES[min(tries, len(_PAUSES) - 1)])
        self._given_up = status is None
        return failure

    def _report(self, reason: str) -> None:
        self.undelivered += 1
        _log.error("An alert did not reach the webhook at %s: %s", self._host, reason)
