"""One list of awkward sites. It drives the value tests on every driver, and the compile-only checks."""

from dataclasses import replace

import numpy as np

from darkcl.graph.activations import ACTIVATIONS, named
from darkcl.graph.core import Sampler, Shape
from darkcl.graph.expression import COPY, Pointwise, apply, operand
from darkcl.graph.layout import Layout
from darkcl.graph.ops.conv import Bottleneck, Conv, PooledConv, SeparableConv
from darkcl.graph.ops.decode import BoxCoding, Decode
from darkcl.graph.ops.movement import Gather, Upsample
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.resize import PixelCoding, Resize
from darkcl.graph.ops.selection import Suppress, TopK
from darkcl.graph.ops.softmax import Softmax
from darkcl.graph.ops.strided import Lookup, Strided
from darkcl.graph.ops.window import Window
from darkcl.graph.primitives import EXTRA
from darkcl.kernels.launch import OUTPUT, Site, dense, round_up


def view(slot, shape, offset=0, planar=False):
    """Activations lie among other channels, as they do in a concatenation."""
    operand = dense(slot, Shape(*shape))
    return (
        replace(operand, planar=True)
        if planar
        else replace(operand, offset=offset, pitch=round_up(offset + shape[3], 8))
    )


def site(op, *inputs, offset=0, planar=False):
    return Site(op, inputs, view(OUTPUT, op.shape(*(each.shape for each in inputs)), offset, planar))


