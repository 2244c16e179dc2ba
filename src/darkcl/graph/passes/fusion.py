"""Rewrites that give the same values in fewer launches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from darkcl.graph.activations import NAME_OF, is_rectifier
from darkcl.graph.core import Node, Tensor, needed
from darkcl.graph.expression import COPY, IDENTITY, Expr, Pointwise, needs_positive_inputs, operand
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.movement import Upsample
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Window

# A first convolution with at most this many channels reads the NCHW input directly, with no conversion.
MOST_PLANAR_CHANNELS = 4

_LARGEST_EPILOGUE = 200  # Terms. Composing functions that repeat their argument doubles the size each time.
_SUM = operand(0) + operand(1)


def fuse(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> list[Node]:
    nodes = _compose_functions(needed(nodes, outputs), outputs)
    readers = Counter([*outputs, *(tensor for node in nodes for tensor in node.inputs)])
    makers: dict[Tensor, Node] = {}
    pools: dict[Tensor, Node] = {}
    for node in nodes:
        node = _reuse_smaller_pool(_read_planar(node, makers), pools)
        for index, tensor in enumerate(node.inputs):
            if readers[tensor] == 1 and tensor in makers and (merged := _as_epilogue(makers[tensor], node, index)):
                node = merged
                break
        makers[node.output] = node
    return needed(makers.values(), outputs)


def _compose_functions(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> list[Node]:
    """Pointwise nodes that together are a function of one tensor, such as `x * sigmoid(x)`, become one node."""
    readers = Counter([*outputs, *(tensor for node in nodes for tensor in set(node.inputs))])
    functions: dict[Tensor, tuple[Expr, Tensor]] = {}  # Each tensor that is such a function, and its argument.
    composed = []
    for node in nodes:
        if isinstance(node.op, Pointwise) and not node.output.planar:
            expr, inputs = node.op.expr, node.inputs
            while True:
                parts = [functions.get(each) if readers[each] == 1 else None for each in inputs]
                arguments = {part[1] if part else each for part, each in zip(parts, inputs, strict=True)}
                if len(arguments) > 1 or (len(inputs) == 1 and not parts[0]):
                    break
                (argument,) = arguments
                readers[argument] -= len(set(inputs)) - 1
                expr, inputs = expr.of(*(part[0] if part else IDENTITY for part in parts)), (argument,)
            node = replace(node, op=Pointwise(expr), inputs=inputs)
            if len(inputs) == 1 and inputs[0].dtype == node.output.dtype and _can_be_epilogue(expr):
                functions[node.output] = expr, inputs[0]
        composed.append(node)
    return needed(composed, outputs)


def _can_be_epilogue(expr: Expr) -> bool:
    """It must have no poles or jumps, since the kernel is checked on random sums that round unlike NumPy's."""
    if expr in NAME_OF:
        return True
    return not (expr.size > _LARGEST_EPILOGUE or needs_positive_inputs(expr) or expr.uses("floor", "where_positive"))


def _read_planar(node: Node, makers: dict[Tensor, Node]) -> Node:
    maker = makers.get(node.inputs[0])
    if (
        isinstance(node.op, Conv)
        and node.op.groups == 1
        and maker
        and maker.op == COPY
        and maker.inputs[0].planar
        and maker.output.shape.c <= MOST_PLANAR_CHANNELS
    ):
        return replace(node, inputs=(maker.inputs[0], *node.inputs[1:]))
    return node


def _as_epilogue(maker: Node, node: Node, index: int) -> Node | None:
    """`node` as the epilogue of the convolution that makes its input `index`, if it can be one."""
    conv = maker.op
    if not isinstance(conv, Conv) or conv.upsample != 1 or node.output.planar:
        return None
    if isinstance(node.op, Upsample):
        return replace(maker, op=replace(conv, upsample=node.op.factor), output=node.output)
    if len(maker.inputs) > 3 or not isinstance(node.op, Pointwise):
        return None
    expr, has_bias = node.op.expr, len(maker.inputs) == 3
    if len(node.inputs) == 1:
        activation = expr.of(conv.activation)
        if expr == IDENTITY or (has_bias and _can_be_epilogue(activation)):
            return replace(maker, op=replace(conv, activation=activation), output=node.output)
    elif len(node.inputs) == 2 and has_bias and (after := rectifier_of_sum(expr)):
        other = node.inputs[1 - index]
        if other.shape == maker.output.shape and not other.planar and not other.constant:
            return Node(replace(conv, after=after), (*maker.inputs, other), node.output, maker.label)
    return None


def rectifier_of_sum(expr: Expr) -> Expr | None:
    """The rectifier f for which `expr` is f(a + b), if there is one."""

    def of_one_input(term: Expr) -> Expr:
        return IDENTITY if term == _SUM else replace(term, terms=tuple(map(of_one_input, term.terms)))

    function = of_one_input(expr)
    return function if is_rectifier(function) and function.of(_SUM) == expr else None


def _centred(size: int) -> Pool:
    return Pool(Window((size, size), padding=(size - 1, size - 1)))


def _reuse_smaller_pool(node: Node, pools: dict[Tensor, Node]) -> Node:
    """In a spatial pyramid, the maximum over 9x9 is the 5x5 maximum of the 5x5 one."""
    if not isinstance(node.op, Pool) or (size := node.op.window.size[0]) % 2 == 0 or node.op != _centred(size):
        return node
    earlier, pools[node.inputs[0]] = pools.get(node.inputs[0]), node
    if earlier and isinstance(earlier.op, Pool) and (done := earlier.op.window.size[0]) < size:
        return replace(node, op=_centred(size - done + 1), inputs=(earlier.output,))
    return node
