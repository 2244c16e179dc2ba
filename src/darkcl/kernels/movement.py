"""Kernels that copy values without changing them: upsampling and gathering."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Target
from darkcl.graph.ops.movement import Gather, Upsample
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, grid_items, launch, vector_widths


@dataclass(frozen=True)
class Enlarge(Variant[Upsample]):
    width: int

    def launches(self, site: Site[Upsample], target: Target) -> list[Launch]:
        n, h, w, c = site.output.shape
        sizes = {"factor": site.op.factor, "rows": n * h, "out_w": w, "channels": c}
        arguments: dict[str, Argument] = {"x": site.inputs[0], "y": site.output, **sizes}
        return [launch("enlarge", target, arguments, grid_items(target, n * h, w, c // self.width), self.width)]


@dataclass(frozen=True)
class TableLookup(Variant[Gather]):
    def launches(self, site: Site[Gather], target: Target) -> list[Launch]:
        (x, pixels, channels), (n, h, w, c), strides = site.inputs, site.output.shape, site.output.strides
        arguments: dict[str, Argument] = {
            **{"x": x, "from_pixel": Pointer(pixels), "from_channel": Pointer(channels), "y": site.output},
            **{"y_picture": strides.n, "y_pixel": strides.w, "y_channel": strides.c},
            **{"in_area": x.shape.h * x.shape.w, "rows": n * h, "out_h": h, "out_w": w, "channels": c},
        }
        return [launch("gather", target, arguments, grid_items(target, n * h, w, c))]


def offer_upsample(site: Site[Upsample], target: Target) -> Iterator[Variant[Upsample]]:
    return map(Enlarge, vector_widths(target, site.output.shape.c, *site.inputs, site.output))


def offer_gather(site: Site[Gather], target: Target) -> Iterator[Variant[Gather]]:
    yield TableLookup()
