"""Kernels that copy values without changing them: upsampling and gathering."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.graph.ops.movement import Gather, Upsample
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, grid_items, launch, vector_widths

_LONGEST_RUN = 16  # Pictures for one work-item.
_ITEMS_PER_UNIT = 2048  # A run is shortened until each compute unit has this many work-items.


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


@dataclass(frozen=True)
class VectorLookup(Variant[Gather]):
    width: int

    def launches(self, site: Site[Gather], target: Target) -> list[Launch]:
        (x, pixels, channels), (n, h, w, c) = site.inputs, site.output.shape
        vectors = h * w * c // self.width
        run = max(1, min(n, _LONGEST_RUN, n * vectors // (_ITEMS_PER_UNIT * target.compute_units)))
        arguments: dict[str, Argument] = {
            **{"x": x, "from_pixel": Pointer(pixels), "from_channel": Pointer(channels), "y": site.output},
            **{"in_area": x.shape.h * x.shape.w, "area": h * w, "channels": c},
            **{"pictures": n, "run": run, "runs": ceil_div(n, run)},
        }
        return [launch("gather_vectors", target, arguments, ceil_div(n, run) * vectors, self.width, turns=run)]


def offer_upsample(site: Site[Upsample], target: Target) -> Iterator[Variant[Upsample]]:
    return map(Enlarge, vector_widths(target, site.output.shape.c, *site.inputs, site.output))


def offer_gather(site: Site[Gather], target: Target) -> Iterator[Variant[Gather]]:
    if target.family == Family.GPU:
        yield from map(VectorLookup, vector_widths(target, site.output.shape.c, site.inputs[0], site.output)[:-1])
    yield TableLookup()
