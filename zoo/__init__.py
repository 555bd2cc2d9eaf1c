"""Count a crowd and mark every head.

import crowdzoo

result = crowdzoo.load().predict("photo.jpg")
print(result.count, result.points)
"""

from crowdzoo.catalogue import list_models
from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.model import Model, load
from crowdzoo.result import Result

__all__ = ["CrowdzooError", "ImageError", "Model", "Result", "list_models", "load"]