def conv(
    x, filters, size=3, stride=1, pad=None, dilation=1, residual=False, offset=0, planar=False, kind=Conv, **options
):
    pad = size // 2 * dilation if pad is None else pad
    op = kind(Window((size, size), (stride, stride), (2 * pad, 2 * pad), dilation), **options)
    inputs = [
        view(0, x, offset, planar),
        dense(1, Shape(filters, size, size, x[3] // op.groups)),
        dense(2, Shape(1, 1, 1, filters)),
    ]
    if residual:
        inputs.append(view(3, op.convolved(inputs[0].shape, inputs[1].shape), offset))
    return site(op, *inputs, offset=offset)


def separable(x, filters, size, stride, **options):
    first = conv(x, x[3], size, stride, groups=x[3], activation=named("leaky"))
    second = conv(first.output.shape, filters, 1, **options)
    rest = [replace(each, slot=slot) for slot, each in enumerate(second.inputs[1:], 3)]
    return site(SeparableConv(first.op, second.op), *first.inputs, *rest)


def bottleneck(x, channels, filters, stride, window=None, **options):
    first = conv(x, channels, 1, activation=named("leaky"))
    second = separable(first.output.shape, filters, 3, stride, **options)
    op = replace(second.op, depthwise=replace(second.op.depthwise, window=window or second.op.depthwise.window))
    rest = [replace(each, slot=slot) for slot, each in enumerate(second.inputs[1:], 3)]
    return site(Bottleneck(first.op, op), *first.inputs, *rest)


def pool(x, size, stride, kind="max", padding=None):
    padding = size - 1 if padding is None else padding
    return site(Pool(Window((size, size), (stride, stride), (padding, padding)), kind), view(0, x))


def sampled(op, types, result="float32"):
    """A site for the op's own sample, with inputs of these types."""
    op, arrays = op.sample((Shape(1, 1, 1, 1),) * len(types), Sampler(1))
    inputs = [replace(view(i, x.shape, 3), dtype=dtype) for i, (x, dtype) in enumerate(zip(arrays, types, strict=True))]
    whole = site(op, *inputs, offset=1)
    return replace(whole, output=replace(whole.output, dtype=result))


def strided(expr, *types, result="float32", **options):
    return sampled(Strided(expr, (), tuple(each == "int32" for each in types), None, **options), types, result)


_A, _B, _C, _D = map(operand, range(4))
_UNARY = ("full_exp", "erf", "tanh", "sin", "cos", "atan", "round")
_EVERY_FUNCTION = sum((apply(name, _A) for name in _UNARY), apply("full_divide", apply("full_log", _A), _B))
_EVERY_FUNCTION += apply("full_sqrt", _A) + apply("greater", _A, _B) + apply("equal", _A, _A)
_ON_INTEGERS = [
    apply(name, _A, _B) for name in EXTRA if name.startswith("int_") and name[4:] not in ("greater", "equal")
]
_EVERY_INTEGER_FUNCTION = sum(apply("to_float", term) for term in _ON_INTEGERS) + apply("int_greater", _A, _B)
_EVERY_ACTIVATION = sum((function(_A) for function in ACTIVATIONS.values()), start=_B)
_CODINGS = (
    BoxCoding(((0.1, 0.2), (0.3, 0.4)), 3, centre_scale=1.2),
    BoxCoding(((0.5, 0.6),), 3, False, False, 2.0, "square"),
    BoxCoding(((1, 1),), 3, False, False, sizes="plain", gate_only=True),
)
_ROW = BoxCoding(((0.1, 0.2),), 3, False, False, sizes="plain", boxes="centre", scores="best", extras=2)
_ROW_CODINGS = (
    _ROW,
    replace(_ROW, objectness=False, boxes="corners", scores="labelled"),
    replace(_ROW, objectness=False, raw_scores=True, scores="every"),
)
_TABLE = Shape(1, 3, 4, 5)
_WIDE_TABLE = Shape(1, 3, 4, 16)

CASES = {
    "conv 3x3": conv((2, 5, 9, 32), 32, activation=named("leaky")),
    "conv 3x3 ragged, unaligned, residual": conv(
        (1, 7, 6, 35), 37, residual=True, offset=3, activation=named("mish"), after=named("leaky")
    ),
    "conv 3x3 ragged, aligned": conv((1, 4, 5, 13), 19, offset=8),
    "conv 3x3 unpadded, upsampled": conv((1, 6, 7, 32), 36, pad=0, upsample=2, residual=True),
    "conv 3x3 stride 2": conv((2, 7, 9, 8), 16, stride=2, activation=named("relu")),
    "conv dilated": conv((1, 6, 7, 4), 8, dilation=2),
    "conv 1x1": conv((2, 3, 11, 40), 24, 1, activation=named("logistic")),
    "conv 1x1 narrow": conv((1, 5, 5, 8), 4, 1),
    "conv 1x1 deep": conv((1, 1, 2, 264), 33, 1, residual=True),
    "conv grouped": conv((1, 4, 5, 64), 64, groups=16),
    "conv in odd groups": conv((1, 3, 4, 6), 64, groups=2),
    "conv depthwise 3x3": conv((2, 6, 17, 24), 24, groups=24, activation=named("leaky")),
    "conv depthwise 5x5 stride 2 ragged": conv((1, 7, 19, 10), 10, 5, 2, groups=10, residual=True),
    "conv first": conv((2, 6, 21, 3), 16, planar=True, activation=named("mish")),
    "conv first 5x5 stride 2": conv((1, 7, 23, 1), 6, 5, 2, planar=True),
    "conv first 7x7 stride 2": conv((1, 9, 75, 3), 40, 7, 2, planar=True, activation=named("leaky")),
    "activations": site(Pointwise(_EVERY_ACTIVATION), view(0, (2, 3, 4, 16)), view(1, (2, 3, 4, 16), 8)),
    "powers": site(Pointwise(apply("log", _A) + apply("sqrt", _A) / _B), view(0, (1, 2, 3, 11)), view(1, (1, 2, 3, 1))),
    "scale channels": site(Pointwise(_A * _B), view(0, (2, 3, 4, 12), 1), view(1, (2, 1, 1, 12))),
    "from planar": site(COPY, view(0, (2, 3, 4, 5), planar=True)),
    "to planar": site(Pointwise(_A * _B), view(0, (2, 3, 5, 21)), dense(1, Shape(1, 1, 1, 21)), planar=True),
    "maxpool 2x2": pool((2, 5, 7, 16), 2, 2),
    "maxpool 7x7": pool((1, 4, 5, 9), 7, 1),
    "maxpool past the edge": pool((1, 3, 3, 4), 2, 1, padding=6),
    "mean pool": pool((1, 5, 6, 16), 3, 2, "mean"),
    "long mean pool": pool((2, 9, 12, 24), 7, 2, "mean", padding=0),
    "gather vectors": site(
        Gather(), view(0, (3, 4, 3, 6)), dense(1, _WIDE_TABLE, "int32"), dense(2, _WIDE_TABLE, "int32")
    ),
    "long softmax": site(Softmax(((1, 1), (2, 7), (11, 401)), 2.0), view(0, (2, 2, 3, 413))),
    "upsample": site(Upsample(3), view(0, (2, 2, 3, 16)), offset=8),
    "gather": site(Gather(), view(0, (2, 4, 3, 6)), dense(1, _TABLE, "int32"), dense(2, _TABLE, "int32")),
    "strided functions": strided(_EVERY_FUNCTION, "float32", "float32"),
    "strided integers": strided(
        apply("to_int", _EVERY_INTEGER_FUNCTION), "int32", "int32", result="int32", checked=True
    ),
    "strided transposition": strided(named("logistic"), "float32"),
    "strided maximum": strided(_A, "float32", combine="maximum"),
    "strided resampling": strided(
        _A * _D, "float32", "int32", "int32", "float32", combine="add", lookups=(Lookup(1, 0),) * 2
    ),
    "strided product": sampled(
        Strided(_A * _B, (Layout.dense([1]),) * 2, (False, False), None, "add"), ["float32", "float32"]
    ),
    "top-k": sampled(TopK(1), ["int32"], "int32"),
    "suppression": sampled(Suppress(1), ["float32", "int32", "float32"], "int32"),
    "softmax": site(Softmax(((1, 1), (2, 7), (11, 5)), 2.0), view(0, (2, 2, 3, 17))),
    "resize": site(Resize(Shape(2, 5, 11, 3)), dense(0, Shape(1, 1, 1, 615), "uint8"), planar=True),
    "resize as OpenCV": site(
        Resize(Shape(2, 5, 11, 3), PixelCoding("opencv", deviation=(1.0,), border=114, bgr=True)),
        dense(0, Shape(1, 1, 1, 615), "uint8"),
        planar=True,
    ),
    "resize as Pillow, to NHWC": Site(
        Resize(Shape(2, 5, 11, 3), PixelCoding("pillow", (120, 110, 100), (58, 57, 56), channels_last=True)),
        (dense(0, Shape(1, 1, 1, 871), "uint8"),),
        dense(OUTPUT, Shape(2, 5, 11, 3)),
    ),
    "decode rows": Site(
        Decode(_ROW_CODINGS, 540),
        (
            dense(0, Shape(1, 1, 1, 1)),
            *(view(slot, (2, 3, 5, coding.channels)) for slot, coding in enumerate(_ROW_CODINGS, 1)),
        ),
        dense(OUTPUT, Shape(1, 1, 541, 10)),
    ),
    "decode": site(
        Decode(_CODINGS, 540),
        dense(0, Shape(1, 1, 1, 1)),
        *(view(slot, (2, 3, 5, 8 * len(coding.anchors))) for slot, coding in enumerate(_CODINGS, 1)),
    ),
}


# These have kernels only on some kinds of device.
MERGED_CASES = {
    "conv first, pooled": conv((2, 7, 43, 3), 20, planar=True, kind=PooledConv, activation=named("leaky")),
    "conv 3x3, pooled": conv((2, 6, 11, 32), 32, kind=PooledConv, activation=named("leaky")),
}


SUB_GROUP_CASES = {
    "3x3 stride 2, residual": conv((2, 9, 13, 20), 140, 3, 2, residual=True, activation=named("leaky")),
    "1x1, upsampled": conv((1, 7, 5, 8), 132, 1, activation=named("mish"), upsample=2),
}

SEPARABLE_CASES = {
    "3x3, residual": separable((2, 4, 23, 20), 37, 3, 1, residual=True),
    "5x5 stride 2, narrow": separable((1, 7, 9, 8), 3, 5, 2, activation=named("mish"), upsample=2),
    "bottleneck, residual": bottleneck((2, 9, 43, 5), 37, 19, 1, residual=True),
    "bottleneck, stride 2, narrow": bottleneck((1, 11, 24, 4), 8, 3, 2, activation=named("mish")),
    "bottleneck, no padding": bottleneck((1, 10, 23, 9), 50, 8, 2, Window((3, 3), (2, 2))),
    "bottleneck, uneven padding": bottleneck((1, 9, 20, 3), 20, 4, 1, Window((3, 3), (1, 1), (3, 3))),
}


def in_half(site):
    """The site with its activations stored as halves, or None if they never are."""
    if isinstance(site.op, Resize | Decode) or site.output.planar or site.output.dtype == "int32":
        return None
    if isinstance(site.op, Pool) and site.op.window.lead[0] >= site.op.window.size[0]:
        return None  # A window that sees nothing gives -FLT_MAX, which sends the whole network back to FP32.
    constants = (1, 2) if isinstance(site.op, Conv | Gather) else ()
    inputs = [
        each if each.slot in constants or each.planar or each.dtype == "int32" else replace(each, dtype="float16")
        for each in site.inputs
    ]
    return Site(site.op, tuple(inputs), replace(site.output, dtype="float16"))


def inputs_for(site):
    shapes = tuple(each.shape for each in site.inputs)
    sampler = Sampler(1 << 30)
    sampler.shrunk = lambda shape, reach=None: shape
    op, arrays = site.op.sample(shapes, sampler)
    assert op == site.op
    assert tuple(np.shape(array) for array in arrays) == shapes
    return arrays
