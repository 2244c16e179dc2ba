"""OpenCV 4's `cv2.dnn`. See docs/migrating.md.

Darknet and ONNX models run on darkcl, and need no OpenCV. Other models, and names not listed here, go to OpenCV.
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
from darkcl.compat.opencv.models import (
    ClassificationModel,
    DetectionModel,
    KeypointsModel,
    Model,
    SegmentationModel,
)
from darkcl.compat.opencv.models import accepting_our_net as _accepting_our_net
from darkcl.compat.opencv.net import Net, getAvailableTargets
from darkcl.compat.opencv.nms import NMSBoxes, NMSBoxesBatched, softNMSBoxes
from darkcl.compat.opencv.reading import readNet, readNetFromDarknet, readNetFromONNX

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "Image2BlobParams",
    "KeypointsModel",
    "Model",
    "NMSBoxes",
    "NMSBoxesBatched",
    "Net",
    "SegmentationModel",
    "blobFromImage",
    "blobFromImageWithParams",
    "blobFromImages",
    "blobFromImagesWithParams",
    "getAvailableTargets",
    "imagesFromBlob",
    "readNet",
    "readNetFromDarknet",
    "readNetFromONNX",
    "softNMSBoxes",
]
__all__ += [name for name in dir(constants) if not name.startswith("_")]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    theirs = getattr(opencv(f"dnn.{name} is not part of darkcl, and").dnn, name)
    return _accepting_our_net(theirs) if name.startswith(("TextDetectionModel_", "TextRecognitionModel")) else theirs


def __dir__() -> list[str]:
    with suppress(NoOpenCVError):
        return list({*__all__, *(name for name in dir(opencv("dir").dnn) if not name.startswith("_"))})
    return __all__
