"""Rewrites that give the same values in fewer launches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from darkcl.graph.activations import ACTIVATIONS, SLOPES
from darkcl.graph.core import Node, Tensor, needed
from darkcl.graph.expression import COPY, Pointwise, operand
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.movement import Upsample
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Window

# A convolution on so few channels reads the network's planar input as it is.
MOST_PLANAR_CHANNELS = 4

_ACTIVATION_OF = {Pointwise(function(operand(0))): name for name, function in ACTIVATIONS.items()}
_ACTIVATION_OF_SUM = {Pointwise(ACTIVATIONS[name](operand(0) + operand(1))): name for name in SLOPES}


def fuse(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> list[Node]:
    nodes = needed(nodes, outputs)
    readers = Counter([*outputs, *(tensor for node in nodes for tensor in node.inputs)])
    makers: dict[Tensor, Node] = {}
    pools: dict[Tensor, Node] = {}
    for node in nodes:
        node = _cascade(_read_planar(node, makers), pools)
        for index, tensor in enumerate(node.inputs):
            if readers[tensor] == 1 and tensor in makers and (merged := _absorb(makers[tensor], node, index)):
                node = merged
                break
        makers[node.output] = node
    return needed(makers.values(), outputs)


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


def _absorb(maker: Node, node: Node, index: int) -> Node | None:
    """`node` as the epilogue of the convolution that makes its input `index`, if it can be one."""
    conv = maker.op
    if not isinstance(conv, Conv) or conv.upsample != 1 or node.output.planar:
        return None
    if isinstance(node.op, Upsample):
        return replace(maker, op=replace(conv, upsample=node.op.factor), output=node.output)
    if len(maker.inputs) > 3 or not isinstance(node.op, Pointwise):
        return None
    if node.op in _ACTIVATION_OF and conv.activation == "linear":
        return replace(maker, op=replace(conv, activation=_ACTIVATION_OF[node.op]), output=node.output)
    if node.op in _ACTIVATION_OF_SUM:
        other = node.inputs[1 - index]
        if other.shape == maker.output.shape and not other.planar and not other.constant:
            return Node(
                replace(conv, after=_ACTIVATION_OF_SUM[node.op]), (*maker.inputs, other), node.output, maker.label
            )
    return None


def _centred(size: int) -> Pool:
    return Pool(Window((size, size), padding=(size - 1, size - 1)))


def _cascade(node: Node, pools: dict[Tensor, Node]) -> Node:
    """In a spatial pyramid, the maximum over 9x9 is the 5x5 maximum of the 5x5 one."""
    if not isinstance(node.op, Pool) or (size := node.op.window.size[0]) % 2 == 0 or node.op != _centred(size):
        return node
    earlier, pools[node.inputs[0]] = pools.get(node.inputs[0]), node
    if earlier and isinstance(earlier.op, Pool) and (done := earlier.op.window.size[0]) < size:
        return replace(node, op=_centred(size - done + 1), inputs=(earlier.output,))
    return node
