"""Describe numbers in a buffer as a matrix: full, banded or packed, and general, triangular or symmetric.

A slot is the buffer's index among those of a call. Strides and offsets count numbers, real or complex.
"""

from darkcl.kernels.blas.matrix import Kind, Matrix, Structure

# A view keeps its offset only modulo this, which is enough to know its alignment. The rest is added at each run.
OFFSET_PERIOD = 16


def strided(slot: int, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Matrix:
    """An array of up to three axes. With one axis it is a row."""
    batches, rows, columns = (1, 1, 1, *shape)[-3:]
    batch, row, column = (0, 0, 0, *strides)[-3:]
    steps = batch * (batches > 1), row * (rows > 1), column * (columns > 1)
    return Matrix(slot, dtype, (batches, rows, columns), steps, offset % OFFSET_PERIOD)


def matrix(slot: int, dtype: str, rows: int, columns: int, row_stride: int, column_stride: int, offset: int) -> Matrix:
    return strided(slot, dtype, (rows, columns), (row_stride, column_stride), offset)


def vector(slot: int, dtype: str, length: int, stride: int, offset: int) -> Matrix:
    """A column. `offset` is that of its first number, whatever the stride's sign."""
    return matrix(slot, dtype, length, 1, stride, 0, offset)


def band(stored: Matrix, rows: int, below: int, above: int) -> Matrix:
    """The matrix whose entry (i, j) is stored[above + i - j, j]."""
    (_, _, columns), (_, down, across) = stored.shape, stored.strides
    structure = Structure(min(below, rows - 1), min(above, columns - 1))
    offset = stored.offset + above * down
    return stored._replace(
        shape=(1, rows, columns), strides=(0, down, across - down), offset=offset, structure=structure
    )


def packed(stored: Matrix, n: int, lower: bool) -> Matrix:
    """The triangle that lies column after column in the vector `stored`."""
    step = stored.strides[1]
    structure = Structure(n - 1, 0, column_growth=-step) if lower else Structure(0, n - 1, column_growth=step)
    return stored._replace(shape=(1, n, n), strides=(0, step, n * step if lower else 0), structure=structure)


def triangular(square: Matrix, lower: bool, unit: bool) -> Matrix:
    return _triangle(square, lower, Kind.UNIT if unit else Kind.GENERAL)


def symmetric(square: Matrix, lower: bool, hermitian: bool) -> Matrix:
    return _triangle(square, lower, Kind.HERMITIAN if hermitian else Kind.SYMMETRIC)


def _triangle(square: Matrix, lower: bool, kind: Kind) -> Matrix:
    structure = square.form._replace(above=0) if lower else square.form._replace(below=0)
    return square._replace(structure=structure._replace(kind=kind))
