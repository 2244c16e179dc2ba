"""Softmax in two launches: the total of each run of channels, then each value divided by its total."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.graph.core import Shape
from darkcl.graph.ops.softmax import LONG_RUN, Softmax
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Table, Variant, dense, grid_items, launch

_THREADS = 128


@dataclass(frozen=True)
class TwoPassSoftmax(Variant[Softmax]):
    sliced: bool = False

    def launches(self, site: Site[Softmax], target: Target) -> list[Launch]:
        x, runs = site.inputs[0], site.op.runs
        pixels, channels = x.shape.pixels, x.shape.c
        run_of = [-1] * channels
        for run, (start, length) in enumerate(runs):
            run_of[start : start + length] = [run] * length
        totals = Pointer(dense("totals", Shape(1, pixels, len(runs), 2)))
        sizes = {"sharpness": 1 / site.op.temperature, "pixels": pixels, "runs": len(runs)}
        bounds = Table(tuple(number for run in runs for number in run))
        summing: dict[str, Argument] = {"x": x, "bounds": bounds, "totals": totals, **sizes}
        dividing: dict[str, Argument] = {"x": x, "run_of": Table(tuple(run_of)), "totals": totals, "y": site.output}
        longest = max(length for _, length in runs)
        if self.sliced:
            needs = {"group": _THREADS, "local_bytes": 8 * _THREADS, "turns": 2 * longest // _THREADS + 16}
            items, defines = pixels * len(runs) * _THREADS, {"THREADS": _THREADS}
            first = launch("softmax_totals_sliced", target, summing, items, 1, defines, None, **needs)
        else:
            first = launch("softmax_totals", target, summing, grid_items(target, pixels, len(runs), 1), turns=longest)
        return [
            first,
            launch(
                "softmax", target, {**dividing, **sizes, "channels": channels}, grid_items(target, pixels, 1, channels)
            ),
        ]


def offer(site: Site[Softmax], target: Target) -> Iterator[Variant[Softmax]]:
    if target.family == Family.GPU and sum(length for _, length in site.op.runs) >= LONG_RUN * len(site.op.runs):
        yield TwoPassSoftmax(sliced=True)
    yield TwoPassSoftmax()
