"""Darknet on any OpenCL device. The names in `__all__` are public; the other modules under this one are not."""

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
