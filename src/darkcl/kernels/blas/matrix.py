"""A batch of matrices in a flat buffer. A triangular, symmetric, banded or packed one is only addressed differently."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from darkcl.graph.core import Array, DType, Shape
from darkcl.kernels.launch import Operand, dense, round_up

Triple = tuple[int, int, int]  # Batches, rows, columns.

_PARTS: dict[str, DType] = {"complex64": "float32", "complex128": "float64"}


class Kind(IntEnum):
    """What the entries are that are not stored. structure.h has the same values."""

    GENERAL = 0  # They are zero.
    UNIT = 1  # They are zero, but the main diagonal is one.
    SYMMETRIC = 2
    HERMITIAN = 3


class Structure(NamedTuple):
    """Entry (i, j) is stored if -above <= i - j <= below.

    In a packed matrix each line is one longer or shorter than the last. So beside its strides, an entry's index has
    the terms row_growth * i(i + 1)/2 and column_growth * j(j + 1)/2.
    """

    below: int
    above: int
    row_growth: int = 0
    column_growth: int = 0
    kind: Kind = Kind.GENERAL

    @property
    def transposed(self) -> "Structure":
        return Structure(self.above, self.below, self.column_growth, self.row_growth, self.kind)

    @property
    def diagonals(self) -> int:
        """How many may be other than zero."""
        return (self.below + self.above) * (2 if self.kind >= Kind.SYMMETRIC else 1) + 1


class Matrix(NamedTuple):
    """Strides and the offset count numbers, real or complex. An axis of length 1 may have a stride of 0."""

    slot: int | str
    dtype: str
    shape: Triple
    strides: Triple
    offset: int = 0
    conjugated: bool = False
    structure: Structure | None = None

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
        if self.form.row_growth or self.form.column_growth:
            return not self.form.column_growth
        return column == 1 or (row != 1 and abs(column) <= abs(row))

    @property
    def form(self) -> Structure:
        """Its structure, or else that of a full matrix."""
        return self.structure or Structure(self.shape[1] - 1, self.shape[2] - 1)

    @property
    def transposed(self) -> "Matrix":
        (batches, rows, columns), (batch, row, column) = self.shape, self.strides
        structure = self.structure and self.structure.transposed
        return self._replace(shape=(batches, columns, rows), strides=(batch, column, row), structure=structure)

    def conjugate(self) -> "Matrix":
        return self._replace(conjugated=self.complex and not self.conjugated)

    @property
    def adjoint(self) -> "Matrix":
        return self.transposed.conjugate()

    def position(self, row: Any, column: Any) -> Any:
        """The index of an entry of the first matrix, or of arrays of them."""
        growth = self.form.row_growth * row * (row + 1) + self.form.column_growth * column * (column + 1)
        return self.offset + row * self.strides[1] + column * self.strides[2] + growth // 2

    def block(self, rows: range, columns: range) -> "Matrix":
        """A part of a general or triangular matrix. It must either start on the main diagonal or lie clear of it."""
        form, shift, shape = self.form, rows.start - columns.start, (1, len(rows), len(columns))
        below, above = min(form.below - shift, len(rows) - 1), min(form.above + shift, len(columns) - 1)
        own = form._replace(below=below, above=above, kind=Kind.GENERAL if shift else form.kind)
        row = (self.strides[1] + form.row_growth * rows.start) * (len(rows) > 1)
        column = (self.strides[2] + form.column_growth * columns.start) * (len(columns) > 1)
        full = Matrix(self.slot, self.dtype, shape, (0, row, column), self.position(rows.start, columns.start))
        return full._replace(conjugated=self.conjugated, structure=None if own == full.form else own)

    def aligned(self, width: int) -> bool:
        """Whether each row, or else each column, is contiguous and starts on a multiple of `width`."""
        own = self if self.by_rows else self.transposed
        starts = [stride for stride, length in zip(own.strides[:2], own.shape, strict=False) if length > 1]
        return own.strides[2] == 1 and all(start % width == 0 for start in (own.offset, *starts))

    @property
    def storage(self) -> Operand:
        reach = sum(abs(stride) * (length - 1) for stride, length in zip(self.strides, self.shape, strict=True))
        last = self.position(self.shape[1] - 1, self.shape[2] - 1) if self.structure else self.offset + reach
        return dense(self.slot, Shape(1, 1, 1, (last + 1) * (1 + self.complex)), self.part)

    @property
    def stored_entries(self) -> tuple[Array, ...]:
        """Their rows, and their columns."""
        full = np.ones(self.shape[1:], bool)
        return np.nonzero(np.triu(np.tril(full, self.form.above), -self.form.below))

    def within(self, storage: Array) -> Array:
        """Every entry, in double precision."""
        numbers = storage.ravel().astype(np.float64).view(np.complex128 if self.complex else np.float64)
        if self.structure:
            values = self._expanded(numbers)[None]
        else:
            strides = [stride * numbers.itemsize for stride in self.strides]
            values = np.lib.stride_tricks.as_strided(numbers[self.offset :], self.shape, strides)
        return values.conj() if self.conjugated else values

    def _expanded(self, numbers: Array) -> Array:
        values, entries, kind = np.zeros(self.shape[1:], numbers.dtype), self.stored_entries, self.form.kind
        values[entries] = numbers[self.position(*entries)]
        diagonal = {Kind.UNIT: 1, Kind.HERMITIAN: values.diagonal().real}.get(kind, values.diagonal())
        mirrored = {Kind.SYMMETRIC: values.T, Kind.HERMITIAN: values.T.conj()}.get(kind, 0)
        whole: Array = values + mirrored
        np.fill_diagonal(whole, diagonal)
        return whole

    def resized(self, shape: Triple, multiple: int) -> "Matrix":
        """A small matrix to check a kernel on. Any structure becomes a packed triangle, which takes the most paths."""
        if self.structure:
            lower = Structure(shape[1] - 1, 0, row_growth=1, kind=self.structure.kind)
            return Matrix(self.slot, self.dtype, shape, (0, 0, 1), 0, self.conjugated, lower)
        return Matrix.packed(self.slot, self.dtype, shape, self.by_rows, multiple)._replace(conjugated=self.conjugated)
