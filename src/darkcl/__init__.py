"""Darknet on any OpenCL device.

The names in `__all__` are public, and so are the modules `blas`, `cv2`, `darknet` and `dnn`, which load at first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from darkcl.errors import DarkclError, DarkclWarning, DeviceError, FormatError, ImageError, TrainingError, UsageError
from darkcl.network import Network, load
from darkcl.video.detection import Frame, detect_video
from darkcl.vision.results import Classification, Detections

if TYPE_CHECKING:  # Most programs only run models, so training loads at its first use too.
    from darkcl.training.interface import train
    from darkcl.training.session import TrainingStep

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
    "TrainingError",
    "TrainingStep",
    "UsageError",
    "detect_video",
    "load",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in ("train", "TrainingStep"):
        return getattr(import_module("darkcl.training.interface"), name)
    if name not in ("blas", "cv2", "darknet", "dnn"):
        raise AttributeError(f"module 'darkcl' has no attribute {name!r}")
    return import_module(f"darkcl.{name}")
