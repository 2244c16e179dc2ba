"""Reductions, lookups by index, and sorting."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from darkcl.frontends.onnx.arrays.builder import MOST_FOLDED_VALUES, View, as_rows, require_size
from darkcl.frontends.onnx.arrays.formulas import (
    FLOAT,
    INT64,
    as_int,
    cast,
    checked,
    formula,
    is_wide,
    may_not_fit,
)
from darkcl.frontends.onnx.arrays.values import (
    Computed,
    Type,
    Value,
    add_strided,
    builder_of,
    fuse_activation,
    memory_order,
    on_device,
    tensor_of,
    view_of,
    written,
)
from darkcl.frontends.onnx.arrays.views import axis_of, move_axis, positions, reshape
from darkcl.graph.core import Shape
from darkcl.graph.expression import Expr, apply, operand
from darkcl.graph.layout import Layout
from darkcl.graph.ops.selection import TopK
from darkcl.graph.ops.strided import MOST_INPUTS, Lookup

# A long axis is reduced in two steps, unless there are enough results to keep the device busy.
_SHORT = 128
_LONGEST_RUN = 4096


def reduce(combine: str, x: Value, axes: Iterable[int], keep: bool = True) -> Value:
    """`combine` is "add", "multiply", "maximum" or "minimum". With `keep`, the axes stay, with length 1."""
    reduced = {axis_of(axis, x.ndim) for axis in axes}
    shape = [1 if axis in reduced else n for axis, n in enumerate(x.shape) if keep or axis not in reduced]
    if not isinstance(x, Computed):
        start = (
            {} if x.size or combine in ("add", "multiply") else {"initial": extreme_of(x.dtype, combine == "minimum")}
        )
        return np.asarray(getattr(np, combine).reduce(x, tuple(reduced), **start), x.dtype).reshape(shape)
    if x.shared or x.parts:
        view_of(x)
    fuse_activation(x)
    result = x
    while remaining := [axis for axis in memory_order(result) if axis in reduced and result.shape[axis] > 1]:
        result = _reduce_outermost(f"int_{combine}" if is_wide(x.dtype) else combine, result, remaining)
    if may_not_fit(x.dtype) and combine in ("add", "multiply"):
        return reshape(checked(result, reduce(combine, cast(x, FLOAT), reduced)), shape)
    return reshape(result, shape)


def extreme_of(dtype: Type, largest: bool) -> float:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if largest else np.iinfo(dtype).min
    return largest if dtype.kind == "b" else math.inf if largest else -math.inf


def _reduce_outermost(combine: str, x: Computed, axes: list[int]) -> Computed:
    """One launch, which reduces as many of the first `axes` as can be walked as one. It may leave partial results."""
    order = memory_order(x)
    for count in range(len(axes), 0, -1):
        walked, kept = axes[:count], [axis for axis in order if axis not in axes[:count]]
        dims = [*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in walked)]
        layouts = [
            merged
            for tensor, layout in x.views
            if (merged := layout.transposed(kept + walked).reshaped(dims))
            and (count == 1 or tensor.constant or merged.allows_pitch(tensor.shape.c))
        ]
        if len(layouts) == len(x.views):
            break
    require_size([depth := dims.pop()])
    at_once = depth <= min(_LONGEST_RUN, max(_SHORT, 4 * math.prod(dims)))
    run = depth if at_once else min(_LONGEST_RUN, max(_SHORT // 4, math.isqrt(depth - 1) + 1))
    runs = -(-depth // run)
    tensor = add_strided(x, layouts, as_rows([runs, *dims]), combine, run)
    shape = [runs if axis == walked[0] else 1 if axis in walked else n for axis, n in enumerate(x.shape)]
    return written(x.builder, tensor, shape, x.dtype, walked + kept)


def mean(x: Value, axes: Iterable[int], keep: bool = True) -> Value:
    total = reduce("add", x, axes, keep)
    return formula(lambda s, scale: s * scale, total, total.size / x.size if x.size else math.nan)


def lookup(
    x: Value,
    indices: Mapping[int, Value],
    function: Callable[..., Expr] = lambda value: value,
    *others: Value,
    sum_last: bool = False,
    trusted: bool = False,
) -> Value:
    """`function(x[indices], *others)`. An index gives the position along its axis. Along other axes, `x` broadcasts.

    All the arrays have one rank. With `sum_last`, the result is summed over its last axis, which goes away.
    Unless they are `trusted`, the host asks after each run whether a computed index was out of range.
    """
    for axis, index in indices.items():
        if index.dtype.kind != "i" or index.dtype.itemsize < 2:
            raise TypeError(f"an index has the type {index.dtype}")
        known = np.zeros(index.size and 1, int) if isinstance(index, Computed) else index
        if known.size and not -x.shape[axis] <= known.min() <= known.max() < x.shape[axis]:
            raise IndexError(f"an index is out of range for an axis of length {x.shape[axis]}")
    fixed = [1 if axis in indices else length for axis, length in enumerate(x.shape)]
    shape = np.broadcast_shapes(fixed, *(each.shape for each in (*indices.values(), *others)))
    if 0 in shape:
        return np.zeros(shape[: -1 if sum_last else None], x.dtype)
    if not (builder := builder_of(x, *indices.values(), *others)):
        require_size(shape, MOST_FOLDED_VALUES)
        places = (np.asarray(indices[i]) if i in indices else positions(n, i, x.ndim) for i, n in enumerate(x.shape))
        terms = formula(function, np.asarray(x)[tuple(places)], *others)
        return reduce("add", terms, [-1], keep=False) if sum_last else terms
    if 1 + len(indices) + len(others) > MOST_INPUTS:
        raise NotImplementedError(f"indexing {len(indices)} axes at once")
    builder.checked |= not trusted and any(isinstance(index, Computed) for index in indices.values())
    source = on_device(x, builder)
    tensor, whole = view_of(source)
    builder.read_strided(source.views[0])
    views = [View(tensor, Layout(tuple(fixed), whole.strides, whole.offset))]
    views += [view_of(on_device(each, builder)) for each in (*indices.values(), *others)]
    expr = function(operand(0), *map(operand, range(1 + len(indices), len(views))))
    terms = Computed(builder, shape, x.dtype, tuple(views), expr)
    rank, depth = x.ndim - sum_last, shape[-1] if sum_last else 1
    order = [axis for axis in memory_order(source) if axis < rank]
    dims, layouts = [shape[axis] for axis in order], []
    for _, layout in views:
        strides = [*layout.strides, 0]
        layouts.append(Layout((*dims, depth), tuple(strides[axis] for axis in (*order, rank)), layout.offset))
    lookups = tuple(Lookup(x.shape[axis], whole.strides[axis]) for axis in indices)
    result = add_strided(terms, layouts, as_rows(dims), "add" if sum_last else None, depth, lookups)
    return written(builder, result, shape[:rank], x.dtype, order)


def top_positions(x: Value, count: int, axis: int, largest: bool = True) -> Value:
    """Where the `count` largest or smallest values are along `axis`, in order. Of equal values the earlier is first."""
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"cannot take {count} of {x.shape[axis]} values")

    def key(value: Expr) -> Expr:
        rising = value if is_wide(x.dtype) else apply("sort_key", value)
        return rising if largest else apply("int_xor", rising, as_int(-1))

    keys = move_axis(formula(key, x, dtype=INT64), axis, -1)
    shape = (*keys.shape[:-1], count)
    if not isinstance(keys, Computed):
        return move_axis(np.argsort(~keys, kind="stable")[..., :count].astype(INT64), -1, axis)
    if not count:
        return move_axis(np.empty(shape, INT64), -1, axis)
    rows = tensor_of(replace(keys), range(x.ndim), Shape(1, math.prod(shape[:-1]), 1, keys.shape[-1]))
    return move_axis(written(keys.builder, keys.builder.add(TopK(count), rows, dtype="int32"), shape, INT64), -1, axis)
