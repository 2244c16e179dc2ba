"""Convolutions on weights that change: any of Conv's variants, after launches that lay the weights out for it.

For inference, the host packs the weights once. Apart from Winograd's transform, packing only moves values and adds
zeros, so packing the weights' indices instead gives a table with which the device can repack them at every step.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from darkcl.device.target import Family, Target
from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.training import LiveConv
from darkcl.kernels.conv.common import pad_axis
from darkcl.kernels.conv.offers import CONV_OFFERS
from darkcl.kernels.conv.winograd import transform_matrix, transform_weights
from darkcl.kernels.launch import Argument, Launch, Operand, Pointer, Site, Variant, ceil_div, dense, grid_items, launch
from darkcl.kernels.training.common import float_table

Packing = tuple[tuple[Callable[..., Array], tuple[Hashable, ...]], ...]

_WEIGHTS = 1  # Their slot.
_RUN = 1024


def _fixed(site: Site[LiveConv]) -> Site[Conv]:
    return Site(site.op.conv, (site.inputs[0], dense(_WEIGHTS, site.inputs[2].shape)), site.output)


@dataclass(frozen=True)
class Repacked(Variant[LiveConv]):
    conv: Variant[Conv]

    def launches(self, site: Site[LiveConv], target: Target) -> list[Launch]:
        layouts: dict[Operand, Operand] = {}

        def in_scratch(argument: Argument) -> Argument:
            if isinstance(argument, Pointer):
                return Pointer(scratch(argument.operand))
            return scratch(argument) if isinstance(argument, Operand) else argument

        def scratch(operand: Operand) -> Operand:
            if operand.slot != _WEIGHTS:
                return operand
            return layouts.setdefault(operand, replace(operand, slot=f"weights {len(layouts)}", packing=()))

        convolving = [
            replace(each, arguments=tuple(map(in_scratch, each.arguments)))
            for each in self.conv.launches(_fixed(site), target)
        ]
        return [*(_repack(site, wanted.packing, into, target) for wanted, into in layouts.items()), *convolving]


@dataclass(frozen=True)
class RiskyRepacked(Repacked):
    risky = True


def _repack(site: Site[LiveConv], packing: Packing, into: Operand, target: Target) -> Launch:
    (_, weights, order), size = site.inputs, into.shape.size
    if packing and packing[0][0] is transform_weights:
        return _transform(site, packing, into, target)
    table = order.packed(into.shape, _indices, packing, into.half, dtype="int32")
    sizes = {"size": size, "rows": ceil_div(size, _RUN), "run": _RUN}
    arguments: dict[str, Argument] = {"weights": weights, "table": Pointer(table), "y": into, **sizes}
    width = 4 if target.family == Family.GPU and into.aligned(4) else 1
    return launch("training/repack", target, arguments, grid_items(target, sizes["rows"], _RUN // width, 1), width)


def _transform(site: Site[LiveConv], packing: Packing, into: Operand, target: Target) -> Launch:
    (_, weights, order), (_, (tile, panel)) = site.inputs, packing[0]
    matrix = transform_matrix(cast(int, tile))
    size = into.shape.size // len(matrix)
    table = order.packed(Shape(1, 1, 9, size), _indices_by_tap, panel, packing[1:], into.half, dtype="int32")
    run = math.gcd(size, _RUN)
    width = min(run, target.vector_width) if target.family == Family.CPU else 1
    arguments: dict[str, Argument] = {
        **{"weights": weights, "table": Pointer(table), "matrix": float_table(matrix.ravel()), "y": into},
        **{"points": len(matrix), "size": size, "rows": size // run, "run": run},
    }
    return launch("training/repack_winograd", target, arguments, grid_items(target, size // run, 1, run), width)


def _indices(order: Array, packing: Packing, half: bool) -> Array:
    """Packings work on floats, which cannot hold a large index, so the indices are packed a few bits at a time."""
    bits, digits = 11 if half else 24, []
    for shift in range(0, max(1, int(order.max()).bit_length()), bits):
        values = (order >> shift & (1 << bits) - 1).astype(np.float32)
        for pack, options in packing:
            values = pack(values, *options)
        digits.append(values.astype(np.int32) << shift)
    return np.asarray(sum(digits))


def _indices_by_tap(order: Array, panel: int, packing: Packing, half: bool) -> Array:
    """The nine taps are laid out as the transform's points are."""
    taps = pad_axis(order, 0, panel).transpose(1, 2, 0, 3)
    return _indices(taps.reshape(-1, 1, 1, order.shape[3]), packing, half)


def offer(site: Site[LiveConv], target: Target) -> Iterator[Variant[LiveConv]]:
    for conv_offer in CONV_OFFERS[Conv]:
        for variant in conv_offer(_fixed(site), target):
            yield RiskyRepacked(variant) if variant.risky else Repacked(variant)
