"""The 16-wide convolution for the Raspberry Pi's VideoCore IV."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.graph.core import Shape
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.common import conv_launch, convolved, panels
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, dense, launch, round_up


@dataclass(frozen=True)
class VideoCore(Variant[Conv]):
    stored_as = "videocore"

    vectors: int

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        (x, weights, *_), window, out = site.inputs, site.op.window, convolved(site)
        depthwise = site.op.groups > 1
        # The padded input is wide enough for a last block of four pixels, even if some are not stored.
        high = (out.h - 1) * window.stride[0] + window.reach[0]
        wide = (round_up(out.w, 4) - 1) * window.stride[1] + window.reach[1]
        padded = dense("padded", Shape(out.n, high, wide, round_up(x.shape.c, 16 if depthwise else 4)))
        width = 16 if x.shape.c % 16 == 0 and not x.planar else 1
        padding: dict[str, Argument] = {
            **{"x": x, "x_pixel": x.strides.w, "x_channel": x.strides.c, "x_picture": x.strides.n, "y": padded},
            **{"in_h": x.shape.h, "in_w": x.shape.w, "channels": x.shape.c},
            **{"pad_y": window.lead[0], "pad_x": window.lead[1]},
            **{"padded_h": high, "padded_w": wide, "rows": out.n * high},
        }
        chunks, panel_count = 1 if depthwise else padded.pitch // 4, ceil_div(out.c, 16 * self.vectors)
        next_tap = window.dilation * padded.pitch - 4 * (chunks - 1)
        next_row = next_tap + (wide - window.size[1]) * window.dilation * padded.pitch
        summing: dict[str, Argument] = {
            **{"x": padded, "weights": Pointer(panels(weights, 16 * self.vectors, 1 if depthwise else 4))},
            **{"padded_h": high, "padded_w": wide, "stride_y": window.stride[0], "stride_x": window.stride[1]},
            **{"size_x": window.size[1], "chunks": chunks, "steps": chunks * window.taps},
            **{"next_tap": next_tap, "next_row": next_row},
            **{"out_h": out.h, "rows": out.n * out.h, "panels": panel_count},
        }
        items = out.n * out.h * ceil_div(out.w, 4) * panel_count
        defines = {"VECTORS": self.vectors, "DEPTHWISE": depthwise}
        return [
            launch("conv/pad", target, padding, padded.shape.size // width, width),
            conv_launch("videocore", site, target, summing, items, 16, defines, turns=chunks * window.taps),
        ]


def offer(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    filters, groups = convolved(site).c, site.op.groups
    if target.family == Family.VECTOR and (groups == 1 or groups == site.inputs[0].shape.c == filters):
        if groups == 1 and filters > 16:
            yield VideoCore(2)
        yield VideoCore(1)
