"""Gradient rules. Each adds ordinary nodes to the graph, so one planner serves both passes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import add, mul
from typing import Any

import numpy as np

from darkcl.graph.autodiff.derivatives import ZERO, derivative, inputs_of, renumbered, times
from darkcl.graph.autodiff.transposed_conv import transposed
from darkcl.graph.core import Array, DType, Graph, Node, Op, Shape, Tensor, deferred, literal
from darkcl.graph.expression import COPY, Expr, Pointwise, operand
from darkcl.graph.ops.batch_norm import AffineGradient, Normalize, NormalizeGradient
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.movement import Concat, Gather, Slice, Upsample
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.softmax import Softmax
from darkcl.graph.ops.training import Dropout, Interleave, LargestTap, LiveConv, PoolGradient, WeightGradient
from darkcl.graph.ops.window import Window

_MOST_OPERANDS = 4  # Of the pointwise kernel.
_MAX_INTEGER_IN_HALF = 2048


class Backward:
    """The backward pass of the nodes that a graph has so far. `send` the losses' gradients, and then `run`."""

    def __init__(self, graph: Graph, variables: Iterable[Tensor], stored: DType = "float32") -> None:
        self.graph, self.stored, self._differentiable = graph, stored, set(variables)
        self._forward = [node for node in graph.nodes if node.output not in self._differentiable]
        for node in self._forward:
            if not self._differentiable.isdisjoint(node.inputs):
                self._differentiable.add(node.output)
        self._terms: defaultdict[Tensor, list[tuple[int, Tensor]]] = defaultdict(list)

    def run(self, stopped: Collection[Node] = ()) -> None:
        for node in reversed(self._forward):
            self.graph.label = f"{node.label}, backward"
            if node.output in self._terms and node not in stopped:
                RULES[type(node.op)](self, node, self.gradient(node.output))

    def wants(self, tensor: Tensor) -> bool:
        return tensor in self._differentiable

    def reached(self, tensor: Tensor) -> bool:
        return tensor in self._terms

    def send(self, tensor: Tensor, gradient: Tensor, start: int = 0) -> None:
        """Add to the gradient of a tensor's channels from `start` on."""
        if self.wants(tensor):
            self._terms[tensor].append((start, gradient))

    def gradient(self, tensor: Tensor) -> Tensor:
        """The sum of all the gradients that were sent to this tensor."""
        terms = self._terms[tensor]
        cuts = sorted({0, tensor.shape.c, *(cut for start, term in terms for cut in (start, start + term.shape.c))})
        pieces = []
        for low, high in pairwise(cuts):
            parts = [
                self.channels(term, low - start, high - low) for start, term in terms if 0 <= low - start < term.shape.c
            ]
            parts = parts or [self.formula(lambda value: value * 0, self.channels(tensor, low, high - low))]
            pieces.append(reduce(partial(self.formula, add), parts))
        return pieces[0] if len(pieces) == 1 else self.add(Concat(), *pieces)

    def add(self, op: Op, *inputs: Tensor, dtype: DType | None = None) -> Tensor:
        output = self.graph.add(op, *inputs)
        output.dtype = dtype or inputs[0].dtype
        return output

    def formula(self, function: Callable[..., Expr], *inputs: Tensor) -> Tensor:
        """Add a pointwise node. Unused inputs are left out, except the first, which gives the shape."""
        expr = function(*map(operand, range(len(inputs))))
        kept = sorted({0, *inputs_of(expr)})
        op = Pointwise(renumbered(expr, kept))
        return inputs[0] if op == COPY else self.add(op, *(inputs[index] for index in kept))

    def channels(self, tensor: Tensor, start: int, count: int) -> Tensor:
        return tensor if count == tensor.shape.c else self.add(Slice(start, count), tensor)


def in_order(shape: Shape) -> Tensor:
    """LiveConv's order for weights that lie as Conv's do."""
    return deferred("in order", shape, lambda: np.arange(1, shape.size + 1), "int32")


def filters_last(shape: Shape) -> Tensor:
    """LiveConv's order for weights that lie as WeightGradient gives them."""
    return deferred("filters last", shape, lambda: np.arange(1, shape.size + 1).reshape(-1, shape.n).T, "int32")


def _live_conv(back: Backward, node: Node, gradient: Tensor) -> None:
    assert isinstance(node.op, LiveConv)
    x, weights, order = node.inputs
    if back.wants(weights):
        seen = back.add(COPY, x, dtype=gradient.dtype) if x.planar else x
        back.send(weights, back.add(WeightGradient(node.op.window, node.op.groups), seen, gradient, dtype="float32"))
    if back.wants(x):
        back.send(x, _data_gradient(back, node.op, x, weights, order, gradient))


def _fixed_conv(back: Backward, node: Node, gradient: Tensor) -> None:
    assert isinstance(node.op, Conv)
    x, weights, _ = node.inputs
    op = LiveConv(node.op.window, node.op.groups)
    back.send(x, _data_gradient(back, op, x, weights, in_order(weights.shape), gradient))


def _data_gradient(back: Backward, op: LiveConv, x: Tensor, weights: Tensor, order: Tensor, gradient: Tensor) -> Tensor:
    flipped, old = transposed(op.window, x.shape), order.constant
    assert old

    def convolved(places: range) -> Tensor:
        shape = flipped.filters(order.shape, op.groups)
        new = deferred(
            (old.key, flipped, op.groups, places),
            shape._replace(n=shape.n * len(places)),
            lambda: flipped.arranged(old.load(), op.groups, places),
            "int32",
        )
        return back.add(LiveConv(flipped.window, op.groups), gradient, weights, new, dtype=x.dtype)

    if op.groups == 1 or flipped.places == 1:
        blocks = convolved(range(flipped.places))
    else:  # A group's filters must be neighbours, so each place takes a launch.
        blocks = back.add(Concat(), *(convolved(range(place, place + 1)) for place in range(flipped.places)))
    return blocks if blocks.shape == x.shape else back.add(Interleave(flipped.stride, x.shape[1:3]), blocks)


