"""Darknet on any OpenCL device.

The names in `__all__` are public, and so are the modules `cv2`, `darknet` and `dnn`, which load at their first use.
"""

from importlib import import_module
from types import ModuleType

from darkcl.errors import DarkclError, DarkclWarning, DeviceError, FormatError, ImageError, UsageError
from darkcl.network import Network, load
from darkcl.video.detection import Frame, detect_video
from darkcl.vision.results import Classification, Detections

__version__ = "0.1.0"

__all__ = [
    "Classification",
    "DarkclError",
    "DarkclWarning",
    "Detections",
    "DeviceError",
    "FormatError",
    "Frame",
    "ImageError",
    "Network",
    "UsageError",
    "detect_video",
    "load",
]


def __getattr__(name: str) -> ModuleType:
    if name not in ("cv2", "darknet", "dnn"):
        raise AttributeError(f"module 'darkcl' has no attribute {name!r}")
    return import_module(f"darkcl.{name}")
