"""What each of clBLAS's routines is in terms of darkcl's BLAS steps."""

from collections.abc import Callable
from typing import NamedTuple

from darkcl.blas import steps, views
from darkcl.compat.clblas.arguments import Arguments, refuse
from darkcl.kernels.blas.matrix import Matrix


class Operation(NamedTuple):
    routine: steps.Routine
    operands: tuple[Matrix, ...]
    alpha: int | None = None  # None for the caller's.
    beta: int | None = None


def _applied(given: Arguments, matrix: Matrix, parameter: str = "transA") -> Matrix:
    return {"NoTrans": matrix, "Trans": matrix.transposed, "ConjTrans": matrix.adjoint}[given.choice(parameter)]


def _factor(given: Arguments, name: str, rows: int, columns: int, parameter: str = "transA") -> Matrix:
    """A matrix that has this shape after it is transposed as the call asks."""
    stored = (rows, columns) if given.choice(parameter) == "NoTrans" else (columns, rows)
    return _applied(given, given.matrix(name, *stored), parameter)


def _square(given: Arguments, name: str, n: int, banded: bool) -> tuple[Matrix, bool]:
    """A matrix of which one triangle is used, and whether that is the lower."""
    lower = given.choice("uplo") == "Lower"
    if banded:
        return given.band(n, n, given["K"] * lower, given["K"] * (not lower)), lower
    return given.packed(n, lower) if "AP" in given else given.matrix(name, n, n), lower


def _triangular(given: Arguments, n: int) -> Matrix:
    square, lower = _square(given, "A", n, banded="K" in given)
    return _applied(given, views.triangular(square, lower, given.choice("diag") == "Unit"))


def _symmetric(given: Arguments, name: str, n: int, hermitian: bool, banded: bool = False) -> Matrix:
    return views.symmetric(*_square(given, name, n, banded), hermitian)


def _pair(given: Arguments) -> tuple[Matrix, Matrix]:
    return given.vector("X", given["N"]), given.vector("Y", given["N"])


def _forward_x(given: Arguments) -> Matrix:
    """The routines of one vector take it as empty if its increment is negative."""
    x = given.vector("X", given["N"])
    return x._replace(shape=(1, 0, 1)) if given["incX"] < 0 else x


def _dot(given: Arguments, conjugated: bool) -> Operation:
    x, y = _pair(given)
    given.require("scratch", given["N"], given.dtype)
    result = given.numbers("Result", reported_as="VecY")
    return Operation(steps.multiply, (x.adjoint if conjugated else x.transposed, y, result), 1, 0)


def _nrm2(given: Arguments) -> Operation:
    x = _forward_x(given)
    given.require("scratch", 2 * given["N"], given.dtype)
    return Operation(steps.nrm2, (x, given.numbers("Result", 1, given.real_dtype, "VecY")), 1, 0)


def _asum(given: Arguments) -> Operation:
    x = _forward_x(given)
    given.require("scratch", given["N"], given.dtype)
    return Operation(steps.asum, (x, given.numbers("Result", 1, given.real_dtype)), 1, 0)


def _iamax(given: Arguments) -> Operation:
    x = _forward_x(given)
    given.require("scratch", 2 * given["N"], given.dtype, "MatA")
    return Operation(steps.iamax_from_1, (x, given.numbers("Result", 1, "int32")), 1, 0)


def _rotg(given: Arguments) -> Operation:
    a, b = given.numbers("First"), given.numbers("Second")
    return Operation(steps.rotg, (a, b, given.numbers("Cosine", 1, given.real_dtype), given.numbers("Sine")), 1, 0)


def _rotmg(given: Arguments) -> Operation:
    return Operation(steps.rotmg, (*map(given.numbers, ("D1", "D2", "X1", "Y1")), given.numbers("Param", 5)), 1, 0)


def _times_vector(given: Arguments, a: Matrix) -> Operation:
    _, rows, columns = a.shape
    return Operation(steps.multiply, (a, given.vector("X", columns), given.vector("Y", rows)))


def _gemv(given: Arguments) -> Operation:
    m, n = given["M"], given["N"]
    a = given.band(m, n, given["KL"], given["KU"]) if "KL" in given else given.matrix("A", m, n)
    return _times_vector(given, _applied(given, a))


def _symv(given: Arguments) -> Operation:
    return _times_vector(given, _symmetric(given, "A", given["N"], given.complex, banded="K" in given))


