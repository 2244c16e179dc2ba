"""The layouts of ONNX vision models: how each family of exports takes pictures, and what its outputs mean."""

from dataclasses import dataclass, replace
from typing import Literal

from darkcl.graph.ops.decode import BoxCoding
from darkcl.graph.ops.resize import PixelCoding
from darkcl.model import Preprocessing, Task

STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32)  # Of a YOLO's grids: the usual ones, P6's and P2's.


@dataclass(frozen=True)
class Layout:
    task: Task  # A detector that also outputs prototypes is a segmenter.
    preprocessing: Preprocessing
    # How the outputs become one row for each box:
    #   rows      (batch, boxes, channels) already.
    #   columns   (batch, channels, boxes), or rows if it is longer that way.
    #   grids     Rows whose boxes still count from their cells, in strides.
    #   queries   Boxes and class logits, apart.
    #   ranked    Labels, boxes and scores, apart.
    #   scores    No boxes: (batch, classes).
    form: Literal["rows", "columns", "grids", "queries", "ranked", "scores"]
    coding: BoxCoding | None = None  # Its anchor, classes and extra channels are filled in for each file.
    in_pixels: bool = True  # Otherwise boxes are fractions of the input.
    letterbox: bool = False
    needs_nms: bool = False
    clipped: bool = True
    softmax: bool = False  # Whether scores need one. For a detector, the last class then means "no object".


IMAGENET = PixelCoding("pillow", mean=(123.675, 116.28, 103.53), deviation=(58.395, 57.12, 57.375))

_PLAIN = PixelCoding("pillow")
_ULTRALYTICS = Preprocessing(PixelCoding("opencv", border=114))
_YOLOX = Preprocessing(PixelCoding("opencv", deviation=(1.0,), border=114, bgr=True), centred=False)

_BEST = BoxCoding((), 0, False, False, sizes="plain", boxes="centre", scores="best", objectness=False)
_GATED = replace(_BEST, objectness=True)
_LABELLED = replace(_BEST, scores="labelled", boxes="corners")
_LOGITS = replace(_BEST, scores="every", raw_scores=True)

_YOLOV8 = Layout("detect", _ULTRALYTICS, "columns", _BEST, letterbox=True, needs_nms=True)
_END_TO_END = Layout("detect", _ULTRALYTICS, "rows", _LABELLED, letterbox=True)
_RT_DETR = Layout("detect", Preprocessing(_PLAIN), "queries", _LOGITS, in_pixels=False, clipped=False)
_ULTRALYTICS_DETR = Layout("detect", _ULTRALYTICS, "rows", _BEST, in_pixels=False, clipped=False)

LAYOUTS: dict[str, Layout] = {
    "yolov5": replace(_YOLOV8, form="rows", coding=_GATED),
    "yolov5-cls": Layout("classify", Preprocessing(replace(IMAGENET, sampling="opencv")), "scores", softmax=True),
    "yolov8": _YOLOV8,
    "yolov8-pose": replace(_YOLOV8, task="pose"),
    "yolov8-obb": replace(_YOLOV8, task="obb"),
    "yolov8-cls": Layout("classify", Preprocessing(_PLAIN), "scores", softmax=True),
    # Also any of Ultralytics' exports with NMS built in.
    "yolo26": _END_TO_END,
    "yolo26-pose": replace(_END_TO_END, task="pose"),
    "yolo26-obb": replace(_END_TO_END, task="obb", coding=replace(_LABELLED, boxes="centre")),
    "yolox": Layout("detect", _YOLOX, "grids", _GATED, letterbox=True, needs_nms=True),
    "yolox-decoded": Layout("detect", _YOLOX, "rows", _GATED, letterbox=True, needs_nms=True),
    "detr": replace(_RT_DETR, preprocessing=Preprocessing(IMAGENET), coding=_BEST, softmax=True),
    "rt-detr": _RT_DETR,
    "rf-detr": replace(_RT_DETR, preprocessing=Preprocessing(IMAGENET)),
    "rt-detr-ultralytics": _ULTRALYTICS_DETR,
    "rt-detr-ultralytics-topk": replace(_ULTRALYTICS_DETR, coding=replace(_LABELLED, boxes="centre")),
    # Also D-FINE, and RT-DETR from its authors.
    "deim": Layout("detect", Preprocessing(_PLAIN), "ranked", _LABELLED, clipped=False),
    "deim-dinov3": Layout("detect", Preprocessing(IMAGENET), "ranked", _LABELLED, clipped=False),
    "imagenet": Layout("classify", Preprocessing(IMAGENET, crop=0.875), "scores", softmax=True),
    "imagenet-tf": Layout(
        "classify", Preprocessing(PixelCoding("pillow", (127.5,), (127.5,)), crop=0.875), "scores", softmax=True
    ),
    "darkcl": Layout(
        "detect",
        Preprocessing(),
        "rows",
        replace(_GATED, scores="every", gate_only=True),
        in_pixels=False,
        needs_nms=True,
        clipped=False,
    ),
    "darkcl-cls": Layout("classify", Preprocessing(), "scores"),
}


def strides_for(boxes: int | None, height: int, width: int) -> tuple[int, ...] | None:
    """Those of the grids that have this many cells in all."""
    return next((each for each in STRIDES if sum(-height // s * (-width // s) for s in each) == boxes), None)
