"""Count a crowd and mark every head.

import crowdzoo

result = crowdzoo.load().predict("photo.jpg")
print(result.count, result.points)
"""

from crowdzoo.catalogue import list_models
from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.model import Model, load
from crowdzoo.result import Outage, Result
from crowdzoo.video.addresses import Camera
from crowdzoo.zones import Zone

__all__ = [
    "Camera",
    "CrowdzooError",
    "ImageError",
    "Model",
    "Outage",
    "Result",
    "Zone",
    "list_models",
    "load",
]
