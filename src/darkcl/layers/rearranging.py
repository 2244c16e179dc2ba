"""Layers that only move values, or pass them on: `[upsample]`, `[reorg]` and `[dropout]`."""

from functools import partial

from darkcl.formats.options import Options
from darkcl.graph.core import Array
from darkcl.graph.movement import Upsample
from darkcl.graph.windows import Pool, Window
from darkcl.layers.builder import Builder, Layer, ShapeMismatchError, refuse, size_of


def upsample(section: Options, net: Builder) -> Layer:
    stride, scale = section.integer("stride", 2, least=-64, most=64), section.number("scale", 1)
    if stride == 0:
        raise section.error("stride= cannot be 0", "stride")
    if stride > 0:
        y = net.add(Upsample(stride), net.x)
    else:  # Darknet runs the layer backwards, which sums each block.
        y, scale = net.add(Pool(Window((-stride, -stride), (-stride, -stride)), "mean"), net.x), scale * stride * stride
    return Layer(y if scale == 1 else net.formula(lambda value: value * scale, y))


def reorg(section: Options, net: Builder) -> Layer:
    refuse(section, "flatten extra")
    stride, reverse = section.integer("stride", 1, most=64), section.flag("reverse")
    _, h, w, c = net.x.shape
    if c % stride**2:
        raise section.error(f"stride={stride} needs a multiple of {stride**2} channels, not {c}", "stride")
    if not reverse and (h % stride or w % stride):
        raise ShapeMismatchError(f"its {size_of(net.x)} input does not divide by stride={stride}")
    size = (c // stride**2, h * stride, w * stride) if reverse else (c * stride**2, h // stride, w // stride)
    return Layer(
        net.rearranged(net.x, ("reorg", stride, reverse), size, partial(_reorg, stride=stride, reverse=reverse))
    )


def _reorg(values: Array, stride: int, reverse: bool) -> Array:
    """Darknet reads its input as if it had the shape of the reverse layer's output, and YOLOv2 was trained so."""
    c, h, w = values.shape
    if reverse:
        return values.reshape(stride, stride, c // stride**2, h, w).transpose(2, 3, 0, 4, 1)
    return values.reshape(c // stride**2, h, stride, w, stride).transpose(2, 4, 0, 1, 3)


def dropout(section: Options, net: Builder) -> Layer:
    section.accept("probability dropblock dropblock_size_rel dropblock_size_abs")
    return Layer(net.x, flat=bool(net.layers) and net.layers[-1].flat)
