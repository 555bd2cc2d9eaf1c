"""How the page's scripts reach Python: `call("photo.count", {...})` runs that tab's marked method."""

import inspect
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError, validate_call

from crowdzoo import CrowdzooError, ImageError

ModelNames = Annotated[list[str], Field(min_length=1, max_length=2)]
Answer = dict[str, Any]

BUSY = "The server is busy. Try again in a moment"
_WAITING_SECONDS = 30


def offered[Method: Callable[..., Answer]](method: Method) -> Method:
    """The page may call it, with arguments of the annotated types."""
    checked: Any = validate_call(method)
    checked.is_offered = True
    return checked


def dispatcher(**parts: object) -> Callable[[str, dict], dict]:
    methods = {
        f"{prefix}.{name}": method
        for prefix, part in parts.items()
        for name, method in inspect.getmembers(part, lambda member: hasattr(member, "is_offered"))
    }

    def answer(name: str, arguments: dict) -> dict:
        if not isinstance(name, str) or name not in methods or not isinstance(arguments, dict):
            return {"error": "The server does not know this request. Reload the page."}
        try:
            return methods[name](**arguments)
        except ValidationError as error:
            first = error.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except ImageError as error:
            reason = f"{Path(error.source).name}: {error.reason}"
        except CrowdzooError as error:
            reason = str(error)
        except OSError as error:
            logging.getLogger(__name__).error("%s", error)
            reason = f"The server could not store it: {error.strerror}"
        return {"error": f"{reason.removesuffix('.')}."}

    return answer


class Turns:
    """So many calls at once, which bounds the memory that decoded pictures take."""

    def __init__(self, at_once: int) -> None:
        self._free = threading.Semaphore(at_once)

    @contextmanager
    def take(self) -> Iterator[None]:
        if not self._free.acquire(timeout=_WAITING_SECONDS):
            raise CrowdzooError(BUSY)
        try:
            yield
        finally:
            self._free.release()
