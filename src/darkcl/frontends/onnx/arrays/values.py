"""Values that the device computes, and how they get into memory with as few launches as may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import Any, TypeAlias

import numpy as np

from darkcl.frontends.onnx.arrays.builder import (
    MOST_TERMS,
    MOST_VALUES,
    Builder,
    View,
    as_rows,
    constant_view,
    require_size,
)
from darkcl.graph.core import Array, Shape, Tensor
from darkcl.graph.expression import IDENTITY, Expr, Pointwise
from darkcl.graph.layout import Dims, Layout
from darkcl.graph.ops.movement import Concat, PixelConcat
from darkcl.graph.ops.strided import Lookup, Strided
from darkcl.graph.stage import held_as

Type: TypeAlias = np.dtype[Any]
Order = Sequence[int]  # Axes, from the outermost in memory to the innermost.

_MOST_POINTWISE_INPUTS = 4
_ACTIVATION_TERMS = {"input", "constant", "add", "subtract", "multiply", "divide", "maximum", "minimum"}
_ACTIVATION_TERMS |= {"exp", "erf", "tanh", "where_positive"}


@dataclass(eq=False)
class Computed:
    """`expr` of `views`, which all have this shape; or else `parts` joined along `axis`. It is never empty.

    Once it has been written to memory it becomes a view of that, so that it is computed only once.
    """

    builder: Builder
    shape: Dims
    dtype: Type
    views: tuple[View, ...] = ()
    expr: Expr = IDENTITY
    parts: tuple["Computed", ...] = ()
    axis: int = 0
    shared: bool = False  # Whether several operators read it.

    def __post_init__(self) -> None:
        require_size(self.shape, MOST_TERMS if len(self.views) > 1 else MOST_VALUES)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_view(self) -> bool:
        return len(self.views) == 1 and self.expr == IDENTITY

    def become(self, tensor: Tensor, layout: Layout) -> None:
        self.views, self.expr, self.parts = (View(tensor, layout),), IDENTITY, ()
        if self.shared:
            self.builder.shared.add(tensor)

    def share(self) -> None:
        self.shared = True
        self.builder.shared.update(view.tensor for view in self.views)


Value: TypeAlias = Array | Computed


def written(
    builder: Builder, tensor: Tensor, shape: Sequence[int], dtype: Type, order: Order | None = None
) -> Computed:
    """The array that fills `tensor`."""
    return Computed(builder, tuple(shape), dtype, (View(tensor, Layout.dense(shape, order)),))


def on_device(x: Value, builder: Builder) -> Computed:
    return x if isinstance(x, Computed) else Computed(builder, x.shape, x.dtype, (constant_view(x),))


def builder_of(*values: Value | None) -> Builder | None:
    """None if they are all known on the host."""
    return next((each.builder for each in values if isinstance(each, Computed)), None)


def _views_by_size(x: Computed) -> list[View]:
    """The one that matters most for speed comes first."""
    if x.parts:
        return _views_by_size(max(x.parts, key=lambda part: (not _views_by_size(part)[0].tensor.constant, part.size)))
    return sorted(x.views, key=lambda view: (bool(view.tensor.constant), -view.layout.without_repeats().size))


def memory_order(x: Computed) -> list[int]:
    """The order that its inputs have. An axis that none of them moves along follows the axis before it."""
    views, strides = _views_by_size(x), [math.inf]
    for axis in range(x.ndim):
        strides.append(
            next((abs(view.layout.strides[axis]) for view in views if view.layout.strides[axis]), strides[-1])
        )
    return sorted(range(x.ndim), key=lambda axis: -strides[axis + 1])


def tensor_shape(x: Computed, order: Order) -> Shape:
    """With the pixels of its main input if it can have those, so that a convolution can take it on as an epilogue."""
    dims, source = [x.shape[axis] for axis in order], _views_by_size(x)[0].tensor.shape
    if source.pixels > 1 and source.pixels in accumulate(dims, mul):
        return source._replace(c=x.size // source.pixels)
    return as_rows(dims)


def stored(x: Value, order: Order | None = None) -> Value:
    """`x` as a plain view, for an operator that reads it more than once."""
    if isinstance(x, Computed):
        view_of(x, order)
    return x


def view_of(x: Computed, order: Order | None = None) -> View:
    """If `x` is not in memory yet, it is written in `order`."""
    fuse_activation(x)
    if not x.is_view:
        write(x, memory_order(x) if order is None else order)
    return x.views[0]


def tensor_of(x: Computed, order: Order, shape: Shape) -> Tensor:
    """`x.transpose(order).reshape(shape)`, where `shape.c` is the product of the last axes."""
    fuse_activation(x)
    if not x.is_view or not (tensor := _alias(x, order, shape)):
        write(x, order, shape)
        tensor = _alias(x, order, shape)
    assert tensor
    return tensor


def whole_tensor_of(x: Computed) -> Tensor:
    """A computed tensor that holds `x` in C order, and nothing else."""
    fuse_activation(x)
    if x.is_view:
        tensor, layout = x.views[0]
        if tensor in x.builder.unplaced and tensor.shape.size == x.size and layout == Layout.dense(x.shape):
            return tensor
    return write(x, range(x.ndim))


def _alias(x: Computed, order: Order, shape: Shape, may_pack: bool = True) -> Tensor | None:
    tensor, layout = x.views[0]
    return x.builder.alias(tensor, layout.transposed(order).reshaped(shape), may_pack)


def _is_activation(expr: Expr) -> bool:
    """Whether it has no poles or jumps, so that the layers' kernels can be checked with it on any values."""
    by_constant = expr.name == "full_divide" and expr.terms[1].name == "constant" and expr.terms[1].value != 0
    known = (expr.name in _ACTIVATION_TERMS and abs(expr.value) < 1000) or by_constant
    return known and all(map(_is_activation, expr.terms))


