"""The work that training adds to that in cases.py."""

from darkcl.graph.autodiff.losses import DenseLoss, RegionLoss, YoloLoss
from darkcl.graph.core import DType, Op, Shape
from darkcl.graph.ops.batch_norm import AffineGradient, Moments, Normalize, NormalizeGradient, pair
from darkcl.graph.ops.training import Dropout, Interleave, LargestTap, LiveConv, PoolGradient, WeightGradient
from darkcl.graph.ops.window import Window
from darkcl.graph.precision import Precision
from darkcl.kernels.launch import OUTPUT, Site, dense

Stored = tuple[Shape, DType]

_ANCHORS = ((0.1, 0.2), (0.3, 0.25), (0.5, 0.6))


def _site(op: Op, dtype: DType, *inputs: Stored) -> Site[Op]:
    operands = tuple(dense(slot, *each) for slot, each in enumerate(inputs))
    return Site(op, operands, dense(OUTPUT, op.shape(*(shape for shape, _ in inputs)), dtype))


def training_cases(precision: Precision = Precision.FP32) -> dict[str, Site[Op]]:
    stored = precision.dtype
    x, pooled = (Shape(16, 26, 26, 256), stored), (Shape(16, 13, 13, 256), stored)
    two: Stored = pair(256), "float32"
    one: Stored = Shape(1, 1, 1, 1), "float32"
    weights: tuple[Stored, Stored] = (Shape(3, 3, 256, 256), "float32"), (Shape(256, 3, 3, 256), "int32")
    window, pool = Window((3, 3), padding=(2, 2)), Window((2, 2), (2, 2))
    layers = {
        "convolution in training": _site(LiveConv(window), stored, x, *weights),
        "weight gradient": _site(WeightGradient(window), "float32", x, x),
        "batch moments": _site(Moments(), "float32", x),
        "batch norm": _site(Normalize("leaky", 1e-5), stored, x, two, two),
        "bias and scale gradient": _site(AffineGradient("leaky", 1e-5), "float32", x, two, two, x),
        "batch norm gradient": _site(NormalizeGradient("leaky", 1e-5), stored, x, two, two, x, two),
        "maxpool's choice": _site(LargestTap(pool), stored, x),
        "pool gradient": _site(PoolGradient(pool, "max", (26, 26)), stored, pooled, pooled),
        "stride gradient": _site(Interleave((2, 2), (26, 26)), stored, pooled),
        "dropout": _site(Dropout(0.25, 3), stored, x, (Shape(x[0].n, 1, 1, 1), "float32")),
    }
    if precision is Precision.FP16:
        return layers
    truths: Stored = Shape(2, 1, 30, 5), "float32"
    yolo = YoloLoss(_ANCHORS, (1, 2), 3, iou_loss="ciou", iou_thresh=0.2)
    gaussian = YoloLoss(_ANCHORS, (1, 2), 3, gaussian=True)
    region = RegionLoss(_ANCHORS, (0, 1, 2), 3, softmax=True, rescore=True)
    return layers | {
        "yolo loss": _site(yolo, stored, (Shape(2, 5, 7, 16), stored), truths),
        "Gaussian yolo loss": _site(gaussian, stored, (Shape(2, 5, 7, 24), stored), truths),
        "dense yolo loss": _site(DenseLoss(_ANCHORS, (1, 2), 3), stored, (Shape(2, 5, 7, 16), stored), truths),
        "region loss": _site(region, stored, (Shape(2, 5, 7, 24), stored), truths, one),
    }
