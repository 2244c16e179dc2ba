"""Layers that only move values, pass them on, or hold them: `[upsample]`, `[reorg]`, `[crop]` and the like."""

from functools import partial

import numpy as np

from darkcl.formats.options import Options
from darkcl.frontends.darknet.builder import MOST_CHANNELS, Builder, Layer, ShapeMismatchError, size_of
from darkcl.graph.core import Array, Shape, deferred
from darkcl.graph.ops.movement import Upsample
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.training import Dropout
from darkcl.graph.ops.window import Window
from darkcl.model import LONGEST_SIDE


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
    stride, reverse = section.integer("stride", 1, most=64), section.flag("reverse")
    flatten, extra = section.flag("flatten"), section.integer("extra", 0, least=0, most=MOST_CHANNELS)
    _, h, w, c = net.x.shape
    if extra and flatten:
        raise section.error("extra= cannot go with flatten=", "extra")
    if extra:
        zeros_after = partial(np.append, values=np.full(extra, -1, np.int32))
        return Layer(net.rearranged(net.x, "extra", (c * h * w + extra, 1, 1), zeros_after), flat=True)
    size = _blocked_size(section, net, stride, reverse, needs_channels=reverse or not flatten)
    if flatten:
        arrange = partial(_flatten, reverse=reverse)
    else:
        arrange = partial(_to_space if reverse else _scrambled_to_depth, stride=stride)
    return Layer(net.rearranged(net.x, ("reorg", stride, reverse, flatten), size, arrange))


def reorg3d(section: Options, net: Builder) -> Layer:
    stride, reverse = section.integer("stride", 1, most=64), section.flag("reverse")
    size = _blocked_size(section, net, stride, reverse, needs_channels=reverse)
    arrange = partial(_to_space if reverse else _to_depth, stride=stride)
    return Layer(net.rearranged(net.x, ("reorg3d", stride, reverse), size, arrange))


def _blocked_size(
    section: Options, net: Builder, stride: int, reverse: bool, needs_channels: bool
) -> tuple[int, int, int]:
    _, h, w, c = net.x.shape
    if needs_channels and c % stride**2:
        raise section.error(f"stride={stride} needs a multiple of {stride**2} channels, not {c}", "stride")
    if not reverse and (h % stride or w % stride):
        raise ShapeMismatchError(f"its {size_of(net.x)} input does not divide by stride={stride}")
    return (c // stride**2, h * stride, w * stride) if reverse else (c * stride**2, h // stride, w // stride)


def _to_depth(values: Array, stride: int) -> Array:
    c, h, w = values.shape
    return values.reshape(c, h // stride, stride, w // stride, stride).transpose(2, 4, 0, 1, 3)


def _scrambled_to_depth(values: Array, stride: int) -> Array:
    """Darknet's bug, which YOLOv2 was trained with: it reads its input in the shape of the reverse layer's output."""
    _, h, w = values.shape
    return _to_depth(values.reshape(-1, h * stride, w * stride), stride)


def _to_space(values: Array, stride: int) -> Array:
    _, h, w = values.shape
    return values.reshape(stride, stride, -1, h, w).transpose(2, 3, 0, 4, 1)


def _flatten(values: Array, reverse: bool) -> Array:
    return (values.reshape(-1, len(values)) if reverse else values.reshape(len(values), -1)).T


def crop(section: Options, net: Builder) -> Layer:
    """The centre of the picture, with 0..1 stretched to -1..1."""
    section.accept("flip angle saturation exposure shift")
    high, wide = (section.integer(key, 1, most=LONGEST_SIDE) for key in ("crop_height", "crop_width"))
    y, (_, h, w, c) = net.x, net.x.shape
    if high > h or wide > w:
        raise ShapeMismatchError(f"it cuts {wide}x{high} out of a {size_of(y)} input")
    top, left = (h - high) // 2, (w - wide) // 2
    if (high, wide) != (h, w):
        y = net.rearranged(y, "crop", (c, high, wide), lambda values: values[:, top : top + high, left : left + wide])
    return Layer(y if section.flag("noadjust") else net.formula(lambda value: value * 2 - 1, y))


def implicit(section: Options, net: Builder) -> Layer:
    """Learnt values, the same for every picture."""
    section.accept("std")
    filters, atoms = section.integer("filters", 128, most=MOST_CHANNELS), section.integer("atoms", 1, most=LONGEST_SIDE)
    blob, mean = net.parameters.take("bias", filters * atoms), section.number("mean", 0)
    start = 0 if blob.file else mean
    learnt = deferred(blob, Shape(1, atoms, 1, filters), lambda: blob.read().reshape(filters, atoms).T + start)
    one_for_each_picture = net.rearranged(net.x, "zero", (1, 1, 1), lambda _: np.array(-1))
    return Layer(net.formula(lambda zero, value: zero + value, one_for_each_picture, learnt))


def dropout(section: Options, net: Builder) -> Layer:
    section.accept("probability dropblock dropblock_size_rel dropblock_size_abs")
    if not net.settings.training:
        return empty(section, net)
    if not 0 <= (probability := section.number("probability", 0.2)) < 1:
        raise section.error("probability= must be at least 0 and less than 1", "probability")
    if section.flag("dropblock"):
        section.warn("dropblock=1 drops single values, as Darknet does on a CPU", "dropblock")
    return Layer(net.add(Dropout(probability, len(net.layers)), net.x, net.seed), flat=net.flat)


def empty(section: Options, net: Builder) -> Layer:
    return Layer(net.x, flat=net.flat)