def covers_convolution(x: Computed) -> bool:
    """Whether `x` is a function of one convolution's whole output, and of nothing else."""
    if len(x.views) != 1 or (tensor := x.views[0].tensor) not in x.builder.convolutions or tensor.shape.size != x.size:
        return False
    return x.views[0].layout == Layout.dense(x.shape, memory_order(x))


def fuse_activation(x: Computed) -> None:
    """Write a function of a convolution's output now, which is free: it will become that convolution's epilogue."""
    if not x.is_view and covers_convolution(x) and _is_activation(x.expr):
        tensor, layout = x.views[0]
        x.become(x.builder.add(Pointwise(x.expr), tensor, feature_map=True), layout)


def write(x: Computed, order: Order, shape: Shape | None = None) -> Tensor:
    """A new tensor that holds `x` in `order`. That of a concatenation may have another shape than is asked for."""
    shape = shape or tensor_shape(x, order)
    if x.parts:
        tensor = _concatenate(x, order, shape)
    elif not (tensor := _pointwise(x, order, shape)):  # type: ignore[assignment]
        tensor = add_strided(x, [_with_last_axis(view.layout.transposed(order)) for view in x.views], shape)
    x.become(tensor, Layout.dense(x.shape, order))
    return tensor


def _with_last_axis(layout: Layout) -> Layout:
    return Layout((*layout.shape, 1), (*layout.strides, 0), layout.offset)


def add_strided(
    x: Computed,
    layouts: Sequence[Layout],
    result: Shape,
    combine: str | None = None,
    run: int = 1,
    lookups: tuple[Lookup, ...] = (),
    checked: bool = False,
) -> Tensor:
    """`x`'s formula as a Strided node, with `layouts` in place of its views' own."""
    inputs = [x.builder.read_strided(View(view.tensor, layout)) for view, layout in zip(x.views, layouts, strict=True)]
    integers = tuple(tensor.dtype == "int32" for tensor in inputs)
    op = Strided(x.expr, tuple(layouts), integers, result, combine, run, lookups, checked)
    return x.builder.add(op, *inputs, dtype=held_as(x.dtype))


def _pointwise(x: Computed, order: Order, shape: Shape) -> Tensor | None:
    """A formula over whole feature maps, as the op that fuses with convolutions and has vectors on a GPU."""
    builder, inputs = x.builder, []
    if len(x.views) > _MOST_POINTWISE_INPUTS or not _is_activation(x.expr) or held_as(x.dtype) != "float32":
        return None
    if not any(tensor in builder.feature_maps and tensor.shape[:3] == shape[:3] for tensor, _ in x.views):
        return None
    for tensor, layout in x.views:
        if not (reshaped := layout.transposed(order).reshaped(shape)):
            return None
        distinct = reshaped.without_repeats()
        is_statistic = distinct != reshaped and not tensor.constant and tensor not in builder.feature_maps
        if is_statistic or not (alias := builder.alias(tensor, distinct, may_pack=False)):
            return None
        inputs.append(alias)
    op = Pointwise(x.expr)
    return builder.add(op, *inputs, feature_map=True) if op.shape(*(each.shape for each in inputs)) == shape else None


def _concatenate(x: Computed, order: Order, shape: Shape) -> Tensor:
    """Whatever the axis, the parts lie either side by side in each pixel, or one's pixels after another's."""
    dims, at = [x.shape[axis] for axis in order], list(order).index(x.axis)
    before, after = math.prod(dims[:at]), dims[at + 1 :]
    op: Concat | PixelConcat
    if before == 1 and math.prod(after) > 1:
        op, channels = PixelConcat(), as_rows(after).c
        own = [tensor_shape(part, order) for part in x.parts]
        shapes = [each if each.c == channels else Shape(1, each.size // channels, 1, channels) for each in own]
    else:
        op, pixels = Concat(), shape if shape.pixels == before else Shape(1, before, 1, 1)
        shapes = [pixels._replace(c=part.size // before) for part in x.parts]
    tensors = [_concat_part(part, order, each) for part, each in zip(x.parts, shapes, strict=True)]
    of_layers = all(part.views[0].tensor in x.builder.feature_maps for part in x.parts) and op == Concat()
    return x.builder.add(op, *tensors, dtype=held_as(x.dtype), feature_map=of_layers)


def _concat_part(x: Computed, order: Order, shape: Shape) -> Tensor:
    """A tensor that can be written in place. Placement copies a feature map that cannot."""
    fuse_activation(x)
    builder, tensor = x.builder, _alias(x, order, shape, may_pack=False) if x.is_view else None
    if not tensor or not (tensor in builder.unplaced or x.views[0].tensor in builder.feature_maps):
        write(x, order, shape)
        tensor = tensor_of(x, order, shape)
    builder.unplaced.discard(tensor)
    return tensor
