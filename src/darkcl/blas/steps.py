"""Each BLAS routine as a list of ops. The same few functions serve every structure, side and order. No device is used.

A function takes views (see views.py), and writes the last of them unless it says otherwise. Scratch has named slots.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from darkcl.kernels.blas.matrix import Kind, Matrix
from darkcl.kernels.blas.ops import Axpby, BlasOp, Product, Reduction
from darkcl.kernels.blas.rotation_ops import Givens, InPlace, ModifiedGivens, Rotation
from darkcl.kernels.blas.structured_ops import MOST_ROW_ENTRIES, Expansion, Substitution, TriangleUpdate
from darkcl.kernels.launch import OUTPUT, ceil_div, round_up

Factor = Literal["alpha", "beta"] | int  # One of the caller's two, or a constant.

# A product with a triangular side or result is cut into strips, which leave out most of the other triangle. Narrower
# strips would not fill a large GPU.
_LEAST_STRIP = 1024
_MOST_STRIPS = 8
_MOST_TURNS = 50_000  # Of one work-item in a substitution. Some drivers stop a loop soon after.
_PITCH = 8  # Scratch lines start on multiples of this, so that they can be loaded as vectors.


class Step(NamedTuple):
    op: BlasOp
    matrices: dict[int, Matrix]  # For each of the op's slots, the matrix under the slot that it has in the call.
    alpha: Factor = "alpha"
    beta: Factor = "beta"


Routine = Callable[..., Iterator[Step]]


def steps_of(routine: Routine, operands: tuple[Matrix, ...], alpha_is_zero: bool, beta_is_one: bool) -> list[Step]:
    """With alpha = 0 or nothing to add up, no input is read."""
    empty, output = any(0 in each.shape for each in operands), operands[-1]
    if 0 in output.shape:
        return []
    if routine in (multiply, rank_update, rank_2_update, axpby) and (empty or alpha_is_zero):
        return [] if beta_is_one else [_scale(output, "beta")]
    if (routine in (multiply_in_place, solve) and alpha_is_zero) or (isinstance(routine, Reduce) and empty):
        return [clear(output)]
    return [] if empty else list(routine(*operands))


def multiply(a: Matrix, b: Matrix, c: Matrix) -> Iterator[Step]:
    """c = alpha * a @ b + beta * c. Either side may have a structure, and must then be square unless c is a vector."""
    if b.structure:
        a, b, c = b.transposed, a.transposed, c.transposed
    if a.structure and c.shape[2] > 1:
        a, expansion = _expanded(a)
        yield expansion
    yield _product(a, b, c)


def multiply_in_place(a: Matrix, b: Matrix) -> Iterator[Step]:
    """b = alpha * a @ b, where a is triangular."""
    (_, n, columns), copy, lower = b.shape, _scratch("copy", b), a.form.above == 0
    yield _axpby(b, copy, 1, 0)
    if columns == 1:
        yield _product(a, copy, b, "alpha", 0)
        return
    a, expansion = _expanded(a)
    yield expansion
    for rows in _strips(n):
        inner, across = range(rows.stop) if lower else range(rows.start, n), range(columns)
        yield _product(a.block(rows, inner), copy.block(inner, across), b.block(rows, across), "alpha", 0)


def solve(a: Matrix, b: Matrix) -> Iterator[Step]:
    """b = alpha * inv(a) @ b, where a is triangular.

    It solves for half of the rows, subtracts their share from the rest with a product, and solves for those. So nearly
    all the work is in large products. No block is inverted, since that would lose accuracy if it were ill-conditioned.
    """
    lower, bandwidth, across = a.form.above == 0, a.form.diagonals - 1, range(b.shape[2])
    narrow = bandwidth < MOST_ROW_ENTRIES
    block = max(MOST_ROW_ENTRIES, _MOST_TURNS // (bandwidth + 4) if narrow else 0)

    def solve_for(rows: range, alpha: Factor) -> Iterator[Step]:
        if len(rows) <= block:
            diagonal, part = a.block(rows, rows), b.block(rows, across)
            op = Substitution(_in(0, diagonal), _in(OUTPUT, part))
            yield Step(op, {0: diagonal, 1: part, OUTPUT: part}, alpha, 0)
            return
        middle = ceil_div(len(rows), 2 * block) * block
        first, rest = (rows[:middle], rows[middle:]) if lower else (rows[middle:], rows[:middle])
        yield from solve_for(first, alpha)
        # Only the corner in which the band crosses the middle has entries.
        solved, unsolved = (first[-bandwidth:], rest[:bandwidth]) if lower else (first[:bandwidth], rest[-bandwidth:])
        if alpha != 1 and len(unsolved) * bool(bandwidth) < len(rest):
            yield _scale(b.block(rest, across), alpha)
            alpha = 1
        if bandwidth:
            yield _product(a.block(unsolved, solved), b.block(solved, across), b.block(unsolved, across), -1, alpha)
        yield from solve_for(rest, 1)

    return solve_for(range(b.shape[1]), "alpha")


def rank_update(a: Matrix, c: Matrix) -> Iterator[Step]:
    """c = alpha * a @ a.T + beta * c, where c is symmetric. If it is Hermitian, a.T is conjugated."""
    return _update(a, a, c, both=False)


def rank_2_update(a: Matrix, b: Matrix, c: Matrix) -> Iterator[Step]:
    """c = p + p.T + beta * c, where p = alpha * a @ b.T. If c is Hermitian, both transposes are conjugated."""
    return _update(a, b, c, both=True)


def axpby(x: Matrix, y: Matrix) -> Iterator[Step]:
    yield _axpby(x, y, "alpha", "beta")


def scal(x: Matrix) -> Iterator[Step]:
    yield _axpby(x, x, "alpha", 0)


def swap(x: Matrix, y: Matrix) -> Iterator[Step]:
    yield _rotation("swap", x, y, x)


def rot(x: Matrix, y: Matrix) -> Iterator[Step]:
    """Rotates x and y. alpha is the cosine, and beta the sine."""
    yield _rotation("rot", x, y, x)


def rotm(x: Matrix, y: Matrix, param: Matrix) -> Iterator[Step]:
    """Writes x and y."""
    yield _rotation("rotm", x, y, param)


def rotg(a: Matrix, b: Matrix, c: Matrix, s: Matrix) -> Iterator[Step]:
    """Writes all four."""
    yield _in_place(Givens, a, b, c, s)


def rotmg(d1: Matrix, d2: Matrix, x1: Matrix, y1: Matrix, param: Matrix) -> Iterator[Step]:
    """Writes all but y1."""
    yield _in_place(ModifiedGivens, d1, d2, x1, y1, param)


@dataclass(frozen=True)
class Reduce:
    """A routine of a vector and its answer. Without `anywhere`, the answer must lie at the start of its buffer."""

    kind: Literal["norm", "sum", "largest"]
    anywhere: bool = False
    first_index: int = 0

    def __call__(self, x: Matrix, answer: Matrix) -> Iterator[Step]:
        op = Reduction(self.kind, _in(0, x.transposed), _in(OUTPUT, answer), self.anywhere, self.first_index)
        yield Step(op, {0: x, OUTPUT: answer})


nrm2, asum, iamax_from_1 = Reduce("norm", True), Reduce("sum", True), Reduce("largest", True, 1)


def clear(c: Matrix) -> Step:
    return _scale(c._replace(dtype="float32") if c.dtype == "int32" else c, 0)  # A float's zero has an int's bits.


def _in(slot: int, matrix: Matrix) -> Matrix:
    return matrix._replace(slot=slot)


def _scratch(name: str, like: Matrix) -> Matrix:
    _, rows, columns = like.shape
    by_rows = like.by_rows if min(rows, columns) > 1 else rows == 1
    return Matrix.packed(name, like.dtype, like.shape, by_rows, _PITCH).block(range(rows), range(columns))


def _strips(n: int) -> list[range]:
    height = round_up(ceil_div(n, max(1, min(n // _LEAST_STRIP, _MOST_STRIPS))), 128)
    return [range(start, stop) for start, stop in pairwise([*range(0, n, height), n])]


def _by_columns(matrix: Matrix) -> bool:
    """Kernels run along rows, so such a matrix is better taken as its transpose."""
    return matrix.shape[1] > 1 and (matrix.shape[2] == 1 or not matrix.by_rows)


def _product(a: Matrix, b: Matrix, c: Matrix, alpha: Factor = "alpha", beta: Factor = "beta") -> Step:
    """The kernels need c to be row-major or a single column. Any other c is computed as c.T = b.T @ a.T."""
    batches, m, n = c.shape
    if batches > 1:
        a, b = (side._replace(shape=(batches, *side.shape[1:])) for side in (a, b))
    if n > 1 and (m == 1 or not c.by_rows):
        a, b, c = b.transposed, a.transposed, c.transposed
    return Step(Product(_in(0, a), _in(1, b), _in(OUTPUT, c)), {0: a, 1: b, 2: c, OUTPUT: c}, alpha, beta)


def _axpby(x: Matrix, c: Matrix, alpha: Factor, beta: Factor, layers: int = 1) -> Step:
    if _by_columns(c):
        x, c = x.transposed, c.transposed
    return Step(Axpby(_in(0, x), _in(OUTPUT, c), layers), {0: x, 1: c, OUTPUT: c}, alpha, beta)


def _scale(c: Matrix, factor: Factor) -> Step:
    """With a factor of 0, c is not read."""
    return _triangle_update(c, c, c, 0, False, 0, factor) if c.structure else _axpby(c, c, 0, factor, layers=0)


def _expanded(a: Matrix) -> tuple[Matrix, Step]:
    full = _scratch("expanded", a)
    a, c = (a.transposed, full.transposed) if _by_columns(full) else (a, full)
    return full, Step(Expansion(_in(0, a), _in(OUTPUT, c)), {0: a, OUTPUT: c})


def _update(a: Matrix, b: Matrix, c: Matrix, both: bool) -> Iterator[Step]:
    (_, n, depth), right = a.shape, b.adjoint if c.form.kind == Kind.HERMITIAN else b.transposed
    if depth == 1:  # With a stride of 0 along the axis of length 1, each side stands for an n x n matrix.
        yield _triangle_update(a._replace(shape=c.shape), right._replace(shape=c.shape), c, 2, both, "alpha", "beta")
        return
    product, inner = _scratch("product", c), range(depth)
    for rows in [range(n)] if both else _strips(n):
        columns = range(rows.stop) if c.form.above == 0 else range(rows.start, n)
        yield _product(a.block(rows, inner), right.block(inner, columns), product.block(rows, columns), "alpha", 0)
    yield _triangle_update(product, product, c, 1, both, 1, "beta")


def _triangle_update(a: Matrix, b: Matrix, c: Matrix, factors: int, both: bool, alpha: Factor, beta: Factor) -> Step:
    if _by_columns(c):
        a, b, c = a.transposed, b.transposed, c.transposed
    op = TriangleUpdate(_in(0, a), _in(1, b), _in(OUTPUT, c), factors, both)
    return Step(op, {0: a, 1: b, 2: c, OUTPUT: c}, alpha, beta)


def _rotation(kind: Literal["swap", "rot", "rotm"], x: Matrix, y: Matrix, param: Matrix) -> Step:
    if _by_columns(y):
        x, y = x.transposed, y.transposed
    return Step(Rotation((_in(0, x), _in(1, y), _in(2, param)), kind=kind), {0: x, 1: y, 2: param})


def _in_place(kind: type[InPlace], *values: Matrix) -> Step:
    return Step(kind(tuple(_in(slot, each) for slot, each in enumerate(values))), dict(enumerate(values)))
