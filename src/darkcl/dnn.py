"""OpenCV 4's `cv2.dnn`, for Darknet models. It needs no OpenCV. See docs/migrating.md."""

from darkcl.compat.opencv.blobs import blobFromImage, blobFromImages
from darkcl.compat.opencv.models import ClassificationModel, DetectionModel, Model
from darkcl.compat.opencv.net import Net, readNet, readNetFromDarknet
from darkcl.compat.opencv.nms import NMSBoxes, NMSBoxesBatched

DNN_BACKEND_DEFAULT = 0
DNN_BACKEND_HALIDE = 1
DNN_BACKEND_INFERENCE_ENGINE = 2
DNN_BACKEND_OPENCV = 3
DNN_BACKEND_VKCOM = 4
DNN_BACKEND_CUDA = 5
DNN_BACKEND_WEBNN = 6
DNN_BACKEND_TIMVX = 7
DNN_BACKEND_CANN = 8

DNN_TARGET_CPU = 0
DNN_TARGET_OPENCL = 1
DNN_TARGET_OPENCL_FP16 = 2
DNN_TARGET_MYRIAD = 3
DNN_TARGET_VULKAN = 4
DNN_TARGET_FPGA = 5
DNN_TARGET_CUDA = 6
DNN_TARGET_CUDA_FP16 = 7
DNN_TARGET_HDDL = 8
DNN_TARGET_NPU = 9
DNN_TARGET_CPU_FP16 = 10

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "Model",
    "NMSBoxes",
    "NMSBoxesBatched",
    "Net",
    "blobFromImage",
    "blobFromImages",
    "readNet",
    "readNetFromDarknet",
]
__all__ += [name for name in dir() if name.startswith("DNN_")]
