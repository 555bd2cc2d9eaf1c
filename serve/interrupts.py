"""Ctrl-C, a closed terminal and a request to stop, taken only where no file is half written."""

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
            numbers = [
                getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
            ]
            heeded = [
                n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN
            ]  # nohup
            self._handlers = {number: signal.signal(number, self._receive) for number in heeded}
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
