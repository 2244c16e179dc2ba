"""The baseline convolution, which takes any shape on any device."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.common import conv_launch, convolved, panels, split_depth, window_arguments, with_every_step
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, grid_items


@dataclass(frozen=True)
class Plain(Variant[Conv]):
    stored_as = "plain"

    splits: int = 1

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        (x, weights, *_), out = site.inputs, convolved(site)
        per_split = ceil_div(weights.shape.c, self.splits)
        summing, finishing = split_depth(site, self.splits, target)
        arguments: dict[str, Argument] = {
            **{"x": x, "x_pixel": x.strides.w, "x_channel": x.strides.c, "x_picture": x.strides.n},
            "weights": Pointer(panels(weights, out.c)),
            **window_arguments(site),
            **{"splits": self.splits, "per_split": per_split},
        }
        items = grid_items(target, self.splits * out.n * out.h, out.w, out.c)
        turns = site.op.window.taps * (per_split + 2)
        return [conv_launch("plain", summing, target, arguments, items, 1, {}, turns=turns), *finishing]

    def stand_in(self, site: Site[Conv], target: Target) -> Site[Conv]:
        return with_every_step(site, padded=True) if target.family == Family.VECTOR else site


def offer(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    per_split = max(1, target.loop_turns // site.op.window.taps - 2)
    yield Plain(ceil_div(site.inputs[1].shape.c, per_split))
