"""The kernels that pass over their input once: scaled sums, norms and the largest number."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from darkcl.device.target import Family, Target
from darkcl.graph.core import Shape
from darkcl.kernels.blas.common import blas_launch, given, result, vector_width
from darkcl.kernels.blas.ops import Blend, Fold
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, dense

_CPU_RUN = 1 << 14
_FOLD_KINDS = ("norm", "sum", "largest")
_FOLD_SHARE = 256


@dataclass(frozen=True)
class Blending(Variant[Blend]):
    width: int = 1

    def launches(self, site: Site[Blend], target: Target) -> list[Launch]:
        return [self.launch(site.op, target)]

    def launch(self, op: Blend, target: Target, factor: complex = 1, layer_size: int = 0) -> Launch:
        batches, rows, columns = op.c.shape
        # Finding its place costs a work-item more than moving one number does.
        run = _CPU_RUN if target.family == Family.CPU else max(self.width, 4 if op.layers == 1 else 1)
        arguments: list[Argument] = [*given(op.x), int(op.x.conjugated), op.layers, layer_size, batches, rows, columns]
        items, turns = batches * rows * ceil_div(columns, run), min(run, columns) * (op.layers + 1)
        matrices = {"x": op.x, "c": op.c}
        return blas_launch(
            "blend", target, matrices, [*arguments, run, *result(op, factor)], items, self.width, turns=turns
        )


@dataclass(frozen=True)
class Folding(Variant[Fold]):
    def launches(self, site: Site[Fold], target: Target) -> list[Launch]:
        x, c = site.op.x, site.op.c
        counts = [x.shape[2]]
        while len(counts) == 1 or counts[-1] > 1:
            counts.append(ceil_div(counts[-1], _FOLD_SHARE))
        room = Shape(1, 1, sum(counts[1:]), 1)
        tallies = dense("tallies", room._replace(c=2), "float64" if x.part == "float64" else "float32")
        defines = {"KIND": _FOLD_KINDS.index(site.op.kind), **{name.upper(): i for i, name in enumerate(_FOLD_KINDS)}}
        launches: list[Launch] = []
        source = destination = 0
        for count, items in pairwise(counts):
            # A CPU's work-item reads neighbours; a GPU's neighbouring work-items do.
            steps = (_FOLD_SHARE, 1) if target.family == Family.CPU else (1, items)
            arguments: list[Argument] = [*given(x), int(not launches), count, items, _FOLD_SHARE, *steps]
            arguments += [
                Pointer(tallies),
                Pointer(dense("indices", room, "int32")),
                source,
                destination,
                Pointer(c.storage),
            ]
            launches.append(
                blas_launch("fold", target, {"x": x, "c": c}, arguments, items, 1, defines, turns=_FOLD_SHARE)
            )
            source, destination = destination, destination + items
        return launches


def offer_blend(site: Site[Blend], target: Target) -> Iterator[Variant[Blend]]:
    op, width = site.op, vector_width(site.op.c, target)
    alignment = width if target.family == Family.GPU else 1
    contiguous = all(each.by_rows and each.aligned(alignment) for each in (op.x, op.c))
    # The checked case has no gaps between rows, so only whole rows keep their alignment there.
    checkable = op.c.shape[:2] == (1, 1) or op.c.shape[2] % alignment == 0
    if width > 1 and op.layers == 1 and contiguous and checkable:
        yield Blending(width)
    yield Blending()


def offer_fold(site: Site[Fold], target: Target) -> Iterator[Variant[Fold]]:
    yield Folding()
