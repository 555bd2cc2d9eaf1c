"""Import the runtimes with their usage reporting off. Nothing else imports them."""

import importlib
import os
import sys
from types import ModuleType


def import_openvino() -> ModuleType:
    # Its model converter sends an analytics event on import, and the package works without it.
    converter = "openvino.tools.ovc"
    if converter in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[converter] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        del sys.modules[converter]


def import_onnxruntime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = importlib.import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()  # Windows builds do not read the variable
    return onnxruntime
