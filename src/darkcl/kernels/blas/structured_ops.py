"""The ops that only structured matrices need, and their NumPy definitions. Each takes a batch of one."""

from dataclasses import dataclass, replace

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape
from darkcl.kernels.blas.matrix import Kind, Matrix
from darkcl.kernels.blas.ops import BlasOp

MOST_ROW_ENTRIES = 64  # In the matrix of a Substitution.

_SMALL = (1, 21, 21)


@dataclass(frozen=True)
class Expansion(BlasOp):
    """c = a, with every entry written out."""

    a: Matrix
    c: Matrix

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return (self.a,)

    def evaluate(self, *inputs: Array) -> Array:
        return self._in_order(self.a.within(inputs[0]))

    def shrunk(self) -> "Expansion":
        return Expansion(self.a.resized(_SMALL, 1), self.c.resized(_SMALL, 1))


@dataclass(frozen=True)
class TriangleUpdate(BlasOp):
    """c = alpha * p + beta * c, where c is symmetric or Hermitian. With `both`, alpha * p's mirror image is added too.

    p is a * b entry by entry if there are two `factors`, a if there is one, and zero if there are none.
    """

    a: Matrix
    b: Matrix
    c: Matrix
    factors: int
    both: bool = False

    @property
    def old(self) -> Matrix:
        return self.c._replace(slot=2)

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return self.a, self.b, self.old

    def evaluate(self, *inputs: Array) -> Array:
        (a,), (b,), (old,) = (matrix.within(values) for matrix, values in zip(self.operands, inputs, strict=True))
        (alpha, beta), hermitian = self._factors, self.c.form.kind == Kind.HERMITIAN
        term = alpha * (0 * a, a, a * b)[self.factors]
        term = term + self.both * (term.T.conj() if hermitian else term.T)
        if hermitian:
            np.fill_diagonal(term, term.diagonal().real)
        return self._in_order((term + beta * old)[self.c.stored_entries][None, None])

    def shrunk(self) -> "TriangleUpdate":
        a, b = (side._replace(structure=None).resized(_SMALL, 1) for side in (self.a, self.b))
        return replace(self, a=a, b=b, c=self.c.resized(_SMALL, 1), factors=2, both=True)


@dataclass(frozen=True)
class Substitution(BlasOp):
    """c = alpha * inv(a) @ c, where a is triangular. The last input is c as it was."""

    a: Matrix
    c: Matrix

    @property
    def old(self) -> Matrix:
        return self.c._replace(slot=1)

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return self.a, self.old

    def operations(self, *inputs: Shape) -> int:
        return (8 if self.c.complex else 2) * self.c.shape[1] * self.c.shape[2] * self.a.form.diagonals

    def evaluate(self, *inputs: Array) -> Array:
        return self._in_order(np.linalg.solve(self.a.within(inputs[0]), self._factors[0] * self.c.within(inputs[1])))

    def shrunk(self) -> "Substitution":
        a = self.a._replace(structure=self.a.form._replace(kind=Kind.GENERAL))
        return Substitution(a.resized(_SMALL, 1), self.c.resized(_SMALL, 1))

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        """A large diagonal keeps rounding errors from growing."""
        (small, (a, c)), diagonal = super().sample(inputs, sampler), np.arange(_SMALL[1])
        a[..., self.shrunk().a.position(diagonal, diagonal) * (1 + self.a.complex)] += 8
        return small, [a, c]
