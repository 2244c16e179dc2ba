"""The kernels that expand, update and solve with structured matrices."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkcl.device.target import Family, Target
from darkcl.kernels.blas.common import (
    blas_launch,
    matrix_arguments,
    result_arguments,
    structure_arguments,
    sum_type,
    vector_width,
)
from darkcl.kernels.blas.structured_ops import MOST_ROW_ENTRIES, Expansion, Substitution, TriangleUpdate
from darkcl.kernels.launch import Argument, Launch, Site, Variant, ceil_div

_GROUP_COLUMNS = 4


def _run(n: int, target: Target) -> int:
    """How many columns a work-item takes. On a GPU, neighbouring work-items take neighbouring columns."""
    return n if target.family == Family.CPU else 1


@dataclass(frozen=True)
class ExpansionKernel(Variant[Expansion]):
    def launches(self, site: Site[Expansion], target: Target) -> list[Launch]:
        a, c, n = site.op.a, site.op.c, site.op.c.shape[1]
        run = _run(n, target)
        arguments: list[Argument] = [*matrix_arguments(a), *structure_arguments(a), n, run, *matrix_arguments(c)]
        return [blas_launch("expand", target, {"a": a, "c": c}, arguments, n * ceil_div(n, run), turns=run)]


@dataclass(frozen=True)
class UpdateKernel(Variant[TriangleUpdate]):
    def launches(self, site: Site[TriangleUpdate], target: Target) -> list[Launch]:
        op, n = site.op, site.op.c.shape[1]
        run = max(_run(n, target), ceil_div(n * n, 1 << 30))  # A packed matrix may have over 2^31 entries.
        arguments: list[Argument] = [*matrix_arguments(op.a), int(op.a.conjugated)]
        arguments += [*matrix_arguments(op.b), int(op.b.conjugated), op.factors, int(op.both), n, run]
        arguments += [*structure_arguments(op.c), *result_arguments(op)]
        matrices = {"a": op.a, "b": op.b, "c": op.c}
        return [blas_launch("update_triangle", target, matrices, arguments, n * ceil_div(n, run), turns=run)]


def _substitution_arguments(op: Substitution) -> list[Argument]:
    return [*matrix_arguments(op.a), *structure_arguments(op.a), *op.c.shape[1:], *result_arguments(op)]


@dataclass(frozen=True)
class SubstitutionKernel(Variant[Substitution]):
    width: int = 1

    def launches(self, site: Site[Substitution], target: Target) -> list[Launch]:
        op, (_, n, columns) = site.op, site.op.c.shape
        items, turns = ceil_div(columns, self.width), n * (op.a.form.diagonals + 2 * self.width)
        matrices, defines = {"a": op.a, "c": op.c}, {"KEPT": MOST_ROW_ENTRIES}
        return [
            blas_launch(
                "substitute", target, matrices, _substitution_arguments(op), items, self.width, defines, turns=turns
            )
        ]


@dataclass(frozen=True)
class GroupSubstitution(Variant[Substitution]):
    def launches(self, site: Site[Substitution], target: Target) -> list[Launch]:
        op, rows, threads = site.op, MOST_ROW_ENTRIES, MOST_ROW_ENTRIES * _GROUP_COLUMNS
        arguments = [int(op.a.by_rows), *_substitution_arguments(op)]
        items, defines = ceil_div(op.c.shape[2], _GROUP_COLUMNS) * threads, {"ROWS": rows, "COLUMNS": _GROUP_COLUMNS}
        local_bytes = (rows * (rows + 1) // 2 + threads) * np.dtype(sum_type(op.c.dtype)).itemsize
        needs = {"group": threads, "local_bytes": local_bytes, "turns": 2 * rows}
        return [blas_launch("substitute_group", target, {"a": op.a, "c": op.c}, arguments, items, 1, defines, **needs)]


def offer_expansion(site: Site[Expansion], target: Target) -> Iterator[Variant[Expansion]]:
    yield ExpansionKernel()


def offer_update(site: Site[TriangleUpdate], target: Target) -> Iterator[Variant[TriangleUpdate]]:
    yield UpdateKernel()


def offer_substitution(site: Site[Substitution], target: Target) -> Iterator[Variant[Substitution]]:
    if target.family == Family.CPU and (width := vector_width(site.op.c, target)) > 1:
        yield SubstitutionKernel(width)
    if target.family == Family.GPU and site.op.c.shape[1] <= MOST_ROW_ENTRIES:
        yield GroupSubstitution()
    yield SubstitutionKernel()
