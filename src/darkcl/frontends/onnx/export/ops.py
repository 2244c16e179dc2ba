"""Each graph op as standard ONNX ops."""

from functools import singledispatch
from itertools import pairwise

import numpy as np

from darkcl.frontends.onnx.export.formulas import formula
from darkcl.frontends.onnx.export.writer import Writer
from darkcl.graph.core import Array, Op, Tensor
from darkcl.graph.expression import Expr, Pointwise, operand
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.movement import Concat, Gather, Slice, Upsample
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.softmax import Softmax
from darkcl.graph.ops.window import Window


@singledispatch
def write_op(op: Op, out: Writer, *inputs: Tensor) -> str:
    """The name of the op's output. Raises NotImplementedError if it has no ONNX form."""
    raise NotImplementedError


@write_op.register
def _pointwise(op: Pointwise, out: Writer, *inputs: Tensor) -> str:
    names = [out.value(tensor) for tensor in inputs]
    y = formula(out, op.expr, names)
    for index, name in enumerate(names):
        if not _reads(op.expr, operand(index)):  # An unused input still sets the shape of the result.
            y = out.add("Expand", y, out.add("Shape", name))
    return y


def _reads(expr: Expr, wanted: Expr) -> bool:
    return expr == wanted or any(_reads(term, wanted) for term in expr.terms)


@write_op.register
def _conv(op: Conv, out: Writer, *inputs: Tensor) -> str:
    if op != Conv(op.window, op.groups) or len(inputs) != 3:
        raise NotImplementedError
    x, weights, bias = inputs
    return out.add(
        "Conv",
        out.value(x),
        out.value(weights),
        out.floats(_known(bias).ravel()),
        kernel_shape=op.window.size,
        strides=op.window.stride,
        pads=_pads(op.window),
        dilations=[op.window.dilation] * 2,
        group=op.groups,
    )


@write_op.register
def _pool(op: Pool, out: Writer, *inputs: Tensor) -> str:
    (tensor,), window = inputs, op.window
    x, pads = out.value(tensor), _pads(window)
    if op.kind == "mean" and window == Window((tensor.shape.h, tensor.shape.w)):
        return out.add("GlobalAveragePool", x)
    too_wide = any(pad >= size for pad, size in zip(pads, window.size * 2, strict=True))  # ONNX refuses such padding.
    if window.dilation != 1 or (too_wide and op.kind == "mean"):
        raise NotImplementedError
    if too_wide:
        x = out.add("Pad", x, out.integers([0, 0, *pads[:2], 0, 0, *pads[2:]]), out.floats(np.finfo(np.float32).min))
        pads = [0] * 4
    kind = {"max": "MaxPool", "mean": "AveragePool"}[op.kind]
    return out.add(kind, x, kernel_shape=window.size, strides=window.stride, pads=pads)


def _pads(window: Window) -> list[int]:
    """Top, left, bottom and right."""
    return [*window.lead, *(both - lead for both, lead in zip(window.padding, window.lead, strict=True))]


@write_op.register
def _slice(op: Slice, out: Writer, *inputs: Tensor) -> str:
    starts, ends, axes = (out.integers([value]) for value in (op.start, op.start + op.count, 1))
    return out.add("Slice", out.value(inputs[0]), starts, ends, axes)


@write_op.register
def _concat(op: Concat, out: Writer, *inputs: Tensor) -> str:
    return out.concat([out.value(tensor) for tensor in inputs], axis=1)


@write_op.register
def _upsample(op: Upsample, out: Writer, *inputs: Tensor) -> str:
    return out.add(
        "Resize",
        out.value(inputs[0]),
        "",
        out.floats([1, 1, op.factor, op.factor]),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


@write_op.register
def _gather(op: Gather, out: Writer, *inputs: Tensor) -> str:
    x, (_, h, w, c) = inputs[0], inputs[0].shape
    pixel, channel = (_known(table)[0].transpose(2, 0, 1) for table in inputs[1:])
    flat = out.reshape(out.value(x), c * h * w)
    if (pixel < 0).any():
        flat = out.add("Pad", flat, out.integers([0, 0, 0, 1]))
    return out.add("Gather", flat, out.integers(np.where(pixel < 0, c * h * w, channel * (h * w) + pixel)), axis=1)


@write_op.register
def _softmax(op: Softmax, out: Writer, *inputs: Tensor) -> str:
    def softmax(x: str) -> str:
        return out.add("Softmax", x if op.temperature == 1 else out.add("Div", x, out.floats(op.temperature)), axis=1)

    runs = {(start, start + length) for start, length in op.runs}
    spans = list(pairwise(sorted({0, inputs[0].shape.c, *(edge for run in runs for edge in run)})))
    parts = out.split(out.value(inputs[0]), [end - start for start, end in spans], axis=1)
    return out.concat([softmax(part) if span in runs else part for span, part in zip(spans, parts, strict=True)], 1)


def _known(tensor: Tensor) -> Array:
    if tensor.constant is None:
        raise NotImplementedError
    return tensor.constant.load()
