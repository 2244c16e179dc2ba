"""The BLAS ops and their NumPy definitions. They work on batches of matrices at any strides in flat buffers."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape
from darkcl.kernels.blas.matrix import Matrix
from darkcl.kernels.launch import OUTPUT, Site

# The factors that kernels are checked with. The caller's own replace them at run time.
ALPHA, BETA = 1.25 + 0.5j, -0.75 + 0.25j

OLD_OF_PRODUCT = 2  # The slot from which a product reads c as it was.


def _small(length: int, most: int) -> int:
    return min(length, most + length % 16)


class BlasOp(Op):
    """Its output is the matrix `c`."""

    c: Matrix

    @property
    @abstractmethod
    def operands(self) -> tuple[Matrix, ...]:
        """In the order of their slots."""

    @abstractmethod
    def shrunk(self) -> "BlasOp":
        """A small op on which the same variants apply, and whose output has no gaps."""

    @property
    def site(self) -> Site[Any]:
        return Site(self, tuple(each.storage for each in self.operands), self.c.storage)

    def shape(self, *inputs: Shape) -> Shape:
        return self.c.storage.shape

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        small = self.shrunk()
        return small, [sampler.noise(each.storage.shape) for each in small.operands]

    @property
    def _factors(self) -> tuple[complex, complex]:
        return (ALPHA, BETA) if self.operands[0].complex else (ALPHA.real, BETA.real)

    def _stored(self, values: Array, old: Array) -> Array:
        alpha, beta = self._factors
        return self._in_order(alpha * values + beta * self.c.within(old))

    def _in_order(self, result: Array) -> Array:
        in_order = np.ascontiguousarray(result if self.c.by_rows else result.swapaxes(1, 2))
        return in_order.view(np.float64).reshape(1, 1, 1, -1)


@dataclass(frozen=True)
class Product(BlasOp):
    """c = alpha * a @ b + beta * c. The last input is c as it was. If b is one column, a may have a structure."""

    a: Matrix
    b: Matrix
    c: Matrix

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Batches, m, n and the depth, which is the most terms in one sum."""
        return *self.c.shape, min(self.a.shape[2], self.a.form.diagonals)

    @property
    def old(self) -> Matrix:
        return self.c._replace(slot=OLD_OF_PRODUCT if self.c.slot == OUTPUT else self.c.slot)

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return self.a, self.b, self.old

    def operations(self, *inputs: Shape) -> int:
        return (8 if self.c.complex else 2) * int(np.prod(self.sizes, dtype=np.int64))

    def evaluate(self, *inputs: Array) -> Array:
        return self._stored(self.a.within(inputs[0]) @ self.b.within(inputs[1]), inputs[OLD_OF_PRODUCT])

    def shrunk(self) -> "Product":
        batches, m, n, depth = self.sizes
        batches, m, n = min(batches, 2), _small(m, 144), _small(n, 144)
        depth = _small(depth, 144 if n > 1 else 4096 if m == 1 else 512)
        if self.a.structure:
            m = depth = 37
        a, b = self.a.resized((batches, m, depth), 16), self.b.resized((batches, depth, n), 16)
        return Product(a, b, self.c.resized((batches, m, n), 1))


@dataclass(frozen=True)
class Axpby(BlasOp):
    """c = alpha * x + beta * c, where x is the sum of `layers` batches that lie end to end."""

    x: Matrix
    c: Matrix
    layers: int = 1
    old_slot: int = 1  # The slot of c as it was. When this finishes a product, it is OLD_OF_PRODUCT.

    @property
    def old(self) -> Matrix:
        return self.c._replace(slot=self.old_slot if self.c.slot == OUTPUT else self.c.slot)

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return self.x, self.old

    def operations(self, *inputs: Shape) -> int:
        return int(np.prod(self.c.shape, dtype=np.int64))

    def evaluate(self, *inputs: Array) -> Array:
        return self._stored(self.x.within(inputs[0]) * self.layers, inputs[1])

    def shrunk(self) -> "Axpby":
        batches, rows, columns = self.c.shape
        shape = min(batches, 2), min(rows, 3), _small(columns, 64)
        return Axpby(self.x.resized(shape, 16), self.c.resized(shape, 1), min(self.layers, 1))


@dataclass(frozen=True)
class Reduction(BlasOp):
    """nrm2, asum or iamax of the row `x`. The last two measure a complex number as |real| + |imaginary|."""

    kind: Literal["norm", "sum", "largest"]
    x: Matrix
    c: Matrix
    anywhere: bool = False  # Whether c may have an offset, and an index may count from `first_index`.
    first_index: int = 0

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return (self.x,)

    def evaluate(self, *inputs: Array) -> Array:
        values = self.x.within(inputs[0]).ravel()
        sizes = abs(values.real) + abs(values.imag)
        answers = {"norm": np.linalg.norm(values), "sum": sizes.sum(), "largest": self.first_index + sizes.argmax()}
        return np.array(answers[self.kind], ndmin=4)

    def shrunk(self) -> "Reduction":
        return replace(self, x=self.x.resized((1, 1, 3001), 1), c=self.c.resized((1, 1, 1), 1))
