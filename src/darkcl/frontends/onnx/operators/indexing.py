"""Operators that take or find positions: gathers, scatters, top-k and non-maximum suppression."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from darkcl.frontends.onnx.arrays.builder import MOST_FOLDED_VALUES, require_size
from darkcl.frontends.onnx.arrays.formulas import (
    BOOL,
    FLOAT,
    INT32,
    INT64,
    arithmetic,
    cast,
    compare,
    formula,
    may_not_fit,
    where,
)
from darkcl.frontends.onnx.arrays.reductions import extreme_of, lookup, reduce, top_positions
from darkcl.frontends.onnx.arrays.values import Computed, Value, builder_of, on_device, stored, tensor_of, written
from darkcl.frontends.onnx.arrays.views import (
    along,
    axis_of,
    concat,
    positions,
    reshape,
    sliced,
    split,
    unsqueeze,
    unstack,
)
from darkcl.frontends.onnx.operators.elementwise import remainder
from darkcl.frontends.onnx.operators.registry import counted, operator
from darkcl.frontends.onnx.operators.shapes import gather
from darkcl.graph.core import Array, Shape
from darkcl.graph.expression import apply, where_positive
from darkcl.graph.ops.selection import Suppress

Reduction = Literal["none", "add", "mul", "max", "min"]

_COMBINATIONS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.ndim)
    for other in range(x.ndim):
        x = x if other == axis else sliced(x, other, 0, indices.shape[other])
    return lookup(x, {axis: indices})


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    batch, depth = x.shape[:batch_dims], indices.shape[-1]
    rest = x.shape[batch_dims + depth :]
    columns = unstack(
        reshape(indices, [*batch, math.prod(indices.shape[batch_dims:-1]), *[1] * (depth - 1 + len(rest)), depth]), -1
    )
    return reshape(lookup(x, dict(enumerate(columns, batch_dims))), [*indices.shape[:-1], *rest])


def _flat_index(indices: Sequence[Value], lengths: Sequence[int]) -> Value:
    """The position in C order. Looking each index up checks its range, and turns a negative one round."""
    flat: Value = np.zeros((), INT32)
    for axis, (index, length) in enumerate(zip(indices, lengths, strict=True)):
        flat = arithmetic("add", flat, gather(positions(length).astype(INT32) * math.prod(lengths[axis + 1 :]), index))
    return reshape(flat, [flat.size])


def _scatter(x: Value, places: Value, updates: Value, reduction: Reduction) -> Value:
    """Row `places[i]` of `x` takes row `i` of `updates`. Each row looks for its updates, so nothing needs atomics."""
    if not updates.size:
        return x
    if reduction != "none":
        hits, name = (
            compare("equal", along(places, 0, 3), positions(x.shape[0], 1, 3).astype(INT32)),
            _COMBINATIONS[reduction],
        )
        neutral = {"add": 0, "multiply": 1}.get(
            name, extreme_of(INT32 if may_not_fit(x.dtype) else x.dtype, name == "minimum")
        )
        return arithmetic(
            name, x, reduce(name, where(hits, unsqueeze(updates, 1), np.asarray(neutral, x.dtype)), [0], False)
        )
    source: Value
    if isinstance(places, Computed):
        hits = compare("equal", stored(places), positions(x.shape[0], 0, 2).astype(INT32))
        source = reduce("maximum", where(hits, positions(places.size), np.asarray(-1, INT64)), [1])
    else:
        require_size(x.shape[:1], MOST_FOLDED_VALUES)
        source = np.full((x.shape[0], 1), -1, INT64)
        source[places, 0] = positions(places.size)
    return lookup(
        updates, {0: source}, lambda new, at, old: where_positive(apply("to_float", at) + 1, new, old), source, x
    )


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    indexed, row = x.shape[: indices.shape[-1]], math.prod(x.shape[indices.shape[-1] :])
    places = _flat_index(unstack(indices, -1), indexed)
    rows = _scatter(reshape(x, [math.prod(indexed), row]), places, reshape(updates, [places.size, row]), reduction)
    return reshape(rows, x.shape)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    axis = axis_of(axis, x.ndim)
    places = _flat_index(
        [indices if i == axis else positions(n, i, x.ndim) for i, n in enumerate(indices.shape)], x.shape
    )
    return reshape(_scatter(reshape(x, [x.size, 1]), places, reshape(updates, [updates.size, 1]), reduction), x.shape)


@operator("OneHot")
def one_hot(indices: Value, depth: Array, values: Value, *, axis: int = -1) -> Value:
    index, (off, on) = stored(unsqueeze(cast(indices, INT64), axis)), unstack(values, 0)
    places = positions(int(depth.item()), axis_of(axis, index.ndim), index.ndim)
    return where(compare("equal", index, places), on, where(compare("equal", index, places - places.size), on, off))


@operator("TopK")
def top_k(x: Value, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    axis = axis_of(axis, x.ndim)
    places = top_positions(stored(x), int(k.item()), axis, bool(largest))
    return [lookup(x, {axis: places}, trusted=True), places]


def _count(mask: Value) -> Value:
    return reduce("add", cast(mask, INT32), range(mask.ndim), keep=False)


def _true_places(mask: Value, count: Array) -> Value:
    return top_positions(reshape(mask, [mask.size]), int(count.item()), 0)


def _coordinates(places: Value, shape: Sequence[int]) -> list[Value]:
    """As np.unravel_index. The tables of lengths are broadcast, so that one launch gives all the coordinates."""
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], INT64)
    every = remainder(arithmetic("divide", places, strides[:, None]), np.array(shape, INT64)[:, None])
    return split(every, 0, [1] * len(shape))


def _count_nonzero(x: Value) -> list[Value]:
    mask = stored(cast(x, BOOL))
    return [_count(mask), mask]


def _nonzero(count: Array, mask: Value) -> Value:
    if not count.item() or not mask.ndim:
        return np.empty((mask.ndim, count.item()), INT64)
    return concat(_coordinates(_true_places(mask, count), mask.shape), 0)


counted("NonZero", _count_nonzero, _nonzero)


def _suppress(
    boxes: Value,
    scores: Value,
    most: Array | None = None,
    iou_limit: Value | None = None,
    score_limit: Value | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> list[Value]:
    """How many boxes are kept, and for each picture and class their indices, followed by -1s."""
    (pictures, classes, count), kept = scores.shape, min(scores.shape[2], 0 if most is None else int(most.item()))
    if boxes.shape != (pictures, count, 4):
        raise ValueError("its boxes and scores do not match")
    if kept < 1 or not scores.size:
        return [np.zeros((), INT32), np.empty((pictures, classes, 0), INT64)]
    first, second = split(boxes, 2, [2, 2])
    if center_point_box:
        corners = [
            formula(lambda centre, size, half: centre + size * half, first, second, half) for half in (-0.5, 0.5)
        ]
    else:
        corners = [arithmetic(name, first, second) for name in ("minimum", "maximum")]
    ranked, candidates = top_k(scores, np.array(count))
    if score_limit is not None:
        candidates = where(compare("greater", ranked, reshape(score_limit, [])), candidates, np.asarray(-1, INT64))
    inputs = concat(corners, 2), candidates, np.zeros((), FLOAT) if iou_limit is None else iou_limit
    shapes, op = (Shape(pictures, count, 1, 4), Shape(pictures, classes, 1, count), Shape(1, 1, 1, 1)), Suppress(kept)
    result: Value
    if builder := builder_of(*inputs):
        tensors = (
            tensor_of(on_device(x, builder), range(x.ndim), shape) for x, shape in zip(inputs, shapes, strict=True)
        )
        result = written(builder, builder.add(op, *tensors, dtype="int32"), (pictures, classes, kept), INT64)
    else:
        result = op.evaluate(*(np.reshape(np.asarray(x), shape) for x, shape in zip(inputs, shapes, strict=True)))[
            :, :, 0
        ]
        result = cast(result, INT64)
    return [_count(_is_box(result)), result]


def _is_box(index: Value) -> Value:
    return compare("greater", index, np.asarray(-1, INT64))


def _selected_boxes(count: Array, kept: Value) -> Value:
    if not count.item():
        return np.empty((0, 3), INT64)
    places = _true_places(_is_box(kept), count)
    columns = [*_coordinates(places, kept.shape)[:2], gather(reshape(kept, [kept.size]), places)]
    return concat([reshape(each, [-1, 1]) for each in columns], 1)


counted("NonMaxSuppression", _suppress, _selected_boxes)
