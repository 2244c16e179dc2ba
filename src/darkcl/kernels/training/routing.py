"""The kernels for pooling's gradients, for interleaving a strided convolution's gradient, and for dropout."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from darkcl.device.target import Target
from darkcl.graph.core import Shape
from darkcl.graph.ops.training import Dropout, Interleave, LargestTap, PoolGradient
from darkcl.graph.ops.window import Window
from darkcl.kernels.launch import Argument, Launch, Site, Variant, grid_items, launch, vector_widths


def _items(site: Site[Any], width: int, target: Target) -> int:
    n, h, w, c = site.output.shape
    return grid_items(target, n * h, w, c // width)


def _pooling(window: Window, x: Shape, own: Shape) -> dict[str, Argument]:
    """The arguments of POOLING in pooling.h."""
    out = window.output(x)
    names = ("in_h", "in_w", "channels", "size_y", "size_x", "stride_y", "stride_x", "pad_y", "pad_x", "out_h", "out_w")
    sizes = (*x[1:], *window.size, *window.stride, *window.lead, out.h, out.w)
    return {**dict(zip(names, sizes, strict=True)), "rows": own.n * own.h}


@dataclass(frozen=True)
class TapFinding(Variant[LargestTap]):
    width: int

    def launches(self, site: Site[LargestTap], target: Target) -> list[Launch]:
        x, window, items = site.inputs[0], site.op.window, _items(site, self.width, target)
        arguments = {"x": x, "y": site.output, **_pooling(window, x.shape, site.output.shape)}
        return [launch("training/largest_tap", target, arguments, items, self.width, turns=window.taps)]


@dataclass(frozen=True)
class Unpooling(Variant[PoolGradient]):
    width: int

    def launches(self, site: Site[PoolGradient], target: Target) -> list[Launch]:
        y, window, items = site.output, site.op.window, _items(site, self.width, target)
        arguments: dict[str, Argument] = {"gradient": site.inputs[0], "taps": site.inputs[-1], "y": y}
        arguments |= {**_pooling(window, y.shape, y.shape), "mean": int(site.op.kind == "mean")}
        return [launch("training/pool_gradient", target, arguments, items, self.width, turns=window.taps)]


@dataclass(frozen=True)
class Interleaving(Variant[Interleave]):
    width: int

    def launches(self, site: Site[Interleave], target: Target) -> list[Launch]:
        x, (n, h, w, c), (down, across) = site.inputs[0], site.output.shape, site.op.stride
        arguments: dict[str, Argument] = {
            **{"x": x, "y": site.output, "in_h": x.shape.h, "in_w": x.shape.w, "stride_y": down, "stride_x": across},
            **{"out_h": h, "out_w": w, "rows": n * h, "channels": c},
        }
        return [launch("training/interleave", target, arguments, _items(site, self.width, target), self.width)]


@dataclass(frozen=True)
class Dropping(Variant[Dropout]):
    def launches(self, site: Site[Dropout], target: Target) -> list[Launch]:
        (x, seed), op, (n, h, w, c) = site.inputs, site.op, site.output.shape
        arguments: dict[str, Argument] = {
            **{"x": x, "seed": seed, "y": site.output, "salt": op.salt % 128, "threshold": op.threshold},
            **{"gain": 1 / (1 - op.probability), "rows": n * h, "height": h, "columns": w, "channels": c},
        }
        return [launch("training/dropout", target, arguments, _items(site, 1, target))]


def offer(site: Site[Any], target: Target) -> Iterator[Variant[Any]]:
    kinds: dict[type, Any] = {LargestTap: TapFinding, PoolGradient: Unpooling, Interleave: Interleaving}
    return map(kinds[type(site.op)], vector_widths(target, site.output.shape.c, *site.inputs, site.output))


def offer_dropout(site: Site[Dropout], target: Target) -> Iterator[Variant[Dropout]]:
    yield Dropping()
