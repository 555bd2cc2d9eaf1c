"""Count a crowd and mark every head.

import crowdzoo

result = crowdzoo.load().predict("photo.jpg")
print(result.count, result.points)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crowdzoo.catalogue import list_models
    from crowdzoo.errors import CrowdzooError, ImageError
    from crowdzoo.inputs.addresses import Camera
    from crowdzoo.predictor.model import Model, load
    from crowdzoo.predictor.session import Session
    from crowdzoo.results.result import Outage, Result
    from crowdzoo.results.zones import Line, Zone

__all__ = [
    "Camera",
    "CrowdzooError",
    "ImageError",
    "Line",
    "Model",
    "Outage",
    "Result",
    "Session",
    "Zone",
    "list_models",
    "load",
]
_MODULES = ("errors", "inputs.addresses", "results.zones", "catalogue", "results.result", "predictor.model")


def __getattr__(name: str) -> Any:
    """Names are imported at first use, so that the command is ready for Ctrl-C before NumPy loads."""
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"crowdzoo.{module}"), name, None):
            return found
    if name in ("catalogue", "density", "errors", "scenes"):
        return import_module(f"crowdzoo.{name}")
    raise AttributeError(f"module 'crowdzoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
