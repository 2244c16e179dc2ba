"""Which sites can be layers of a chain, and how its kernel sees them."""

from enum import IntEnum
from typing import Any

from darkcl.graph.activations import is_rectifier, named
from darkcl.graph.core import Shape
from darkcl.graph.expression import COPY, IDENTITY, Pointwise, operand
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.pool import Pool
from darkcl.graph.passes.fusion import rectifier_of_sum
from darkcl.kernels.chain.op import PARAMETERS
from darkcl.kernels.conv.common import POINTWISE
from darkcl.kernels.conv.tensor_cores import fits_masks
from darkcl.kernels.launch import Site, dense

FORMULAS = {name: named(name) for name in ("mish", "swish", "logistic")}

_LARGEST_DIVIDEND = 1 << 21  # See QUOTIENT in chain.cl. With shared taps, a pixel may take up to three positions.
_SCALING = Pointwise(operand(0) * operand(1))


class Kind(IntEnum):
    PRODUCT = 0
    DEPTHWISE = 1
    MAXIMUM = 2  # A copy is the maximum of one pixel, and a sum is such a copy with a residual.
    MEAN = 3
    SCALE = 4  # By a factor for each picture and channel, which takes the residual's place.


def kind_of(layer: Site[Any]) -> Kind:
    if isinstance(layer.op, Conv):
        return Kind.PRODUCT if layer.op.groups == 1 else Kind.DEPTHWISE
    if isinstance(layer.op, Pool) and layer.op.kind == "mean":
        return Kind.MEAN
    return Kind.SCALE if layer.op == _SCALING else Kind.MAXIMUM


def as_conv(layer: Site[Any]) -> Site[Conv]:
    """A layer with no weights is described as a depthwise convolution with no activation."""
    if isinstance(layer.op, Conv):
        return layer
    (x, *other), is_pool = layer.inputs, isinstance(layer.op, Pool)
    window, after = (layer.op.window, None) if is_pool else (POINTWISE, rectifier_of_sum(layer.op.expr))
    weights = dense(PARAMETERS, Shape(x.shape.c, window.size[0], window.size[1], 1))
    return Site(Conv(window, x.shape.c, after=after or IDENTITY), (x, weights, weights, *other), layer.output)


def can_chain(site: Site[Any]) -> bool:
    op, x, y = site.op, site.inputs[0], site.output
    if type(op) not in (Conv, Pool, Pointwise) or not _is_supported(site):
        return False
    if max(y.shape.size // 8, 3 * y.shape.pixels, x.shape.h * x.shape.w) >= _LARGEST_DIVIDEND:
        return False
    halves = [x, *as_conv(site).inputs[3:], *[y] * y.half]
    return y.aligned(4) and all(each.half and each.aligned(8) and each.shape.c % 8 == 0 for each in halves)


def _is_supported(site: Site[Any]) -> bool:
    op, shapes, y = site.op, [each.shape for each in site.inputs], site.output.shape
    if isinstance(op, Pointwise):
        if op == _SCALING:
            return shapes == [y, y._replace(h=1, w=1)]
        return shapes == [y] if op == COPY else shapes == [y, y] and rectifier_of_sum(op.expr) is not None
    if isinstance(op, Pool) and op.kind == "mean":
        return op.window.padding == (0, 0)
    if isinstance(op, Pool):
        # The kernel clamps taps to the picture, which is right only if every window overlaps the picture.
        return all(both < 2 * size - 1 for both, size in zip(op.window.padding, op.window.size, strict=True))
    return (
        len(shapes) >= 3
        and fits_masks(op.window)
        and (op.groups == 1 or (op.groups == shapes[0].c == y.c and op.window.dilation == 1))
        and (is_rectifier(op.activation) or op.activation in FORMULAS.values())
        and op.upsample <= (2 if site.output.half else 1)
    )
