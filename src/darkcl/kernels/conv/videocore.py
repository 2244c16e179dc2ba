"""The convolution for the Raspberry Pi's VideoCore IV."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkcl.device.target import Family, Target
from darkcl.graph.activations import is_rectifier
from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.common import conv_launch, convolved, panels, with_every_step
from darkcl.kernels.launch import (
    Argument,
    Launch,
    Operand,
    Pointer,
    Site,
    Table,
    Variant,
    ceil_div,
    dense,
    launch,
    round_up,
)


@dataclass(frozen=True)
class VideoCore(Variant[Conv]):
    stored_as = "videocore"

    vectors: int  # Always 1, since the Pi's compiler gets more sums wrong. Tuning files name the field.

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        (x, weights, *_), window, out = site.inputs, site.op.window, convolved(site)
        depthwise, padding = site.op.groups > 1, []
        if padded := _padded(site):
            x, padding = padded, [_pad(x, padded, window.lead, target)]
        width = next(each for each in (16, 8, 4, 1) if each <= out.c)
        panel_count, chunks = ceil_div(out.c, width), 1 if depthwise else ceil_div(x.shape.c, 4)
        weights = weights.packed(weights.shape._replace(n=panel_count * width), _overlap_last_panel, width)
        first_chunk = 4 if depthwise else x.shape.c % 4 or 4
        if first_chunk < 4:
            weights = weights.packed(weights.shape._replace(c=4 * chunks), _fill_first_chunk, first_chunk)
        steps, next_tap = chunks * window.taps, window.dilation * x.pitch - (0 if depthwise else x.shape.c - 4)
        next_row = next_tap + (x.shape.w - window.size[1]) * window.dilation * x.pitch
        arguments: dict[str, Argument] = {
            **{"x": x, "weights": Pointer(panels(weights, width, 1 if depthwise else 4))},
            **{"in_h": x.shape.h, "in_w": x.shape.w, "stride_y": window.stride[0], "stride_x": window.stride[1]},
            **{"size_x": window.size[1], "first_chunk": first_chunk, "chunks": chunks, "steps": steps},
            **{"next_tap": next_tap, "next_row": next_row},
            **{"out_h": out.h, "rows": out.n * out.h, "panels": panel_count},
        }
        # A longer epilogue needs more registers, and the compiler makes mistakes when it is short of them.
        pixels = 4 if is_rectifier(site.op.activation) and len(site.inputs) < 4 else 2
        items = out.n * out.h * ceil_div(out.w, pixels) * panel_count
        defines = {"PIXELS": pixels, "DEPTHWISE": depthwise, "RAGGED": False}
        return [*padding, conv_launch("videocore", site, target, arguments, items, width, defines, turns=steps)]

    def stand_in(self, site: Site[Conv], target: Target) -> Site[Conv]:
        return with_every_step(site, padded=_padded(site) is not None)


def _padded(site: Site[Conv]) -> Operand | None:
    """The copy of the input that pad.cl must make, or None if the input can be read where it is."""
    x, window, out = site.inputs[0], site.op.window, convolved(site)
    high = (out.h - 1) * window.stride[0] + window.reach[0]
    wide = (out.w - 1) * window.stride[1] + window.reach[1]
    inside = not any(window.lead) and high <= x.shape.h and wide <= x.shape.w
    if inside and not x.planar and x.shape.c >= 4:
        return None
    return dense("padded", Shape(out.n, high, wide, round_up(x.shape.c, 4)))


def _pad(x: Operand, y: Operand, lead: tuple[int, int], target: Target) -> Launch:
    """Copies x into y, `lead` rows down and columns across."""
    gather = x.planar or x.shape.c % 4 != 0
    width = 4 if gather or x.shape.c % 16 else 16
    rows = [(n, row - lead[0]) for n in range(y.shape.n) for row in range(y.shape.h)]
    starts = Table(tuple(n * x.strides.n + row * x.strides.h if 0 <= row < x.shape.h else -1 for n, row in rows))
    arguments: dict[str, Argument] = {
        **{"x": x, "x_pixel": x.strides.w, "x_channel": x.strides.c, "row_starts": starts, "y": y},
        **{"in_w": x.shape.w, "channels": x.shape.c, "pad_x": lead[1], "row_length": y.strides.h, "rows": len(rows)},
    }
    return launch("conv/pad", target, arguments, len(rows), width, {"GATHER": gather}, turns=y.strides.h // width)


def _overlap_last_panel(weights: Array, width: int) -> Array:
    return np.concatenate([weights[: round_up(len(weights), width) - width], weights[-width:]])


def _fill_first_chunk(weights: Array, channels: int) -> Array:
    """Zeros after the first `channels`, to make four."""
    return np.insert(weights, [channels] * (4 - channels), 0, axis=3)


def offer(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    filters, groups = convolved(site).c, site.op.groups
    if target.family == Family.VECTOR and (groups == 1 or groups == site.inputs[0].shape.c == filters):
        yield VideoCore(1)
