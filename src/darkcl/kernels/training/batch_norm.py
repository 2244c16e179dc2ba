"""Batch norm's kernels: one pass to sum and one to apply, both forward and backward."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from darkcl.device.target import Family, Target
from darkcl.graph.activations import ACTIVATIONS, SLOPES
from darkcl.graph.autodiff.derivatives import derivative
from darkcl.graph.core import Shape
from darkcl.graph.expression import operand
from darkcl.graph.ops.batch_norm import AffineGradient, Moments, NormalizeGradient, Normalizing
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Window
from darkcl.kernels.launch import Argument, Launch, Operand, Site, Variant, ceil_div, grid_items, launch, vector_widths
from darkcl.kernels.pool import sliced_sum
from darkcl.kernels.training.common import add_layers, layered

_VALUES_IN_CACHE = 8192
_ITEMS_PER_UNIT = 1024
_SUMMING_ITEMS_PER_UNIT = 512  # Fewer, since each leaves partial sums for another launch to add.
_MOST_SHARES = 16384


def _shares(x: Shape, width: int, summing: bool, target: Target) -> dict[str, int]:
    """The arguments of SHARES in batch_norm.h."""
    if target.family == Family.CPU:
        run = min(256, max(32 if summing else 16, _VALUES_IN_CACHE // x.c))
    else:
        run = x.size // (width * (_SUMMING_ITEMS_PER_UNIT if summing else _ITEMS_PER_UNIT) * target.compute_units)
        run = min(4096, max(16, run, x.pixels // _MOST_SHARES)) if summing else min(16, max(4, run))
    return {"pixels": x.pixels, "channels": x.c, "shares": ceil_div(x.pixels, run), "run": run}


def _shared_launch(
    file: str, site: Site[Any], target: Target, arguments: dict[str, Argument], width: int, summing: bool
) -> Launch:
    x, op = site.inputs[0].shape, site.op
    shares, function = _shares(x, width, summing, target), None
    if isinstance(op, Normalizing) and op.activation not in SLOPES:
        function = ACTIVATIONS[op.activation](operand(0))
        function = derivative(function) if len(site.inputs) > 3 else function
    items = grid_items(target, shares["shares"], 1, x.c // width)
    # Unrolling keeps more loads in flight. Other compilers warn that they cannot do it to a loop that stores.
    unrolling = '_Pragma("unroll 4")' if summing or target.ptx else ""
    defines: dict[str, int | str] = {"RECTIFIER": function is None, "PIXEL_LOOP": unrolling}
    defines["ROUGH_MATHS"] = site.inputs[0].half
    return launch(f"training/{file}", target, arguments | shares, items, width, defines, function, turns=shares["run"])


def _normalizing(site: Site[Any]) -> dict[str, Argument]:
    """The arguments of NORMALIZING in batch_norm.h, and any inputs after them."""
    (x, moments, affine, *others), op = site.inputs, site.op
    constants = {"epsilon": float(op.epsilon), "slope": SLOPES.get(op.activation, 1.0)}
    return {
        "x": x,
        "moments": moments,
        "affine": affine,
        **constants,
        **dict(zip(("gradient", "sums"), others, strict=False)),
    }


@dataclass(frozen=True)
class Summing(Variant[Moments | AffineGradient]):
    """Each share of the pixels is summed first. A `sliced` launch adds all the shares' sums, and otherwise two do."""

    width: int
    sliced: bool = False

    def launches(self, site: Site[Moments | AffineGradient], target: Target) -> list[Launch]:
        x, is_gradient = site.inputs[0], isinstance(site.op, AffineGradient)
        shares = _shares(x.shape, self.width, True, target)["shares"]
        fan = shares if self.sliced else math.isqrt(shares)
        many, few = layered("many", shares, 2, x.shape.c), layered("few", ceil_div(shares, fan), 2, x.shape.c)
        file, given = ("affine_sums", _normalizing(site)) if is_gradient else ("moment_sums", {"x": x})
        first = _shared_launch(file, site, target, {**given, "y": many}, self.width, True)
        if self.sliced and is_gradient:
            return [first, _add_sliced(many, site.output, target)]
        width = 1 if target.family == Family.GPU else self.width  # There are few sums, so a GPU needs an item for each.
        second = _add_sliced(many, few, target) if self.sliced else add_layers(many, few, fan, width, target)
        if is_gradient:
            return [first, second, add_layers(few, site.output, few.shape.n, width, target)]
        sizes = {"layers": few.shape.n, "pixels": x.shape.pixels, "channels": x.shape.c}
        arguments: dict[str, Argument] = {"x": x, "sums": few, "y": site.output, **sizes}
        return [first, second, launch("training/moments", target, arguments, x.shape.c, turns=few.shape.n)]


def _add_sliced(layers: Operand, into: Operand, target: Target) -> Launch:
    count, _, depth, channels = layers.shape
    column, pool = replace(layers, shape=Shape(1, count, depth, channels)), Pool(Window((count, 1)), "mean")
    site = Site(pool, (column,), replace(into, shape=Shape(1, 1, depth, channels)))
    return sliced_sum(site, 1.0, vector_widths(target, channels, layers)[0], target)


@dataclass(frozen=True)
class Applying(Variant[Normalizing]):
    width: int

    def launches(self, site: Site[Normalizing], target: Target) -> list[Launch]:
        op, arguments, file = site.op, _normalizing(site), "normalize_batch"
        if isinstance(op, NormalizeGradient):
            arguments |= {"part": (op.epsilon > 0) / site.output.shape.pixels, "least": math.sqrt(op.epsilon)}
            file = "normalize_gradient"
        return [_shared_launch(file, site, target, {**arguments, "y": site.output}, self.width, False)]


def offer(site: Site[Any], target: Target) -> Iterator[Variant[Any]]:
    x = site.inputs[0]
    widths, is_sum = vector_widths(target, x.shape.c, x), isinstance(site.op, Moments | AffineGradient)
    if is_sum and target.family == Family.GPU:
        yield Summing(widths[0], sliced=True)
    yield from map(Summing if is_sum else Applying, widths)
