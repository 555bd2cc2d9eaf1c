"""Parts that join in by being there, so that a new method edits no list."""

import importlib
import pkgutil
from types import ModuleType

from crowdzoo._util.text import advice
from crowdzoo.errors import CrowdzooError


def modules_of(package: str) -> list[ModuleType]:
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [importlib.import_module(f"{package}.{module.name}") for module in found]


def subclass_named[Base](base: type[Base], package: str, key: str, wanted: object, what: str) -> type[Base]:
    """The subclass whose attribute `key` is `wanted`. It may be anywhere, but `package` is searched."""
    modules_of(package)
    known = {getattr(kind, key): kind for kind in base.__subclasses__()}
    if not isinstance(wanted, str) or wanted not in known:
        raise CrowdzooError(f"Unknown {what} {wanted!r}. {advice(str(wanted), known)}")
    return known[wanted]
