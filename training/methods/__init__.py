"""Training methods. Each is a package with a `Method` subclass, listed here."""

from typing import Any

from crowdzoo.errors import CrowdzooError
from crowdzoo.training.methods.base import Method
from crowdzoo.training.methods.consistent_point import ConsistentPoint
from crowdzoo.training.methods.tmtb import TasteMoreTasteBetter

_METHODS: dict[str, type[Method]] = {"consistent-point": ConsistentPoint, "tmtb": TasteMoreTasteBetter}


def find_method(table: dict[str, Any]) -> type[Method]:
    if table.get("name") not in _METHODS:
        raise CrowdzooError(f"Unknown method {table.get('name')!r}. Known: {', '.join(_METHODS)}")
    return _METHODS[table["name"]]
