"""The kernels that read each input once: axpby, and the reductions nrm2, asum and iamax."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from darkcl.device.target import Family, Target
from darkcl.graph.core import Shape
from darkcl.kernels.blas.common import blas_launch, matrix_arguments, result_arguments, vector_width
from darkcl.kernels.blas.ops import Axpby, Reduction
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, dense

_RUNS = {Family.CPU: 1 << 14, Family.VECTOR: 1}
_REDUCTION_KINDS = ("norm", "sum", "largest")
_VALUES_PER_ITEM = 256


@dataclass(frozen=True)
class AxpbyKernel(Variant[Axpby]):
    width: int = 1

    def launches(self, site: Site[Axpby], target: Target) -> list[Launch]:
        return [self.launch(site.op, target)]

    def launch(self, op: Axpby, target: Target, factor: complex = 1, layer_size: int = 0) -> Launch:
        batches, rows, columns = op.c.shape
        # Computing a work-item's indices costs more than moving one number, so each takes several.
        run = _RUNS.get(target.family) or max(self.width, 4 if op.layers == 1 else 1)
        arguments: list[Argument] = [*matrix_arguments(op.x), int(op.x.conjugated), op.layers, layer_size]
        arguments += [batches, rows, columns, run, *result_arguments(op, factor)]
        items, turns = batches * rows * ceil_div(columns, run), min(run, columns) * (op.layers + 1)
        matrices = {"x": op.x, "c": op.c}
        return blas_launch("axpby", target, matrices, arguments, items, self.width, turns=turns)


@dataclass(frozen=True)
class ReductionKernel(Variant[Reduction]):
    def launches(self, site: Site[Reduction], target: Target) -> list[Launch]:
        x, c = site.op.x, site.op.c
        counts = [x.shape[2]]
        while len(counts) == 1 or counts[-1] > 1:
            counts.append(ceil_div(counts[-1], _VALUES_PER_ITEM))
        if target.family == Family.VECTOR:  # Each pass has its own program there, and every length must use the same.
            counts[2:] = [1]
        room = Shape(1, 1, sum(counts[1:]), 1)
        partials = dense("partials", room._replace(c=2), "float64" if x.part == "float64" else "float32")
        defines = {
            "KIND": _REDUCTION_KINDS.index(site.op.kind),
            **{name.upper(): i for i, name in enumerate(_REDUCTION_KINDS)},
        }
        answer = Pointer((c._replace(slot="answer", offset=0) if site.op.anywhere else c).storage)
        launches: list[Launch] = []
        source = destination = 0
        for count, items in pairwise(counts):
            per_item = max(_VALUES_PER_ITEM, ceil_div(count, items))
            # On a CPU each work-item reads consecutive values. On a GPU, consecutive work-items do.
            steps = (_VALUES_PER_ITEM, 1) if target.family == Family.CPU else (1, items)
            arguments: list[Argument] = [*matrix_arguments(x), int(not launches), count, items, per_item]
            arguments += [*steps, Pointer(partials), Pointer(dense("indices", room, "int32"))]
            arguments += [source, destination, answer]
            if target.family == Family.VECTOR:
                defines |= {"FIRST_PASS": not launches, "MORE_PASSES": not launches}
            launches.append(
                blas_launch("reduction", target, {"x": x, "c": c}, arguments, items, 1, defines, turns=per_item)
            )
            source, destination = destination, destination + items
        if site.op.anywhere:
            arguments = [answer, site.op.first_index, *matrix_arguments(c)]
            launches.append(blas_launch("place_answer", target, {"c": c}, arguments, 1))
        return launches


def offer_axpby(site: Site[Axpby], target: Target) -> Iterator[Variant[Axpby]]:
    op, width = site.op, vector_width(site.op.c, target)
    alignment = width if target.family == Family.GPU else 1
    contiguous = all(each.by_rows and each.aligned(alignment) for each in (op.x, op.c))
    # A kernel is checked on a case with no gaps between rows, where only rows of whole vectors stay aligned.
    checkable = op.c.shape[:2] == (1, 1) or op.c.shape[2] % alignment == 0
    if width > 1 and op.layers == 1 and contiguous and checkable:
        yield AxpbyKernel(width)
    yield AxpbyKernel()


def offer_reduction(site: Site[Reduction], target: Target) -> Iterator[Variant[Reduction]]:
    yield ReductionKernel()
