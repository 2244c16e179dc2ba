"""The installed OpenCV with `darkcl.dnn` as its `dnn`, so that `from darkcl import cv2` is a script's only change."""

import sys
from contextlib import suppress
from typing import Any

from darkcl import dnn
from darkcl.compat.opencv.installed import NoOpenCVError, opencv

sys.modules[f"{__name__}.dnn"] = dnn  # For `from darkcl.cv2.dnn import readNet`.


def __getattr__(name: str) -> Any:
    if name == "__all__":  # For `from darkcl.cv2 import *`.
        return __dir__()
    # OpenCV also has each class of cv2.dnn at its top, as in cv2.dnn_DetectionModel.
    if name.startswith("dnn_") and hasattr(dnn, inner := name.removeprefix("dnn_")):
        return getattr(dnn, inner)
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    return getattr(opencv(f"cv2.{name}"), name)


def __dir__() -> list[str]:
    with suppress(NoOpenCVError):
        return [name for name in dir(opencv("dir")) if not name.startswith("_")]
    return ["dnn"]