def _trmv(given: Arguments) -> Operation:
    a, x = _triangular(given, given["N"]), given.vector("X", given["N"])
    given.require("scratch", (given["N"] - 1) * abs(given["incX"]) + 1, given.dtype, "VecY")
    return Operation(steps.multiply_in_place, (a, x), 1, 0)


def _trsv(given: Arguments) -> Operation:
    return Operation(steps.solve, (_triangular(given, given["N"]), given.vector("X", given["N"])), 1, 0)


def _ger(given: Arguments, conjugated: bool) -> Operation:
    a, x, y = given.matrix("A", given["M"], given["N"]), given.vector("X", given["M"]), given.vector("Y", given["N"])
    return Operation(steps.multiply, (x, y.adjoint if conjugated else y.transposed, a), beta=1)


def _syr(given: Arguments) -> Operation:
    a = _symmetric(given, "A", given["N"], given.complex)
    if "Y" in given:
        return Operation(steps.rank_2_update, (*_pair(given), a), beta=1)
    return Operation(steps.rank_update, (given.vector("X", given["N"]), a), beta=1)


def _gemm(given: Arguments) -> Operation:
    m, n, k = given["M"], given["N"], given["K"]
    if not k:  # gemm alone takes a size of 0.
        c = given.matrix("C", m, n)
        return Operation(steps.multiply, (c, c, c), alpha=0)
    a, b = _factor(given, "A", m, k), _factor(given, "B", k, n, "transB")
    return Operation(steps.multiply, (a, b, given.matrix("C", m, n)))


def _symm(given: Arguments, hermitian: bool) -> Operation:
    m, n, left = given["M"], given["N"], given.choice("side") == "Left"
    a, b, c = _symmetric(given, "A", m if left else n, hermitian), given.matrix("B", m, n), given.matrix("C", m, n)
    return Operation(steps.multiply, (a, b, c) if left else (b, a, c))


def _with_triangle(given: Arguments, routine: steps.Routine) -> Operation:
    m, n, left = given["M"], given["N"], given.choice("side") == "Left"
    a, b = _triangular(given, m if left else n), given.matrix("B", m, n)
    return Operation(routine, (a, b) if left else (a.transposed, b.transposed), beta=0)


def _syrk(given: Arguments, hermitian: bool) -> Operation:
    if given.complex and given.choice("transA") == ("Trans" if hermitian else "ConjTrans"):
        refuse("InvalidValue")
    sides = [_factor(given, name, given["N"], given["K"]) for name in "AB" if name in given]
    routine = steps.rank_2_update if "B" in given else steps.rank_update
    return Operation(routine, (*sides, _symmetric(given, "C", given["N"], hermitian)))


_BY_FAMILIES: dict[str, Callable[[Arguments], Operation]] = {
    "swap": lambda given: Operation(steps.swap, _pair(given), 1, 0),
    "scal sscal": lambda given: Operation(steps.scal, (_forward_x(given),), beta=0),
    "copy": lambda given: Operation(steps.axpby, _pair(given), 1, 0),
    "axpy": lambda given: Operation(steps.axpby, _pair(given), beta=1),
    "dot dotu": lambda given: _dot(given, conjugated=False),
    "dotc": lambda given: _dot(given, conjugated=True),
    "nrm2": _nrm2,
    "asum": _asum,
    "iamax": _iamax,
    "rotg": _rotg,
    "rotmg": _rotmg,
    "rot": lambda given: Operation(steps.rot, _pair(given)),
    "rotm": lambda given: Operation(steps.rotm, (*_pair(given), given.numbers("Param", 5)), 1, 0),
    "gemv gbmv": _gemv,
    "symv sbmv spmv": _symv,
    "trmv tbmv tpmv": _trmv,
    "trsv tbsv tpsv": _trsv,
    "ger geru": lambda given: _ger(given, conjugated=False),
    "gerc": lambda given: _ger(given, conjugated=True),
    "syr spr syr2 spr2": _syr,
    "gemm": _gemm,
    "symm": lambda given: _symm(given, hermitian=False),
    "hemm": lambda given: _symm(given, hermitian=True),
    "trmm": lambda given: _with_triangle(given, steps.multiply_in_place),
    "trsm": lambda given: _with_triangle(given, steps.solve),
    "syrk syr2k": lambda given: _syrk(given, hermitian=False),
    "herk her2k": lambda given: _syrk(given, hermitian=True),
}
OPERATIONS = {family: describe for families, describe in _BY_FAMILIES.items() for family in families.split()}
