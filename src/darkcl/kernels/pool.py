"""The pooling kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from darkcl.device.target import Family, Target
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Window
from darkcl.kernels.launch import Argument, Launch, Site, Variant, ceil_div, grid_items, launch, vector_widths

_MOST_UNROLLED_TAPS = 25
_FEWEST_SLICED_TAPS = 32
_THREADS = 256
_GROUPS_PER_UNIT = 4


def _arguments(site: Site[Pool]) -> dict[str, Argument]:
    x, out, window = site.inputs[0], site.output.shape, site.op.window
    return {
        **{"x": x, "y": site.output},
        **{"in_h": x.shape.h, "in_w": x.shape.w, "channels": out.c},
        **{"size_y": window.size[0], "size_x": window.size[1]},
        **{"stride_y": window.stride[0], "stride_x": window.stride[1]},
        **{"pad_y": window.lead[0], "pad_x": window.lead[1]},
        **{"out_h": out.h, "out_w": out.w, "rows": out.n * out.h},
    }


@dataclass(frozen=True)
class Pooling(Variant[Pool]):
    width: int

    def launches(self, site: Site[Pool], target: Target) -> list[Launch]:
        out, window, arguments = site.output.shape, site.op.window, _arguments(site)
        defines: dict[str, int | str] = {"SIZE_Y": "size_y", "SIZE_X": "size_x", "WINDOW_LOOP": ""}
        if window.taps <= _MOST_UNROLLED_TAPS and window.size[0] == window.size[1]:
            defines = {"SIZE_Y": window.size[0], "SIZE_X": window.size[1], "WINDOW_LOOP": "UNROLL"}
        defines["MEAN"] = site.op.kind == "mean"
        items = grid_items(target, out.n * out.h, out.w, out.c // self.width)
        return [launch("pool", target, arguments, items, self.width, defines, turns=window.taps + 2 * window.size[0])]


@dataclass(frozen=True)
class SlicedMean(Variant[Pool]):
    width: int

    def stand_in(self, site: Site[Pool], target: Target) -> Site[Pool]:
        """The window is an argument, and NumPy takes a step for each tap."""
        x, op = site.inputs[0], Pool(Window((13, 23), (2, 3)), "mean")
        x = replace(x, shape=x.shape._replace(h=17, w=39))
        return Site(op, (x,), replace(site.output, shape=op.shape(x.shape)))

    def launches(self, site: Site[Pool], target: Target) -> list[Launch]:
        return [sliced_sum(site, 1 / site.op.window.taps, self.width, target)]


def sliced_sum(site: Site[Pool], factor: float, width: int, target: Target) -> Launch:
    """The sum under a window with no padding, times `factor`."""
    vectors, taps, across = site.output.shape.size // width, site.op.window.taps, 2
    plenty = _GROUPS_PER_UNIT * target.compute_units
    # Longer reads are more efficient, so long as there are enough work-groups, or too few taps to share out.
    while across < 32 and (vectors // (2 * across) >= plenty or taps * across < _THREADS):
        across *= 2
    arguments, items = _arguments(site) | {"across": across, "factor": factor}, ceil_div(vectors, across) * _THREADS
    local, turns = 4 * width * _THREADS, taps * across // _THREADS + 9
    return launch("sum_sliced", target, arguments, items, width, {"THREADS": _THREADS}, None, _THREADS, local, turns)


def offer(site: Site[Pool], target: Target) -> Iterator[Variant[Pool]]:
    window, widths = site.op.window, vector_widths(target, site.output.shape.c, *site.inputs, site.output)
    is_long_mean = site.op.kind == "mean" and window.padding == (0, 0) and window.taps >= _FEWEST_SLICED_TAPS
    if is_long_mean and target.family == Family.GPU:
        yield SlicedMean(widths[0])
    yield from map(Pooling, widths)
