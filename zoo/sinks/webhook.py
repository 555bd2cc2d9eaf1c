"""POST events to an address, beside the counting, so that a slow receiver delays nothing."""

import hashlib
import itertools
import json
import logging
import queue
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

import httpx2

from crowdzoo.errors import CrowdzooError
from crowdzoo.inputs.addresses import is_web_address
from crowdzoo.inputs.logins import HOST, split_login
from crowdzoo.inputs.names import redacted
from crowdzoo.results.events import Event, duration
from crowdzoo.sinks.standing import StandingAlerts

_PAUSES = (1, 3, 10, 30)  # seconds before each further try
_AWAY = (None, 408, 429, 502, 503, 504)  # no answer, or one that is not about this alert
_TIMEOUT = 5.0
_LATE_SECONDS = 120
_JSON = {"Content-Type": "application/json"}
_MOST_WAITING = 10_000
_PASSING = ("reminder", "heartbeat")  # not worth keeping for a receiver that is away
_HARMLESS = str.maketrans("<>", "\u2039\u203a")
_log = logging.getLogger(__name__)


class Webhook:
    def __init__(
        self, address: str, *, style: str = "json", on_done: Callable[[Event], object] | None = None
    ) -> None:
        """`on_done` is told of each event that arrived or was refused for good, in place of `standing`."""
        scheme, login, rest = split_login(address.strip())
        self._address = scheme + rest
        if not is_web_address(address) or not re.match(rf"{HOST}([/?#]|$)", rest):
            raise CrowdzooError("The webhook must be an http:// or https:// address")
        self._login: Any = tuple(map(unquote, login[:-1].partition(":")[::2])) if login else None
        self.host = re.split(r"[/?]", redacted(address).partition("://")[2])[0]
        self._trust = ssl.create_default_context()  # the system's, which knows a site's own authority
        self.key = hashlib.sha256(self._address.encode()).hexdigest()[:16]
        """Tells receivers apart, without their addresses."""
        self.standing = () if on_done else StandingAlerts(self._address)
        self._style, self._on_done = style, on_done
        self.undelivered = 0
        self.failure: str | None = None
        """Why the last try failed, if it did."""
        self.tested: str | None = None
        """The id of the last test event that arrived."""
        self._waiting: queue.Queue[Event] = queue.Queue(_MOST_WAITING)
        self._closing, self._given_up = threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="crowdzoo-webhook", daemon=True)
        self._thread.start()

    def write(self, row: dict[str, Any]) -> None:
        """`row` is a result's `to_dict()`. If it has `events`, its alerts are among them."""
        for event in row.get("events", ()):
            self.send(Event.from_dict(event))
        when = {key: row[key] for key in ("frame", "time") if key in row}
        clock = datetime.fromisoformat(row["clock"]) if "clock" in row else None
        for alert in () if "events" in row else row.get("alerts", ()):
            self.send(Event.of_alert(alert, row["source"], clock, **when))

    def send(self, event: Event) -> None:
        if event.event in _PASSING and self.failure and not self._waiting.empty():
            return
        try:
            self._waiting.put_nowait(event)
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
                elif isinstance(self.standing, StandingAlerts):
                    self.standing.note(event)
                if self._on_done and not (failure and self._closing.is_set()):
                    self._on_done(event)

    def _deliver(self, event: Event) -> str | None:
        """Why the last try failed, if all did. A receiver that is away is waited for until the run ends."""
        is_last = False
        for tries in itertools.count():
            try:
                # A redirect is a failure: following one would turn the POST into a GET.
                answer = httpx2.post(
                    self._address,
                    content=json.dumps(_body(event, self._style)),
                    headers=_JSON,
                    auth=self._login,
                    timeout=_TIMEOUT,
                    verify=self._trust,
                )
                if answer.is_success:
                    self.failure, self.tested = None, event.id if event.event == "test" else self.tested
                    return None
                status, failure = answer.status_code, str(answer.status_code)
            except Exception as error:  # its message may quote the address
                status, failure = None, type(error).__name__
            self.failure = failure
            if is_last or (status not in _AWAY and (status < 500 or tries >= len(_PAUSES))):
                break
            if tries == 1:
                _log.warning("The webhook at %s fails (%s). Still trying.", self.host, failure)
            is_last = self._closing.wait(_PAUSES[min(tries, len(_PAUSES) - 1)])
        self._given_up = status is None
        return failure

    def _report(self, reason: str) -> None:
        self.undelivered += 1
        _log.error("An alert did not reach the webhook at %s: %s", self.host, reason)


def _body(event: Event, style: str) -> dict[str, Any]:
    """Chat services read markup in `text`, which holds the names of cameras and zones."""
    text = event.text
    if event.clock and (late := (datetime.now(UTC) - event.clock).total_seconds()) > _LATE_SECONDS:
        text += f" This was {duration(late)} ago."
    body = event.to_dict() | {"text": text.translate(_HARMLESS).replace("](", "] (")}
    if style != "teams":
        return body
    line = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [line]}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return body | {"type": "message", "attachments": [attachment]}
