"""The pooling kernel."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Target
from darkcl.graph.ops.pool import Pool
from darkcl.kernels.launch import Argument, Launch, Site, Variant, grid_items, launch, vector_widths

_MOST_UNROLLED_TAPS = 25


@dataclass(frozen=True)
class Pooling(Variant[Pool]):
    width: int

    def launches(self, site: Site[Pool], target: Target) -> list[Launch]:
        x, out, window = site.inputs[0], site.output.shape, site.op.window
        arguments: dict[str, Argument] = {
            **{"x": x, "y": site.output},
            **{"in_h": x.shape.h, "in_w": x.shape.w, "channels": out.c},
            **{"size_y": window.size[0], "size_x": window.size[1]},
            **{"stride_y": window.stride[0], "stride_x": window.stride[1]},
            **{"pad_y": window.lead[0], "pad_x": window.lead[1]},
            **{"out_h": out.h, "out_w": out.w, "rows": out.n * out.h},
        }
        defines: dict[str, int | str] = {"SIZE_Y": "size_y", "SIZE_X": "size_x", "WINDOW_LOOP": ""}
        if window.taps <= _MOST_UNROLLED_TAPS and window.size[0] == window.size[1]:
            defines = {"SIZE_Y": window.size[0], "SIZE_X": window.size[1], "WINDOW_LOOP": "UNROLL"}
        defines["MEAN"] = site.op.kind == "mean"
        items = grid_items(target, out.n * out.h, out.w, out.c // self.width)
        return [launch("pool", target, arguments, items, self.width, defines, turns=window.taps + 2 * window.size[0])]


def offer(site: Site[Pool], target: Target) -> Iterator[Variant[Pool]]:
    return map(Pooling, vector_widths(target, site.output.shape.c, *site.inputs, site.output))
