"""The BLAS ops and their NumPy definitions. They work on batches of matrices at any strides in flat buffers."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from darkcl.graph.core import Array, DType, Op, Sampler, Shape
from darkcl.kernels.launch import OUTPUT, Operand, Site, dense, round_up

Triple = tuple[int, int, int]  # Batches, rows, columns.

# The factors that kernels are checked with. The caller's own replace them at run time.
ALPHA, BETA = 1.25 + 0.5j, -0.75 + 0.25j

OLD_OF_PRODUCT = 2  # The slot from which a product reads c as it was.

_PARTS: dict[str, DType] = {"complex64": "float32", "complex128": "float64"}


class Matrix(NamedTuple):
    """Strides and the offset count numbers, real or complex. An axis of length 1 may have a stride of 0."""

    slot: int | str
    dtype: str
    shape: Triple
    strides: Triple
    offset: int = 0
    conjugated: bool = False

    @staticmethod
    def packed(slot: int | str, dtype: str, shape: Triple, by_rows: bool = True, multiple: int = 1) -> "Matrix":
        """Row after row, or column after column, each padded to a `multiple`."""
        _, rows, columns = shape
        pitch = round_up(columns if by_rows else rows, multiple)
        return Matrix(slot, dtype, shape, (rows * pitch, pitch, 1) if by_rows else (columns * pitch, 1, pitch))

    @property
    def complex(self) -> bool:
        return self.dtype in _PARTS

    @property
    def part(self) -> Any:
        """The type of a real number, or of each part of a complex one."""
        return _PARTS.get(self.dtype, self.dtype)

    @property
    def by_rows(self) -> bool:
        """Whether the numbers of a row are closer together than those of a column."""
        _, row, column = self.strides
        return column == 1 or (row != 1 and abs(column) <= abs(row))

    @property
    def transposed(self) -> "Matrix":
        (batches, rows, columns), (batch, row, column) = self.shape, self.strides
        return Matrix(
            self.slot, self.dtype, (batches, columns, rows), (batch, column, row), self.offset, self.conjugated
        )

    def aligned(self, width: int) -> bool:
        """Whether each row, or else each column, is contiguous and starts on a multiple of `width`."""
        own = self if self.by_rows else self.transposed
        starts = [stride for stride, length in zip(own.strides[:2], own.shape, strict=False) if length > 1]
        return own.strides[2] == 1 and all(start % width == 0 for start in (own.offset, *starts))

    @property
    def storage(self) -> Operand:
        reach = sum(abs(stride) * (length - 1) for stride, length in zip(self.strides, self.shape, strict=True))
        return dense(self.slot, Shape(1, 1, 1, (self.offset + reach + 1) * (1 + self.complex)), self.part)

    def within(self, storage: Array) -> Array:
        numbers = storage.ravel().astype(np.float64).view(np.complex128 if self.complex else np.float64)
        strides = [stride * numbers.itemsize for stride in self.strides]
        values = np.lib.stride_tricks.as_strided(numbers[self.offset :], self.shape, strides)
        return values.conj() if self.conjugated else values

    def resized(self, shape: Triple, multiple: int) -> "Matrix":
        return Matrix.packed(self.slot, self.dtype, shape, self.by_rows, multiple)._replace(conjugated=self.conjugated)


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

    def _stored(self, values: Array, old: Array) -> Array:
        alpha, beta = (factor if self.c.complex else factor.real for factor in (ALPHA, BETA))
        result = alpha * values + beta * self.c.within(old)
        in_order = np.ascontiguousarray(result if self.c.by_rows else result.swapaxes(1, 2))
        return in_order.view(np.float64).reshape(1, 1, 1, -1)


@dataclass(frozen=True)
class Product(BlasOp):
    """c = alpha * a @ b + beta * c. The last input is c as it was."""

    a: Matrix
    b: Matrix
    c: Matrix

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Batches, m, n and the depth."""
        return *self.c.shape, self.a.shape[2]

    @property
    def old(self) -> Matrix:
        return self.c._replace(slot=OLD_OF_PRODUCT if self.c.slot == OUTPUT else self.c.slot)

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return (self.a, self.b, self.old) if self.a.slot == 0 else (self.b, self.a, self.old)

    def operations(self, *inputs: Shape) -> int:
        return (8 if self.c.complex else 2) * int(np.prod(self.sizes, dtype=np.int64))

    def evaluate(self, *inputs: Array) -> Array:
        a, b = (side.within(inputs[int(side.slot)]) for side in (self.a, self.b))
        return self._stored(a @ b, inputs[OLD_OF_PRODUCT])

    def shrunk(self) -> "Product":
        batches, m, n, depth = self.sizes
        batches, m, n = min(batches, 2), _small(m, 144), _small(n, 144)
        depth = _small(depth, 144 if n > 1 else 4096 if m == 1 else 512)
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

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return (self.x,)

    def evaluate(self, *inputs: Array) -> Array:
        values = self.x.within(inputs[0]).ravel()
        sizes = abs(values.real) + abs(values.imag)
        return np.array(
            {"norm": np.linalg.norm(values), "sum": sizes.sum(), "largest": sizes.argmax()}[self.kind], ndmin=4
        )

    def shrunk(self) -> "Reduction":
        return Reduction(self.kind, self.x.resized((1, 1, 3001), 1), self.c.resized((1, 1, 1), 1))
