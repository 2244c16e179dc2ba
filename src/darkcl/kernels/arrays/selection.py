"""Kernels for top-k and non-maximum suppression. They need no barriers, local memory or atomics."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.graph.core import Shape
from darkcl.graph.ops.selection import Suppress, TopK
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, dense, grid_items, launch

_RUN = 128


@dataclass(frozen=True)
class RankedRuns(Variant[TopK]):
    """Sorts short runs, then finds each key's rank among all the runs by binary search."""

    width: int

    def launches(self, site: Site[TopK], target: Target) -> list[Launch]:
        x = site.inputs[0]
        runs, scratch = ceil_div(x.shape.c, _RUN), Shape(1, 1, x.shape.pixels, x.shape.c)
        shared: dict[str, Argument] = {
            **{name: Pointer(dense(name, scratch, "int32")) for name in ("keys", "channels")},
            **{"length": x.shape.c, "runs": runs, "all_runs": x.shape.pixels * runs},
        }
        merging = {**shared, "y": site.output, "count": site.op.count}
        items = grid_items(target, x.shape.pixels * runs, _RUN, 1)
        return [
            launch(
                "arrays/sort_runs", target, {"x": x, **shared}, items, self.width, defines={"RUN": _RUN}, turns=_RUN
            ),
            launch("arrays/merge_runs", target, merging, items, defines={"RUN": _RUN}, turns=9 * runs),
        ]


@dataclass(frozen=True)
class GreedySuppression(Variant[Suppress]):
    def launches(self, site: Site[Suppress], target: Target) -> list[Launch]:
        (boxes, candidates, limit), most = site.inputs, site.op.most
        arguments: dict[str, Argument] = {
            **{"boxes": boxes, "candidates": candidates, "limit": limit, "y": site.output, "most": most},
            **{"box_count": boxes.shape.h, "classes": candidates.shape.h, "lists": candidates.shape.pixels},
        }
        turns = candidates.shape.c * (most + 1)
        return [launch("arrays/suppress", target, arguments, candidates.shape.pixels, turns=turns)]


def offer_top_k(site: Site[TopK], target: Target) -> Iterator[Variant[TopK]]:
    if target.family == Family.CPU:
        yield RankedRuns(target.vector_width)
    yield RankedRuns(1)


def offer_suppress(site: Site[Suppress], target: Target) -> Iterator[Variant[Suppress]]:
    yield GreedySuppression()
