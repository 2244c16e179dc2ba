"""Reductions, softmax and normalisation."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

from darkcl.frontends.onnx.arrays.builder import MOST_FOLDED_VALUES, require_size
from darkcl.frontends.onnx.arrays.formulas import FLOAT, INT64, arithmetic, cast, compare, formula, where
from darkcl.frontends.onnx.arrays.layers import pad, scale_and_shift
from darkcl.frontends.onnx.arrays.reductions import mean, reduce
from darkcl.frontends.onnx.arrays.values import Value, stored
from darkcl.frontends.onnx.arrays.views import along, axis_of, move_axis, positions, reshape, unsqueeze, windows
from darkcl.frontends.onnx.operators.elementwise import (
    add,
    divide,
    equal,
    full_exp,
    log,
    log1p,
    magnitude,
    multiply,
    of_floats,
    sqrt,
)
from darkcl.frontends.onnx.operators.registry import operator
from darkcl.graph.core import Array
from darkcl.graph.expression import Expr, exp, maximum, minimum

Axes = Sequence[int]


def _sum_of_squares(x: Value, axes: Axes) -> Value:
    return reduce("add", arithmetic("multiply", x, x), axes)


def _mean(x: Value, axes: Axes) -> Value:
    if x.dtype.kind == "f":
        return mean(x, axes)
    return arithmetic("divide", reduce("add", x, axes), np.asarray(math.prod(x.shape[axis] for axis in axes), x.dtype))


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    top = formula(lambda v: maximum(minimum(v, 3e38), -3e38), reduce("maximum", stored(x), axes))
    return of_floats(lambda s, m: log(s) + m, reduce("add", formula(lambda v, m: full_exp(v - m), x, top), axes), top)


_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    **{"Sum": partial(reduce, "add"), "Prod": partial(reduce, "multiply"), "Mean": _mean},
    **{"Max": partial(reduce, "maximum"), "Min": partial(reduce, "minimum")},
    **{"SumSquare": _sum_of_squares, "LogSumExp": _log_sum_exp},
    "L1": lambda x, axes: reduce("add", magnitude(x), axes),
    "L2": lambda x, axes: of_floats(sqrt, _sum_of_squares(x, axes)),
    "LogSum": lambda x, axes: of_floats(log, reduce("add", x, axes)),
}


def _register(name: str, function: Callable[[Value, Axes], Value]) -> None:
    @operator(f"Reduce{name}")
    def reduction(x: Value, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        chosen = [] if axes is None else [axis_of(axis, x.ndim) for axis in axes.ravel().tolist()]
        chosen = chosen if chosen or noop_with_empty_axes else list(range(x.ndim))
        return _dropping(function(x, chosen), [] if keepdims else chosen)


for _name, _function in _REDUCTIONS.items():
    _register(_name, _function)


def _dropping(x: Value, axes: Axes) -> Value:
    return reshape(x, [length for axis, length in enumerate(x.shape) if axis not in axes])


def position_of(extreme: str, x: Value, axis: int, last: bool = False) -> Value:
    """Where the "maximum" or the "minimum" is. The axis stays, with length 1."""
    axis, x = axis_of(axis, x.ndim), stored(x)
    places, neither = positions(x.shape[axis], axis, x.ndim), np.asarray(0 if last else x.shape[axis] - 1, INT64)
    found = where(compare("equal", x, reduce(extreme, x, [axis])), places, neither)
    return reduce("maximum" if last else "minimum", found, [axis])


@operator("ArgMax")
def arg_max(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    found = position_of("maximum", x, axis, bool(select_last_index))
    return _dropping(found, [] if keepdims else [axis_of(axis, x.ndim)])


@operator("ArgMin")
def arg_min(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    found = position_of("minimum", x, axis, bool(select_last_index))
    return _dropping(found, [] if keepdims else [axis_of(axis, x.ndim)])


@operator("CumSum")
def cumulative_sum(x: Value, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Value:
    rows = move_axis(x, at := int(axis.item()), -1)
    if isinstance(rows, np.ndarray):
        sums = np.cumsum(rows[..., :: -1 if reverse else 1], axis=-1, dtype=x.dtype)[..., :: -1 if reverse else 1]
        return move_axis(sums - rows if exclusive else sums, -1, at)
    require_size([rows.shape[-1]] * 2, MOST_FOLDED_VALUES)
    ahead = (positions(rows.shape[-1], 0, 2) - positions(rows.shape[-1])) * (-1 if reverse else 1)
    terms = where(ahead >= bool(exclusive), unsqueeze(stored(rows), -2), np.zeros((), x.dtype))
    return move_axis(reduce("add", terms, [-1], keep=False), -1, at)


def softmax(x: Value, axes: Axes) -> Value:
    top = reduce("maximum", stored(x), axes)
    total = reduce("add", of_floats(lambda v, m: exp(v - m), x, top), axes)
    return formula(lambda v, m, s: divide(exp(v - m), s), x, top, total)


def _softmax_axes(x: Value, axis: int | None, opset: int) -> Axes:
    """Before opset 13, all the axes from `axis` on counted as one."""
    first = axis_of((-1 if opset >= 13 else 1) if axis is None else axis, x.ndim)
    return [first] if opset >= 13 else range(first, x.ndim)


@operator("Softmax")
def softmax_along(x: Value, *, axis: int | None = None, opset: int) -> Value:
    return softmax(x, _softmax_axes(x, axis, opset))


@operator("LogSoftmax")
def log_softmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    """The largest values are summed apart from the others, whose small total would be lost beside them."""
    top = reduce("maximum", stored(x), axes := _softmax_axes(x, axis, opset))
    ties = reduce("add", of_floats(equal, x, top), axes)
    others = reduce("add", formula(lambda v, m: full_exp(v - m) * (1 - equal(v, m)), x, top), axes)
    return formula(lambda v, m, n, s: v - m - log1p(n - 1 + s), x, top, ties, others)


@operator("Hardmax")
def hardmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    axes = _softmax_axes(x, axis, opset)
    rows = reshape(x, [math.prod(x.shape[: axes[0]]), math.prod(x.shape[each] for each in axes), -1])
    return reshape(
        cast(compare("equal", position_of("maximum", rows, 1), positions(rows.shape[1], 1, 3)), x.dtype), x.shape
    )


@operator("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    average: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
) -> list[Value]:
    """Networks with standardised weights use training mode. Before opset 14, more outputs were the only sign of it."""
    if not training_mode and outputs == 1:
        return [_normalized(x, scale, bias, average, variance, epsilon)]
    if not spatial:
        raise NotImplementedError("training mode with spatial=0")
    measured = [reshape(each, [-1]) for each in _moments(x, [0, *range(2, x.ndim)])]
    running = (
        formula(lambda old, new: old * momentum + new * (1 - momentum), *pair)
        for pair in zip((average, variance), measured, strict=True)
    )
    return [_normalized(x, scale, bias, measured[0], measured[1], epsilon), *running]


def _normalized(x: Value, scale: Value, bias: Value, average: Value, variance: Value, epsilon: float) -> Value:
    factor = formula(lambda s, v: divide(s, sqrt(v + epsilon)), scale, variance, dtype=FLOAT)
    shift = formula(lambda b, m, f: b - m * f, bias, average, factor, dtype=FLOAT)
    factor, shift = (reshape(each, [*each.shape, *[1] * (x.ndim - 1 - each.ndim)]) for each in (factor, shift))
    if isinstance(factor, np.ndarray) and isinstance(shift, np.ndarray) and (y := scale_and_shift(x, factor, shift)):
        return y
    return of_floats(lambda v, f, s: v * f + s, x, factor, shift)


def _moments(x: Value, axes: Axes) -> tuple[Value, Value]:
    """The mean and the variance."""
    centre = mean(stored(x), axes)
    return centre, mean(of_floats(lambda v, m: (v - m) * (v - m), x, centre), axes)


def _standardized(x: Value, axes: Axes, epsilon: float) -> tuple[Value, Value, Value]:
    """The result, the mean, and one over the standard deviation."""
    centre, variance = _moments(x, axes)
    inverse = formula(lambda v: divide(1, sqrt(v + epsilon)), variance)
    return formula(lambda v, m, i: (v - m) * i, x, centre, inverse), centre, inverse


@operator("LayerNormalization")
def layer_normalization(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    y, centre, inverse = _standardized(x, range(axis_of(axis, x.ndim), x.ndim), epsilon)
    y = multiply(y, scale)
    return [y if bias is None else add(y, bias), cast(centre, FLOAT), cast(inverse, FLOAT)]


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = add(x if bias is None else add(x, bias), skip)
    return [*layer_normalization(total, scale, shift, epsilon=epsilon), total]


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    square = mean(of_floats(lambda v: v * v, stored(x)), range(axis_of(axis, x.ndim), x.ndim))
    return formula(lambda v, m, s: divide(v, sqrt(m + epsilon)) * s, x, square, scale, dtype=scale.dtype)


@operator("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    y, *_ = _standardized(x, range(2, x.ndim), epsilon)
    return add(multiply(y, along(scale, 1, x.ndim)), along(bias, 1, x.ndim))


@operator("GroupNormalization")
def group_normalization(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Opset 18 has a scale and a bias for each group, and later ones for each channel."""
    y, *_ = _standardized(reshape(x, [x.shape[0], num_groups, -1, *x.shape[2:]]), range(2, x.ndim + 1), epsilon)
    scale, bias = (reshape(each, [num_groups, -1, *[1] * (x.ndim - 2)]) for each in (scale, bias))
    return reshape(add(multiply(y, scale), bias), x.shape)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Value, *, axes: Axes = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    _, centre, inverse = _standardized(x, axes, 0)
    return formula(lambda v, m, i: divide(v - m, divide(1, i) + epsilon), x, centre, inverse)


@operator("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    norm = _REDUCTIONS[f"L{p}"](stored(x), [axis])
    return of_floats(lambda v, n: divide(v, maximum(n, 1e-37)), x, norm)


@operator("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    channels = pad(
        reshape(stored(x), [x.shape[0], 1, x.shape[1], -1]), [(0, 0), (0, 0), ((size - 1) // 2, size // 2), (0, 0)]
    )
    squares = reshape(_sum_of_squares(windows(channels, [size, 1], [1, 1], [1, 1]), [4]), x.shape)

    def normalized(v: Expr, s: Expr) -> Expr:
        return v * full_exp(log(s * (alpha / size) + bias) * -beta)

    return of_floats(normalized, x, squares)
