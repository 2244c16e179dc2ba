"""What the convolution variants share: their arguments, their epilogue, and ways to lay out weights."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from darkcl.device.target import Target
from darkcl.graph.activations import is_rectifier, slope_argument
from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.window import Window
from darkcl.kernels.launch import Argument, Launch, Operand, Site, dense, grid_items, launch, round_up, vector_widths

POINTWISE = Window((1, 1))


def convolved(site: Site[Conv]) -> Shape:
    return site.op.convolved(site.inputs[0].shape, site.inputs[1].shape)


def window_arguments(site: Site[Conv]) -> dict[str, Argument]:
    """The arguments of WINDOW in window.h."""
    x, weights, window, out = site.inputs[0].shape, site.inputs[1].shape, site.op.window, convolved(site)
    return {
        **{"in_h": x.h, "in_w": x.w, "channels": weights.c},
        **{"size_y": window.size[0], "size_x": window.size[1]},
        **{"stride_y": window.stride[0], "stride_x": window.stride[1]},
        **{"pad_y": window.lead[0], "pad_x": window.lead[1], "dilation": window.dilation},
        **{"out_h": out.h, "pixels": out.pixels, "group_filters": out.c // site.op.groups},
    }


def conv_launch(
    file: str,
    site: Site[Conv],
    target: Target,
    arguments: Mapping[str, Argument],
    items: int,
    width: int,
    defines: Mapping[str, int | str],
    **needs: int,
) -> Launch:
    """A launch of a kernel whose parameters end in EPILOGUE. A site with no bias stores its sums unchanged."""
    op, out = site.op, convolved(site)
    bare, rectifier = len(site.inputs) == 2, is_rectifier(op.activation)
    bias = site.output if bare else site.inputs[2].packed(Shape(1, 1, 1, round_up(out.c, 16)), pad_channels, 16)
    epilogue: dict[str, Argument] = {"bias": bias, "slope": slope_argument(op.activation)}
    if len(site.inputs) > 3:
        epilogue |= {"residual": site.inputs[3], "after_slope": slope_argument(op.after)}
    epilogue |= {"y": site.output, "out_w": out.w // op.pool, "filters": out.c}
    options = {
        "BARE": bare,
        "RECTIFIER": rectifier,
        "RESIDUAL": len(site.inputs) > 3,
        "UPSAMPLE": op.upsample,
        "POOL": op.pool,
        "RAGGED": out.c % width != 0,
    }
    function = None if rectifier else op.activation
    return launch(
        f"conv/{file}", target, {**arguments, **epilogue}, items, width, options | dict(defines), function, **needs
    )


def split_depth(site: Site[Conv], splits: int, target: Target) -> tuple[Site[Conv], list[Launch]]:
    """For split-K: a site that stores `splits` layers of partial sums, and the launch that adds them up."""
    if splits == 1:
        return site, []
    out = convolved(site)
    partial = replace(dense("partial", out._replace(n=out.n * splits)), pitch=round_up(out.c, 4))
    width = vector_widths(target, out.c, partial)[0]
    arguments: dict[str, Argument] = {"x": partial, "splits": splits, "pixels": out.pixels}
    total = conv_launch(
        "add_splits",
        site,
        target,
        arguments,
        grid_items(target, out.pixels, 1, out.c // width),
        width,
        {},
        turns=splits,
    )
    return Site(Conv(site.op.window, site.op.groups), site.inputs[:2], partial), [total]


def with_every_step(site: Site[Conv], padded: bool) -> Site[Conv]:
    """A small convolution like this one, in which every loop turns and wraps.

    The Raspberry Pi's compiler may get any one step wrong. A binary that was checked on a 1x1 also runs the 3x3s.
    """
    (x, weights, *_), op = site.inputs, replace(site.op, window=Window((3, 3), (1, 2), (2 * padded, 2 * padded)))
    picture, filters = x.shape._replace(n=2, h=4, w=11), weights.shape._replace(h=3, w=3)
    if op.groups == 1:
        picture = picture._replace(c=16 + picture.c % 16)
        filters = filters._replace(n=(1 << min(filters.n, 16).bit_length()) - 1, c=picture.c)  # Two panels, as wide.
    shapes = picture, filters, Shape(1, 1, 1, filters.n), op.convolved(picture, filters)

    def resized(operand: Operand, shape: Shape) -> Operand:
        return replace(operand, shape=shape, pitch=operand.pitch - operand.shape.c + shape.c)

    return Site(op, tuple(map(resized, site.inputs, shapes)), resized(site.output, op.shape(picture, filters)))


def with_wide_groups(site: Site[Conv], multiple: int) -> Site[Conv]:
    """The same convolution with neighbouring groups merged, until each has a `multiple` of filters.

    A merged filter has zero weights for the other groups' channels.
    """
    groups, weights = site.op.groups, site.inputs[1]
    merged = multiple // math.gcd(weights.shape.n // groups, multiple)
    merged = next((count for count in range(merged, groups, merged) if groups % count == 0), groups)
    if merged == 1:
        return site
    wide = weights.packed(weights.shape._replace(c=weights.shape.c * merged), _merge_groups, groups, merged)
    return Site(replace(site.op, groups=groups // merged), (site.inputs[0], wide, *site.inputs[2:]), site.output)


def _merge_groups(weights: Array, groups: int, merged: int) -> Array:
    filters, high, wide, channels = weights.shape
    result = np.zeros((filters, high, wide, merged, channels), np.float32)
    every = np.arange(filters)
    result[every, :, :, every // (filters // groups) % merged] = weights
    return result.reshape(filters, high, wide, merged * channels)


def pad_axis(values: Array, axis: int, multiple: int) -> Array:
    missing = -values.shape[axis] % multiple
    return np.pad(values, [(0, missing * (i == axis)) for i in range(values.ndim)]) if missing else values


def pad_channels(values: Array, multiple: int) -> Array:
    return pad_axis(values, 3, multiple)


def panels(weights: Operand, filters: int, chunk: int = 1, step: int = 1) -> Operand:
    """Weights as [panel][depth][`filters`]. Each tap's channels are padded to `chunk`, and the depth to `step`."""
    n, high, wide, channels = weights.shape
    shape = Shape(1, round_up(n, filters) // filters, round_up(high * wide * round_up(channels, chunk), step), filters)
    return weights.packed(shape, pack_panels, filters, chunk, step)


def pack_panels(weights: Array, filters: int, chunk: int, step: int) -> Array:
    rows = pad_axis(pad_axis(pad_channels(weights, chunk).reshape(len(weights), -1), 1, step), 0, filters)
    return rows.reshape(-1, filters, rows.shape[1]).transpose(0, 2, 1)


def to_halves(weights: Array) -> Array:
    if abs(weights).max() > np.finfo(np.float16).max:
        raise OverflowError("a weight is too large for half precision")
    return weights.astype(np.float16)
