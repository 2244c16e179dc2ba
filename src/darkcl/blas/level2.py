"""The routines on a matrix and vectors.

A structured matrix is given by its upper triangle, or with `lower` by its lower one. In band storage, entry (i, j) is
a[above + i - j, j], where `above` diagonals lie above the main one. In packed storage, the triangle's columns lie end
to end in a vector.
"""

from numbers import Integral
from typing import Any, Literal

from darkcl.blas import steps, views
from darkcl.blas.arguments import Arguments, Description, Transpose, factor, flag, oriented
from darkcl.blas.arrays import run
from darkcl.errors import UsageError
from darkcl.kernels.blas.matrix import Matrix

Storage = Literal["full", "band", "packed"]


def gemv(a: Any, x: Any, y: Any = None, alpha: complex = 1.0, beta: complex = 0.0, trans: Transpose = False) -> Any:
    """y = alpha * a @ x + beta * y. Returns y, which is made if it is None. With beta 0, y is never read."""
    return run(_general, {"a": a, "x": x, "y": y}, alpha, beta, trans)


def gbmv(
    a: Any,
    x: Any,
    y: Any = None,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    trans: Transpose = False,
    *,
    below: int,
    rows: int | None = None,
) -> Any:
    """`gemv` in band storage. The matrix has `below` diagonals under the main one, and is square without `rows`."""
    return run(_general_band, {"a": a, "x": x, "y": y}, alpha, beta, trans, below, rows)


def ger(x: Any, y: Any, a: Any = None, alpha: complex = 1.0, conjugate: bool = False) -> Any:
    """a += alpha * outer(x, y), with y conjugated if asked. Returns a, which starts from zero if it is None."""
    return run(_outer, {"x": x, "y": y, "a": a}, alpha, int(a is not None), bool(conjugate))


def symv(a: Any, x: Any, y: Any = None, alpha: complex = 1.0, beta: complex = 0.0, *, lower: bool = False) -> Any:
    """`gemv` for a symmetric matrix."""
    return run(_symmetric, {"a": a, "x": x, "y": y}, alpha, beta, "full", lower, False)


def hemv(a: Any, x: Any, y: Any = None, alpha: complex = 1.0, beta: complex = 0.0, *, lower: bool = False) -> Any:
    """`gemv` for a Hermitian matrix."""
    return run(_symmetric, {"a": a, "x": x, "y": y}, alpha, beta, "full", lower, True)


def sbmv(a: Any, x: Any, y: Any = None, alpha: complex = 1.0, beta: complex = 0.0, *, lower: bool = False) -> Any:
    """`gemv` for a symmetric matrix in band storage."""
    return run(_symmetric, {"a": a, "x": x, "y": y}, alpha, beta, "band", lower, False)


def hbmv(a: Any, x: Any, y: Any = None, alpha: complex = 1.0, beta: complex = 0.0, *, lower: bool = False) -> Any:
    """`gemv` for a Hermitian matrix in band storage."""
    return run(_symmetric, {"a": a, "x": x, "y": y}, alpha, beta, "band", lower, True)


def spmv(a: Any, x: Any, y: Any = None, alpha: complex = 1.0, beta: complex = 0.0, *, lower: bool = False) -> Any:
    """`gemv` for a symmetric matrix in packed storage."""
    return run(_symmetric, {"a": a, "x": x, "y": y}, alpha, beta, "packed", lower, False)


def hpmv(a: Any, x: Any, y: Any = None, alpha: complex = 1.0, beta: complex = 0.0, *, lower: bool = False) -> Any:
    """`gemv` for a Hermitian matrix in packed storage."""
    return run(_symmetric, {"a": a, "x": x, "y": y}, alpha, beta, "packed", lower, True)


def trmv(a: Any, x: Any, *, lower: bool = False, trans: Transpose = False, unit: bool = False) -> Any:
    """x = a @ x, for a triangular matrix. With `unit`, its diagonal is taken as ones. Returns x."""
    return run(_triangular, {"a": a, "x": x}, 1, 0, steps.multiply_in_place, "full", lower, trans, unit)


def tbmv(a: Any, x: Any, *, lower: bool = False, trans: Transpose = False, unit: bool = False) -> Any:
    """`trmv` in band storage."""
    return run(_triangular, {"a": a, "x": x}, 1, 0, steps.multiply_in_place, "band", lower, trans, unit)


def tpmv(a: Any, x: Any, *, lower: bool = False, trans: Transpose = False, unit: bool = False) -> Any:
    """`trmv` in packed storage."""
    return run(_triangular, {"a": a, "x": x}, 1, 0, steps.multiply_in_place, "packed", lower, trans, unit)


def trsv(a: Any, x: Any, *, lower: bool = False, trans: Transpose = False, unit: bool = False) -> Any:
    """x = inv(a) @ x, for a triangular matrix. With `unit`, its diagonal is taken as ones. Returns x."""
    return run(_triangular, {"a": a, "x": x}, 1, 0, steps.solve, "full", lower, trans, unit)


def tbsv(a: Any, x: Any, *, lower: bool = False, trans: Transpose = False, unit: bool = False) -> Any:
    """`trsv` in band storage."""
    return run(_triangular, {"a": a, "x": x}, 1, 0, steps.solve, "band", lower, trans, unit)


def tpsv(a: Any, x: Any, *, lower: bool = False, trans: Transpose = False, unit: bool = False) -> Any:
    """`trsv` in packed storage."""
    return run(_triangular, {"a": a, "x": x}, 1, 0, steps.solve, "packed", lower, trans, unit)


