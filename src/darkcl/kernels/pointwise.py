"""Kernels for a formula at every position."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.graph.expression import Pointwise
from darkcl.kernels.launch import Argument, Launch, Site, Variant, ceil_div, grid_items, launch, vector_widths

_AXES = ("picture", "row", "column", "channel")


def _operands(site: Site[Pointwise]) -> dict[str, Argument]:
    arguments: dict[str, Argument] = {}
    for index, x in enumerate(site.inputs):
        arguments[f"x{index}"] = x
        for axis, length, whole, stride in zip(_AXES, x.shape, site.output.shape, x.strides, strict=True):
            arguments[f"x{index}_{axis}"] = stride if length == whole else 0
    return arguments


@dataclass(frozen=True)
class Elementwise(Variant[Pointwise]):
    width: int

    def launches(self, site: Site[Pointwise], target: Target) -> list[Launch]:
        n, h, w, c = site.output.shape
        arguments = {
            **_operands(site),
            "y": site.output,
            **{f"y_{axis}": stride for axis, stride in zip(_AXES, site.output.strides, strict=True)},
            **{"rows": n * h, "h": h, "w": w, "channels": c},
        }
        shared = {f"x{i}_shared_by_channels": self.width > 1 and x.shape.c < c for i, x in enumerate(site.inputs)}
        defines = {"INPUTS": len(site.inputs), **shared}
        items = grid_items(target, n * h, w, c // self.width)
        return [launch("pointwise", target, arguments, items, self.width, defines, site.op.expr)]


@dataclass(frozen=True)
class ToPlanar(Variant[Pointwise]):
    width: int

    def launches(self, site: Site[Pointwise], target: Target) -> list[Launch]:
        n, h, w, c = site.output.shape
        vectors = ceil_div(c, self.width)
        sizes = {"rows": n * vectors, "vectors": vectors, "area": h * w, "channels": c}
        arguments = {**_operands(site), "y": site.output, **sizes}
        items = grid_items(target, n * vectors, h * w, 1)
        return [launch("to_planar", target, arguments, items, self.width, {"INPUTS": len(site.inputs)}, site.op.expr)]


def offer(site: Site[Pointwise], target: Target) -> Iterator[Variant[Pointwise]]:
    _, h, w, c = site.output.shape
    by_channel = all(not x.planar and x.shape[1:] in ((h, w, c), (1, 1, c)) for x in site.inputs)
    if site.output.planar and by_channel and h * w > 1 and target.family in (Family.CPU, Family.GPU):
        yield ToPlanar(target.vector_width if target.family == Family.CPU else 8)
    yield from map(Elementwise, vector_widths(target, c, *site.inputs, site.output))
