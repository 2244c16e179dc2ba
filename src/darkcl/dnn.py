"""OpenCV 4's `cv2.dnn`. See docs/migrating.md.

Darknet models run on darkcl, and need no OpenCV. Other models, and any name not listed here, go to the installed one.
"""

from contextlib import suppress
from typing import Any

from darkcl.compat.opencv import constants
from darkcl.compat.opencv.blobs import (
    Image2BlobParams,
    blobFromImage,
    blobFromImages,
    blobFromImagesWithParams,
    blobFromImageWithParams,
    imagesFromBlob,
)
from darkcl.compat.opencv.constants import *  # noqa: F403
from darkcl.compat.opencv.installed import NoOpenCVError, opencv
from darkcl.compat.opencv.models import ClassificationModel, DetectionModel, Model
from darkcl.compat.opencv.net import Net, getAvailableTargets
from darkcl.compat.opencv.nms import NMSBoxes, NMSBoxesBatched, softNMSBoxes
from darkcl.compat.opencv.reading import readNet, readNetFromDarknet

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "Image2BlobParams",
    "Model",
    "NMSBoxes",
    "NMSBoxesBatched",
    "Net",
    "blobFromImage",
    "blobFromImageWithParams",
    "blobFromImages",
    "blobFromImagesWithParams",
    "getAvailableTargets",
    "imagesFromBlob",
    "readNet",
    "readNetFromDarknet",
    "softNMSBoxes",
]
__all__ += [name for name in dir(constants) if not name.startswith("_")]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(opencv(f"dnn.{name} is not part of darkcl, and").dnn, name)


def __dir__() -> list[str]:
    with suppress(NoOpenCVError):
        return list({*__all__, *(name for name in dir(opencv("dir").dnn) if not name.startswith("_"))})
    return __all__