def syr(x: Any, a: Any = None, alpha: complex = 1.0, *, lower: bool = False) -> Any:
    """a += alpha * outer(x, x), in one triangle. Returns a, which starts from zero if it is None."""
    return run(_update, {"x": x, "a": a}, alpha, int(a is not None), "full", lower, False)


def her(x: Any, a: Any = None, alpha: float = 1.0, *, lower: bool = False) -> Any:
    """`syr` for a Hermitian matrix: a += alpha * outer(x, conj(x))."""
    return run(_update, {"x": x, "a": a}, factor("alpha", alpha), int(a is not None), "full", lower, True)


def spr(x: Any, a: Any = None, alpha: complex = 1.0, *, lower: bool = False) -> Any:
    """`syr` in packed storage."""
    return run(_update, {"x": x, "a": a}, alpha, int(a is not None), "packed", lower, False)


def hpr(x: Any, a: Any = None, alpha: float = 1.0, *, lower: bool = False) -> Any:
    """`her` in packed storage."""
    return run(_update, {"x": x, "a": a}, factor("alpha", alpha), int(a is not None), "packed", lower, True)


def syr2(x: Any, y: Any, a: Any = None, alpha: complex = 1.0, *, lower: bool = False) -> Any:
    """a += p + p.T, in one triangle, for p = alpha * outer(x, y). Returns a, which starts from zero if it is None."""
    return run(_update, {"x": x, "y": y, "a": a}, alpha, int(a is not None), "full", lower, False)


def her2(x: Any, y: Any, a: Any = None, alpha: complex = 1.0, *, lower: bool = False) -> Any:
    """`syr2` for a Hermitian matrix: a += p + conj(p.T), for p = alpha * outer(x, conj(y))."""
    return run(_update, {"x": x, "y": y, "a": a}, alpha, int(a is not None), "full", lower, True)


def spr2(x: Any, y: Any, a: Any = None, alpha: complex = 1.0, *, lower: bool = False) -> Any:
    """`syr2` in packed storage."""
    return run(_update, {"x": x, "y": y, "a": a}, alpha, int(a is not None), "packed", lower, False)


def hpr2(x: Any, y: Any, a: Any = None, alpha: complex = 1.0, *, lower: bool = False) -> Any:
    """`her2` in packed storage."""
    return run(_update, {"x": x, "y": y, "a": a}, alpha, int(a is not None), "packed", lower, True)


def _times_x(given: Arguments, a: Matrix) -> Description:
    _, rows, columns = a.shape
    return steps.multiply, (a, given.read("x", (columns,)).transposed, given.output("y", (rows,)).transposed)


def _general(given: Arguments, trans: Transpose) -> Description:
    return _times_x(given, oriented(given.read("a", given.shape("a", 2)), "trans", trans))


def _general_band(given: Arguments, trans: Transpose, below: int, rows: int | None) -> Description:
    diagonals, columns = given.shape("a", 2)
    if not isinstance(below, Integral) or not 0 <= below < diagonals:
        raise UsageError(f"below must be a whole number that is less than the {diagonals} rows of a, not {below!r}")
    if rows is not None and (not isinstance(rows, Integral) or rows < 0):
        raise UsageError(f"rows must be a whole number, not {rows!r}")
    a = views.band(given.read("a"), columns if rows is None else int(rows), int(below), diagonals - 1 - int(below))
    return _times_x(given, oriented(a, "trans", trans))


def _outer(given: Arguments, conjugate: bool) -> Description:
    x, y, shape = given.read("x"), given.read("y"), given.shape("x", 1) + given.shape("y", 1)
    return steps.multiply, (x.transposed, y.conjugate() if conjugate else y, given.output("a", shape))


def _stored_shape(storage: Storage, n: int) -> tuple[int, ...]:
    return (n * (n + 1) // 2,) if storage == "packed" else (n, n)


def _square(stored: Matrix, storage: Storage, n: int, lower: bool) -> Matrix:
    if storage == "band":
        others = stored.shape[1] - 1
        return views.band(stored, n, others, 0) if lower else views.band(stored, n, 0, others)
    return views.packed(stored.transposed, n, lower) if storage == "packed" else stored


def _read_square(given: Arguments, storage: Storage, lower: bool) -> Matrix:
    """The matrix a, which has as many columns as x has numbers."""
    (n,) = given.shape("x", 1)
    shape = (max(1, given.shape("a", 2)[0]), n) if storage == "band" else _stored_shape(storage, n)
    return _square(given.read("a", shape), storage, n, flag("lower", lower))


def _symmetric(given: Arguments, storage: Storage, lower: bool, hermitian: bool) -> Description:
    return _times_x(given, views.symmetric(_read_square(given, storage, lower), lower, hermitian))


def _triangular(
    given: Arguments, routine: steps.Routine, storage: Storage, lower: bool, trans: Transpose, unit: bool
) -> Description:
    a = views.triangular(_read_square(given, storage, lower), lower, flag("unit", unit))
    return routine, (oriented(a, "trans", trans), given.updated("x").transposed)


def _update(given: Arguments, storage: Storage, lower: bool, hermitian: bool) -> Description:
    (n,) = given.shape("x", 1)
    vectors = [given.read(name, (n,)).transposed for name in given.layouts if name != "a"]
    a = _square(given.output("a", _stored_shape(storage, n), partly=True), storage, n, flag("lower", lower))
    routine = steps.rank_update if len(vectors) == 1 else steps.rank_2_update
    return routine, (*vectors, views.symmetric(a, lower, hermitian))
