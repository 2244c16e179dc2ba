"""Convolutions, pools and matrix products."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from darkcl.frontends.onnx.arrays.builder import MOST_FOLDED_VALUES, require_size
from darkcl.frontends.onnx.arrays.formulas import INFINITY, INT64, formula
from darkcl.frontends.onnx.arrays.layers import Sliding, convolve, matmul, pad, pool, taps_inside
from darkcl.frontends.onnx.arrays.reductions import lookup, mean, reduce
from darkcl.frontends.onnx.arrays.values import Value, stored
from darkcl.frontends.onnx.arrays.views import along, move_axis, positions, reshape, transpose
from darkcl.frontends.onnx.operators.elementwise import add, multiply
from darkcl.frontends.onnx.operators.reduction import position_of
from darkcl.frontends.onnx.operators.registry import OPERATORS, operator
from darkcl.graph.core import Array
from darkcl.graph.expression import where_positive

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]
Ints = Sequence[int] | None
FusedActivation = Literal["", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Clip", "HardSigmoid", "HardSwish"]


def _halves(total: int, auto_pad: AutoPad) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def sliding_of(
    x: Value, sizes: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad
) -> Sliding:
    rank = x.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    if (
        {len(sizes), len(strides), len(dilations), len(pads) / 2} != {rank}
        or min(*sizes, *strides, *dilations) < 1
        or min(pads) < 0
    ):
        raise ValueError(f"its window does not fit an input of rank {x.ndim}")
    sides = list(zip(pads[:rank], pads[rank:], strict=True))
    if auto_pad.startswith("SAME"):
        axes = zip(x.shape[2:], sizes, strides, dilations, strict=True)
        sides = [_halves(max(0, (size - 1) * gap - (n - 1) % step), auto_pad) for n, size, step, gap in axes]
    return Sliding(sizes, strides, dilations, sides)


@operator("Conv")
def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    return convolve(x, weights, bias, sliding_of(x, weights.shape[2:], strides, dilations, pads, auto_pad), group)


def _activate(x: Value, activation: FusedActivation, parameters: Sequence[float]) -> Value:
    if activation == "Clip":
        return OPERATORS["Clip"].function(x, *(np.asarray(each, x.dtype) for each in parameters))  # type: ignore[no-any-return]
    names = {"LeakyRelu": ["alpha"], "HardSigmoid": ["alpha", "beta"]}.get(activation, [])
    keywords: dict[str, Any] = dict(zip(names, parameters, strict=False))
    return OPERATORS[activation].function(x, **keywords) if activation else x


@operator("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    added: Value | None = None,
    *,
    activation: FusedActivation = "",
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    y = conv(x, weights, bias, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)
    return _activate(y if added is None else add(y, added), activation, activation_params)


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    """An ordinary convolution with a set of filters for each phase of the stride, whose outputs are interleaved."""
    rank, given = x.ndim - 2, sliding_of(x, weights.shape[2:], strides, dilations, pads, "NOTSET")
    steps, filters, crops, taps = given.strides, weights.shape[1] * group, [], []
    for axis, (length, size, step, gap) in enumerate(
        zip(x.shape[2:], given.sizes, steps, given.dilations, strict=True)
    ):
        reach = (size - 1) * gap + 1
        full, (before, after) = (length - 1) * step + reach + (output_padding or [0] * rank)[axis], given.pads[axis]
        if output_shape or auto_pad.startswith("SAME"):
            surplus = full - (output_shape[axis - rank] if output_shape else length * step)
            before, after = _halves(surplus, auto_pad) if surplus > 0 else (0, surplus)
        taps.append(-(-reach // step))
        crops.append((-before, full - after - (length + taps[-1] - 1) * step))
        # Tap t of phase p is the weight at (taps - 1 - t) * step + p, or the zero that is padded on after the last.
        place = (positions(taps[-1], 0, 2)[::-1] * step + positions(step)).ravel()
        place = np.where((place % gap == 0) & (place < reach), place // gap, size)
        weights = pad(weights, [(0, int(each == 2 + axis)) for each in range(x.ndim)])
        weights = lookup(weights, {2 + axis: along(place, 2 + axis, x.ndim)})
    spread = reshape(
        weights, [group, -1, filters // group, *(n for pair in zip(taps, steps, strict=True) for n in pair)]
    )
    phased = transpose(spread, [0, *range(4, 3 + 2 * rank, 2), 2, 1, *range(3, 3 + 2 * rank, 2)])
    overlapping = Sliding(taps, [1] * rank, [1] * rank, [(count - 1, count - 1) for count in taps])
    y = convolve(x, reshape(phased, [-1, x.shape[1] // group, *taps]), None, overlapping, group)
    space = y.shape[2:]
    y = reshape(y, [x.shape[0], group, *steps, filters // group, *space])
    grows = any(after > 0 for _, after in crops)
    if bias is not None and not grows:
        y = add(y, reshape(bias, [group, *[1] * rank, -1, *[1] * rank]))
    y = transpose(y, [0, 1, 2 + rank, *(axis for i in range(rank) for axis in (3 + rank + i, 2 + i))])
    y = pad(
        reshape(y, [x.shape[0], filters, *(n * step for n, step in zip(space, steps, strict=True))]),
        [(0, 0), (0, 0), *crops],
    )
    return add(y, along(bias, 1, x.ndim)) if bias is not None and grows else y


def _rounded_up(x: Value, sliding: Sliding) -> Sliding:
    """With padding for a last, partial window, unless that would start in the padding."""
    pads = []
    for n, size, step, gap, (before, after) in zip(
        x.shape[2:], sliding.sizes, sliding.strides, sliding.dilations, sliding.pads, strict=True
    ):
        reach = (size - 1) * gap + 1
        last_start = -((reach - n - before - after) // step) * step
        pads.append((before, last_start + reach - n - before if last_start < n + before else after))
    return replace(sliding, pads=pads)


@operator("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    outputs: int,
) -> list[Value]:
    sliding, rank = sliding_of(x, kernel_shape, strides, dilations, pads, auto_pad), x.ndim - 2
    sliding = _rounded_up(x, sliding) if ceil_mode else sliding
    if outputs == 1:
        return [pool(x, sliding, "max")]
    taps = sliding.taps(stored(x), -INFINITY)
    flat = [*taps.shape[: 2 + rank], -1]
    places = positions(x.size).reshape(x.shape)
    if storage_order:
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *range(x.ndim - 1, 1, -1))
    best = position_of("maximum", reshape(taps, flat), -1)
    chosen = lookup(reshape(sliding.taps(places.astype(INT64), 0), flat), {2 + rank: best})
    return [pool(x, sliding, "max"), reshape(chosen, flat[:-1])]


@operator("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    stated = sliding_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    sliding = _rounded_up(x, stated) if ceil_mode else stated
    if count_include_pad and sliding.output(x.shape[2:]) != stated.output(x.shape[2:]) and max(sliding.dilations) > 1:
        # ONNX's test cases and ONNX Runtime disagree on what to divide by.
        raise NotImplementedError("count_include_pad with a dilated window that overhangs the padding")
    if tuple(kernel_shape) == x.shape[2:] and not any(map(any, sliding.pads)):
        return global_average_pool(x)
    y = pool(x, sliding, "mean")
    if not count_include_pad or not any(map(any, stated.pads)):
        return y
    real, counted = (taps_inside(x.shape[2:], sliding, each) for each in ([(0, 0)] * len(kernel_shape), stated.pads))
    return formula(lambda v, share: v * share, y, real / counted)


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return mean(x, range(2, x.ndim))


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return reduce("maximum", x, range(2, x.ndim))


@operator("Col2Im")
def columns_to_image(
    x: Value, size: Array, window: Array, *, dilations: Ints = None, pads: Ints = None, strides: Ints = None
) -> Value:
    """Each pixel sums the taps that fall on it. It meets each tap in at most one window."""
    space, taps = size.tolist(), math.prod(window.tolist())
    require_size([*space, taps], MOST_FOLDED_VALUES)
    sliding = sliding_of(np.broadcast_to(0, [1, 1, *space]), window.tolist(), strides, dilations, pads, "NOTSET")
    places = sliding.places(sliding.output(space))
    inside = np.logical_and.reduce([(place >= 0) & (place < n) for place, n in zip(places, space, strict=True)])
    sources = np.full([*space, taps], -1)
    sources[(*(place[inside] for place in places), inside.nonzero()[0])] = np.flatnonzero(inside)
    columns, sources = reshape(x, [x.shape[0], -1, inside.size, 1]), sources.reshape(1, 1, -1, taps)
    y = lookup(columns, {2: sources}, lambda v, hit: where_positive(hit, v, 0), sources >= 0, sum_last=True)
    return reshape(y, [*y.shape[:2], *space])


operator("MatMul")(matmul)


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = fused_matmul(a, b, alpha=alpha, transA=transA, transB=transB)
    return y if c is None or not beta else add(y, c if beta == 1 else multiply(c, np.asarray(beta, c.dtype)))


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Value:
    y = matmul(move_axis(a, -1, -2) if transA else a, move_axis(b, -1, -2) if transB else b)
    return y if alpha == 1 else multiply(y, np.asarray(alpha, y.dtype))


@operator("com.microsoft.FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: Literal["Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid"],
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    parameters = [each for each in (activation_alpha, activation_beta) if each is not None]
    return _activate(gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB), activation, parameters)
