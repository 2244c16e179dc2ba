"""The installed OpenCV with `darkcl.dnn` as its `dnn`, so that `from darkcl import cv2` is a script's only change."""

from importlib import import_module
from typing import Any

from darkcl import dnn
from darkcl.extras import require

__all__ = ["dnn"]


def __getattr__(name: str) -> Any:
    # OpenCV also has each class of cv2.dnn at its top, as in cv2.dnn_DetectionModel.
    if name.startswith("dnn_") and (inner := name.removeprefix("dnn_")) in dnn.__all__:
        return getattr(dnn, inner)
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    require("cv2", f"cv2.{name}", "opencv-python")
    return getattr(import_module("cv2"), name)
