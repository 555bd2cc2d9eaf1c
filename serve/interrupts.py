"""Ctrl-C, and a service manager's request to stop, taken only where no file is half written."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupts:
    def __init__(self) -> None:
        self._holding = self._waiting = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {
                number: signal.signal(number, self._receive) for number in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *failure: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def hold_from_now(self) -> None:
        self._holding = True

    @contextmanager
    def held(self) -> Iterator[None]:
        self._holding = True
        yield
        self._holding = False
        if self._waiting:
            self._receive()

    def _receive(self, *arguments: object) -> None:
        self._waiting = True
        if not self._holding:
            self._holding = True  # an impatient second one must not break the closing of the files
            raise KeyboardInterrupt