def _normalize(back: Backward, node: Node, gradient: Tensor) -> None:
    assert isinstance(node.op, Normalize)
    (x, _, affine), options = node.inputs, (node.op.activation, node.op.epsilon)
    sums = back.add(AffineGradient(*options), *node.inputs, gradient, dtype="float32")
    back.send(affine, sums)
    back.send(x, back.add(NormalizeGradient(*options), *node.inputs, gradient, sums, dtype=back.stored))


def _pointwise(back: Backward, node: Node, gradient: Tensor) -> None:
    assert isinstance(node.op, Pointwise)
    made: dict[Expr, Tensor] = {}  # The terms of a sum share one gradient.
    for index, tensor in enumerate(node.inputs):
        if back.wants(tensor) and (slope := derivative(node.op.expr, index)) != ZERO:
            if slope not in made:
                made[slope] = _chained(back, slope, node.inputs, gradient)
            back.send(tensor, _summed_to(back, made[slope], tensor.shape))


def _chained(back: Backward, slope: Expr, inputs: Sequence[Tensor], gradient: Tensor) -> Tensor:
    if len(inputs_of(slope)) == _MOST_OPERANDS:
        return back.formula(mul, gradient, back.add(Pointwise(slope), *inputs))
    after_gradient = renumbered(slope, [-1, *range(len(inputs))])
    return back.formula(lambda outer, *_: times(outer, after_gradient), gradient, *inputs)


def _summed_to(back: Backward, gradient: Tensor, shape: Shape) -> Tensor:
    """Undoes a broadcast."""
    _, h, w, c = gradient.shape
    if shape.c < c:
        gradient = back.add(Conv(Window((1, 1))), gradient, literal(np.ones(c)), literal(np.zeros(1)))
    if shape[1:3] != (h, w):
        for size in ((1, w // shape.w), (h // shape.h, 1)):
            gradient = _block_sums(back, gradient, size)
    return gradient


def _block_sums(back: Backward, x: Tensor, size: tuple[int, int]) -> Tensor:
    return back.formula(mul, back.add(Pool(Window(size, size), "mean"), x), literal(np.array(size[0] * size[1])))


def _upsample(back: Backward, node: Node, gradient: Tensor) -> None:
    assert isinstance(node.op, Upsample)
    back.send(node.inputs[0], _block_sums(back, gradient, (node.op.factor, node.op.factor)))


def _pool(back: Backward, node: Node, gradient: Tensor) -> None:
    assert isinstance(node.op, Pool)
    x, window = node.inputs[0], node.op.window
    dtype: DType = x.dtype if window.taps <= _MAX_INTEGER_IN_HALF else "float32"
    taps = [back.add(LargestTap(window), x, dtype=dtype)] if node.op.kind == "max" else []
    back.send(x, back.add(PoolGradient(window, node.op.kind, x.shape[1:3]), gradient, *taps, dtype=x.dtype))


def _slice(back: Backward, node: Node, gradient: Tensor) -> None:
    assert isinstance(node.op, Slice)
    back.send(node.inputs[0], gradient, node.op.start)


def _concat(back: Backward, node: Node, gradient: Tensor) -> None:
    start = 0
    for part in node.inputs:
        back.send(part, back.channels(gradient, start, part.shape.c))
        start += part.shape.c


def _gather(back: Backward, node: Node, gradient: Tensor) -> None:
    """A scatter-add without atomics: one inverse gather for each copy that was made of the most copied value."""
    x, *tables = node.inputs
    pixels, channels = (table.constant for table in tables)
    assert pixels and channels
    shape, width = x.shape._replace(n=1), gradient.shape.c
    for turn, readers in enumerate(_readers((pixels.load() * shape.c + channels.load()).ravel(), shape.size)):
        key = pixels.key, channels.key, turn
        inverse = [deferred((key, i), shape, each.copy, "int32") for i, each in enumerate(np.divmod(readers, width))]
        back.send(x, back.add(Gather(), gradient, *inverse))


def _readers(sources: Array, size: int) -> Iterable[Array]:
    """For each source, its first place in `sources`, then its second, and so on; -1 when it has no more."""
    left = np.flatnonzero(sources >= 0)
    while len(left):
        found, firsts = np.unique(sources[left], return_index=True)
        readers = np.full(size, -1)
        readers[found] = left[firsts]
        left = np.delete(left, firsts)
        yield readers


def _dropout(back: Backward, node: Node, gradient: Tensor) -> None:
    back.send(node.inputs[0], back.add(node.op, gradient, node.inputs[1]))


def _softmax(back: Backward, node: Node, gradient: Tensor) -> None:
    """As in Darknet, a softmax is part of its loss: truth minus probability is already the delta of its input."""
    back.send(node.inputs[0], gradient)


RULES: dict[type[Any], Callable[[Backward, Node, Tensor], None]] = {
    LiveConv: _live_conv,
    Conv: _fixed_conv,
    Normalize: _normalize,
    Pointwise: _pointwise,
    Pool: _pool,
    Upsample: _upsample,
    Slice: _slice,
    Concat: _concat,
    Gather: _gather,
    Dropout: _dropout,
    Softmax: _softmax,
}
