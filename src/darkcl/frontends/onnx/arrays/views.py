"""Transposes, reshapes, slices and concatenations. They change how values are indexed, and seldom cost a launch."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from darkcl.frontends.onnx.arrays.builder import MOST_FOLDED_VALUES, View, require_size
from darkcl.frontends.onnx.arrays.values import (
    Computed,
    Value,
    builder_of,
    fuse_activation,
    memory_order,
    on_device,
    view_of,
    write,
)
from darkcl.graph.core import Array
from darkcl.graph.layout import Layout, matching_axes


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} in an array of rank {rank}")
    return int(axis) % rank


def positions(length: int, axis: int = 0, rank: int = 1) -> Array:
    """0, 1, 2... along one axis."""
    require_size([length], MOST_FOLDED_VALUES)
    return np.arange(length).reshape([length if each == axis else 1 for each in range(rank)])


def _settle(x: Computed) -> None:
    """Write `x` now if that is free, or if a rearranged copy of its formula would be computed a second time."""
    if x.shared:
        view_of(x)
    fuse_activation(x)


def _rearranged(x: Computed, change: Callable[[Layout], Layout]) -> Computed:
    _settle(x)
    if x.parts:
        view_of(x)
    views = tuple(View(tensor, change(layout)) for tensor, layout in x.views)
    return Computed(x.builder, views[0].layout.shape, x.dtype, views, x.expr)


def transpose(x: Value, order: Sequence[int]) -> Value:
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{list(order)} is no order of {x.ndim} axes")
    if not isinstance(x, Computed):
        return x.transpose(order)
    _settle(x)
    if x.parts:
        return concat([transpose(part, order) for part in x.parts], list(order).index(x.axis))
    return _rearranged(x, lambda layout: layout.transposed(order))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.ndim))
    order.insert(axis_of(destination, x.ndim), order.pop(axis_of(source, x.ndim)))
    return transpose(x, order)


def expand(x: Value, shape: Sequence[int]) -> Value:
    require_size(shape)
    if np.broadcast_shapes(x.shape, shape := tuple(shape)) != shape:
        raise ValueError(f"the shape {x.shape} cannot be broadcast to {shape}")
    if not isinstance(x, Computed):
        return np.broadcast_to(x, shape)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    return x if x.shape == shape else _rearranged(x, lambda layout: layout.broadcast(shape))


def reshape(x: Value, dims: Iterable[int]) -> Value:
    """One length may be -1."""
    shape = tuple(map(int, dims))
    if shape.count(-1) == 1 and (known := -math.prod(shape)):
        shape = tuple(x.size // known if length == -1 else length for length in shape)
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        raise ValueError(f"an array of shape {x.shape} cannot be reshaped to {shape}")
    if not isinstance(x, Computed):
        return x.reshape(shape)
    if shape == x.shape:
        return x
    _settle(x)
    if x.parts or not all(layout.reshaped(shape) for _, layout in x.views):
        # Axes that merge must be neighbours in memory. Otherwise the order stays, so channels stay innermost.
        now, runs = memory_order(x), [old for old, _ in matching_axes(x.shape, shape)]
        order = [axis for run in sorted(runs, key=lambda run: max(map(now.index, run))) for axis in run]
        write(x, [axis for axis in now if axis not in order] + order)
    return _rearranged(x, lambda layout: layout.reshaped(shape) or layout)


def unsqueeze(x: Value, *axes: int) -> Value:
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.ndim + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector or a scalar, shaped to broadcast along one axis."""
    return reshape(x, [x.size if each == axis_of(axis, rank) else 1 for each in range(rank)])


def sliced(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    axis, part = axis_of(axis, x.ndim), slice(start, stop, step)
    if not isinstance(x, Computed):
        return x[(*[slice(None)] * axis, part)]
    if not (kept := range(x.shape[axis])[part]):
        return np.empty((*x.shape[:axis], 0, *x.shape[axis + 1 :]), x.dtype)
    return x if kept == range(x.shape[axis]) else _rearranged(x, lambda layout: layout.sliced(axis, kept))


def split(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    if sum(lengths) != x.shape[axis] or min(lengths) < 0:
        raise ValueError(f"an axis of length {x.shape[axis]} cannot be split into {list(lengths)}")
    if isinstance(x, Computed):
        x.share()
    return [sliced(x, axis, sum(lengths[:i]), sum(lengths[: i + 1])) for i in range(len(lengths))]


def unstack(x: Value, axis: int) -> list[Value]:
    axis = axis_of(axis, x.ndim)
    return [reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in split(x, axis, [1] * x.shape[axis])]


def windows(x: Value, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Value:
    """(N, C, *space) as (N, C, *window positions, *taps)."""
    geometry = zip(x.shape[2:], sizes, strides, dilations, strict=True)
    shape = (*x.shape[:2], *((n - (size - 1) * gap - 1) // step + 1 for n, size, step, gap in geometry), *sizes)
    require_size(shape)

    def slide(old: Sequence[int]) -> tuple[int, ...]:
        return (*old[:2], *(a * b for steps in (strides, dilations) for a, b in zip(old[2:], steps, strict=True)))

    if not isinstance(x, Computed):
        return np.lib.stride_tricks.as_strided(x, shape, slide(x.strides), writeable=False)
    view_of(x)
    return _rearranged(x, lambda layout: Layout(shape, slide(layout.strides), layout.offset))


def concat(values: Sequence[Value], axis: int) -> Value:
    values = [each for each in values if each.size] or values
    first, axis = values[0], axis_of(axis, values[0].ndim)
    if len({(each.shape[:axis], each.shape[axis + 1 :], each.ndim, each.dtype) for each in values}) > 1:
        raise ValueError(
            f"cannot join {', '.join(f'{each.dtype}{list(each.shape)}' for each in values)} on axis {axis}"
        )
    shape = (*first.shape[:axis], sum(each.shape[axis] for each in values), *first.shape[axis + 1 :])
    if not (builder := builder_of(*values)):
        require_size(shape, MOST_FOLDED_VALUES)
        return np.concatenate([np.asarray(each) for each in values], axis)
    parts: list[Computed] = []
    for value in (on_device(each, builder) for each in values):
        fuse_activation(value)
        for part in value.parts if value.parts and value.axis == axis and not value.shared else [value]:
            if parts and (both := _adjoining(parts[-1], part, axis)):
                parts[-1] = both
            else:
                parts.append(part)
    return parts[0] if len(parts) == 1 else Computed(builder, shape, first.dtype, parts=tuple(parts), axis=axis)


def _adjoining(a: Computed, b: Computed, axis: int) -> Computed | None:
    """One view for both, if they are neighbouring slices of a tensor, as a Split's outputs are."""
    if not (a.is_view and b.is_view and a.views[0].tensor is b.views[0].tensor):
        return None
    (tensor, first), second, length = a.views[0], b.views[0].layout, a.shape[axis]
    shape = (*a.shape[:axis], length + b.shape[axis], *a.shape[axis + 1 :])
    strides = (*first.strides[:axis], (second.offset - first.offset) // length, *first.strides[axis + 1 :])
    both = Layout(shape, strides, first.offset)
    if (both.sliced(axis, range(length)), both.sliced(axis, range(length, shape[axis]))) != (first, second):
        return None
    return replace(a, shape=shape, views=(View(tensor, both),), shared=False)
