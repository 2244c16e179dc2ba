"""Constants, shapes, and operators that rearrange values."""

import math
from typing import Literal

import numpy as np

from darkcl.frontends.onnx.arrays import views
from darkcl.frontends.onnx.arrays.builder import MOST_FOLDED_VALUES, require_size
from darkcl.frontends.onnx.arrays.formulas import FLOAT, INT64, compare, where
from darkcl.frontends.onnx.arrays.layers import PadMode, pad
from darkcl.frontends.onnx.arrays.reductions import lookup
from darkcl.frontends.onnx.arrays.values import Value
from darkcl.frontends.onnx.arrays.views import axis_of, expand, positions, reshape, sliced, transpose
from darkcl.frontends.onnx.operators.registry import operator
from darkcl.frontends.onnx.reader import Body, type_of
from darkcl.graph.core import Array


def ints(values: Array) -> list[int]:
    return [int(each) for each in values.ravel().tolist()]


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    floats, integers = (value_float, value_floats), (value_int, value_ints)
    given = [
        np.asarray(each, dtype)
        for dtype, pair in ((FLOAT, floats), (INT64, integers))
        for each in pair
        if each is not None
    ]
    return given[0] if value is None else value


@operator("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Value:
    return expand(np.zeros((), FLOAT) if value is None else value.reshape(()), ints(shape))


@operator("Range")
def number_range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Value:
    count = max(0, math.ceil((limit.item() - start.item()) / delta.item()))
    return np.asarray(start.item() + positions(count) * delta.item(), start.dtype)


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    require_size(x.shape, MOST_FOLDED_VALUES)
    return np.eye(x.shape[0], x.shape[1], k, type_of(dtype) if dtype else x.dtype)


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], INT64)


operator("Size")(lambda x: np.array(x.size, INT64))
operator("Identity")(lambda x: x)


@operator("If")
def branch(condition: Array, *, then_branch: Body, else_branch: Body) -> Body:
    return then_branch if condition.item() else else_branch


@operator("Dropout")
def dropout(x: Value, ratio: Array | None = None, training: Array | None = None, *, seed: int = 0) -> list[Value]:
    if training is not None and training.item() and (ratio is None or ratio.item()):
        raise NotImplementedError("dropout in training mode")
    return [x, np.broadcast_to(True, x.shape)]


@operator("Reshape")
def reshape_to(x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    return reshape(x, [x.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(ints(shape))])


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@operator("Squeeze")
def squeeze(x: Value, axes: Array | None = None) -> Value:
    gone = [axis_of(axis, x.ndim) for axis in ints(axes)] if axes is not None and axes.size else None
    return reshape(x, [n for axis, n in enumerate(x.shape) if (n != 1 if gone is None else axis not in gone)])


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Array) -> Value:
    return views.unsqueeze(x, *ints(axes))


@operator("Transpose")
def transposed(x: Value, *, perm: list[int] | None = None) -> Value:
    return transpose(x, range(x.ndim)[::-1] if perm is None else perm)


@operator("Expand")
def expanded(x: Value, shape: Array) -> Value:
    require_size(ints(shape))
    return expand(x, np.broadcast_shapes(x.shape, ints(shape)))


@operator("Tile")
def tile(x: Value, repeats: Array) -> Value:
    pairs = list(zip(ints(repeats), x.shape, strict=True))
    spread = expand(reshape(x, [n for _, length in pairs for n in (1, length)]), [n for pair in pairs for n in pair])
    if isinstance(spread, np.ndarray):
        require_size(spread.shape, MOST_FOLDED_VALUES)
    return reshape(spread, map(math.prod, pairs))


@operator("Concat")
def concat(*values: Value, axis: int) -> Value:
    return views.concat(values, axis)


@operator("Split")
def split(x: Value, split: Array | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[Value]:
    if split is not None and split.size:
        return views.split(x, axis, ints(split))
    length, each = x.shape[axis], -(-x.shape[axis] // outputs)
    return views.split(x, axis, [max(0, min(each, length - index * each)) for index in range(outputs)])


@operator("Slice")
def slice_of(x: Value, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Value:
    chosen = range(starts.size) if axes is None else ints(axes)
    strides = [1] * starts.size if steps is None else ints(steps)
    for axis, start, end, step in zip(chosen, ints(starts), ints(ends), strides, strict=True):
        x = sliced(x, axis, max(start, -x.shape[axis]), end, step)
    return x


@operator("Pad")
def padded(
    x: Value, pads: Array, value: Value | None = None, axes: Array | None = None, *, mode: PadMode = "constant"
) -> Value:
    chosen, amounts = range(x.ndim) if axes is None else [axis_of(each, x.ndim) for each in ints(axes)], ints(pads)
    sides = dict(zip(chosen, zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True), strict=True))
    fill = value.astype(x.dtype) if isinstance(value, np.ndarray) else value
    return pad(
        x, [sides.get(axis, (0, 0)) for axis in range(x.ndim)], mode, fill if fill is None or fill.size else None
    )


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    dims, order = ((b, b, -1), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((-1, b, b), (0, 1, 4, 2, 5, 3))
    return reshape(transpose(reshape(x, [n, *dims, h, w]), order), [n, c // b**2, h * b, w * b])


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(reshape(x, [n, c, h // b, b, w // b, b]), order), [n, c * b * b, h // b, w // b])


@operator("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require_size(x.shape[-2:], MOST_FOLDED_VALUES)
    diagonal, k = positions(x.shape[-1]) - positions(x.shape[-2], 0, 2), np.zeros((), INT64) if k is None else k
    return where(compare("greater", *((k, diagonal) if upper else (diagonal, k))), np.zeros((), x.dtype), x)


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(indices, np.ndarray) and indices.size == 1 and -length <= (index := int(indices.item())) < length:
        taken = sliced(x, axis, index % length, index % length + 1)
    else:
        rank = max(1, indices.ndim)
        spread = reshape(x, [*before, length, *[1] * (rank - 1), *after])
        taken = lookup(spread, {axis: reshape(indices, [*[1] * axis, *(indices.shape or [1]), *[1] * len(after)])})
    return reshape(taken, [*before, *indices.shape, *after])
