"""Ctrl-C, a closed terminal and a request to stop, taken only where no file is half written."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self


class Interrupts:
    """Until `begin_writing`, a signal ends the process at once: an exception would garble an import."""

    def __init__(self, *, watching: bool = False) -> None:
        self.watching = watching
        """Whether only cameras are left. They have no end, so a request to stop them is no failure."""
        self._writing = self._holding = False
        self._received: int | None = None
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

    def __exit__(self, kind: type[BaseException] | None, *failure: object) -> bool:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        return kind is KeyboardInterrupt and self._is_proper_end()

    def begin_writing(self) -> None:
        self._writing = True

    def hold_from_now(self) -> None:
        self._holding = True

    @contextmanager
    def held(self) -> Iterator[None]:
        self._holding = True
        yield
        self._holding = False
        if self._received:
            self._receive(self._received)

    def _is_proper_end(self) -> bool:
        return self.watching and self._received == signal.SIGTERM

    def _receive(self, number: int, frame: FrameType | None = None) -> None:
        self._received = self._received or number
        if not self._writing:
            os._exit(0 if self._is_proper_end() else 130)
        if not self._holding:
            self._holding = True  # an impatient second one must not break the closing of the files
            raise KeyboardInterrupt
