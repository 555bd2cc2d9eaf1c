"""POST alerts to an address, beside the counting, so that a slow receiver delays nothing."""

import base64
import json
import logging
import queue
import re
import threading
import urllib.request
from typing import Any
from urllib.parse import unquote

from crowdzoo.errors import CrowdzooError
from crowdzoo.video.addresses import is_web_address, split_login

_PAUSES = (1, 3, 10, 30)  # seconds before each further try
_TIMEOUT = 5.0
_MOST_WAITING = 10_000


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> None:
        """Following one would turn the POST into a GET, and lose the alert without a word."""


class Webhook:
    def __init__(self, address: str) -> None:
        scheme, login, rest = split_login(address.strip())
        self._address, self._headers = scheme + rest, {"Content-Type": "application/json"}
        self._host = re.split(r"[/?#]", rest)[0]  # the path is often the secret
        if not is_web_address(address) or not re.fullmatch(r"([\w.-]+|\[[\w:]+\])(:\d+)?", self._host):
            raise CrowdzooError("The webhook must be an http:// or https:// address")
        if login:
            self._headers["Authorization"] = (
                f"Basic {base64.b64encode(unquote(login[:-1]).encode()).decode()}"
            )
        self._opener = urllib.request.build_opener(_NoRedirects)
        self.undelivered = 0
        self._waiting: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._closing, self._given_up = threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="crowdzoo-webhook", daemon=True)
        self._thread.start()

    def write(self, row: dict[str, Any]) -> None:
        """`row` is a result's `to_dict()`."""
        for alert in row.get("alerts", ()):
            if self._waiting.qsize() >= _MOST_WAITING:
                self._report("too many are waiting")
            else:
                self._waiting.put(
                    {key: row[key] for key in ("source", "frame", "time", "clock") if key in row} | alert
                )

    def close(self) -> None:
        """What is waiting is still sent, unless the receiver fails again."""
        self._closing.set()
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        while event := self._waiting.get():
            failure = "the receiver is down" if self._given_up else self._deliver(event)
            if failure is not None:
                self._report(failure)

    def _deliver(self, event: dict[str, Any]) -> str | None:
        """Why the last try failed, if all did."""
        for pause in (0, *_PAUSES):
            last_try = self._closing.wait(pause)
            failure = self._post(event)
            if failure is None:
                break
            if last_try:
                self._given_up = True
                break
        return failure

    def _post(self, event: dict[str, Any]) -> str | None:
        try:
            request = urllib.request.Request(self._address, json.dumps(event).encode(), self._headers)
            self._opener.open(request, timeout=_TIMEOUT).close()
        except Exception as error:  # urllib's and http.client's share no base, and some quote the address
            return str(getattr(error, "code", None) or getattr(error, "reason", type(error).__name__))
        return None

    def _report(self, reason: str) -> None:
        self.undelivered += 1
        logging.getLogger(__name__).error("An alert did not reach the webhook at %s: %s", self._host, reason)
