"""The routines on matrices. A structured one is given by its upper triangle, or with `lower` by its lower one."""

from typing import Any

from darkcl.blas import steps, views
from darkcl.blas.arguments import Arguments, Description, Transpose, factor, flag, oriented
from darkcl.blas.arrays import run
from darkcl.errors import UsageError
from darkcl.kernels.blas.matrix import Matrix


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    trans_a: Transpose = False,
    trans_b: Transpose = False,
) -> Any:
    """c = alpha * a @ b + beta * c. Returns c, which is made if it is None. With beta 0, c is never read.

    For `trans_a` and `trans_b`, True or "T" means the transpose, and "C" the conjugate transpose.
    """
    return run(_general, {"a": a, "b": b, "c": c}, alpha, beta, 2, trans_a, trans_b)


def gemm_batched(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    trans_a: Transpose = False,
    trans_b: Transpose = False,
) -> Any:
    """`gemm` for each matrix of arrays of (batch, rows, columns). A batch of 1 in a or b is broadcast."""
    return run(_general, {"a": a, "b": b, "c": c}, alpha, beta, 3, trans_a, trans_b)


def symm(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    *,
    lower: bool = False,
    right: bool = False,
) -> Any:
    """`gemm` for a symmetric a. With `right`, the product is b @ a."""
    return run(_symmetric, {"a": a, "b": b, "c": c}, alpha, beta, lower, right, False)


def hemm(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    *,
    lower: bool = False,
    right: bool = False,
) -> Any:
    """`symm` for a Hermitian a."""
    return run(_symmetric, {"a": a, "b": b, "c": c}, alpha, beta, lower, right, True)


def syrk(
    a: Any, c: Any = None, alpha: complex = 1.0, beta: complex = 0.0, *, lower: bool = False, trans: Transpose = False
) -> Any:
    """c = alpha * a @ a.T + beta * c, in one triangle. With `trans`, the product is a.T @ a.

    Returns c, which starts from zero if it is None.
    """
    return run(_update, {"a": a, "c": c}, alpha, beta, lower, trans, False)


def herk(
    a: Any, c: Any = None, alpha: float = 1.0, beta: float = 0.0, *, lower: bool = False, trans: Transpose = False
) -> Any:
    """`syrk` with the conjugate transpose, for a Hermitian c."""
    return run(_update, {"a": a, "c": c}, factor("alpha", alpha), factor("beta", beta), lower, trans, True)


def syr2k(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    *,
    lower: bool = False,
    trans: Transpose = False,
) -> Any:
    """c = p + p.T + beta * c, in one triangle, for p = alpha * a @ b.T. With `trans`, p = alpha * a.T @ b.

    Returns c, which starts from zero if it is None.
    """
    return run(_update, {"a": a, "b": b, "c": c}, alpha, beta, lower, trans, False)


def her2k(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: complex = 1.0,
    beta: float = 0.0,
    *,
    lower: bool = False,
    trans: Transpose = False,
) -> Any:
    """`syr2k` with conjugate transposes, for a Hermitian c."""
    return run(_update, {"a": a, "b": b, "c": c}, alpha, factor("beta", beta), lower, trans, True)


def trmm(
    a: Any,
    b: Any,
    alpha: complex = 1.0,
    *,
    lower: bool = False,
    trans: Transpose = False,
    unit: bool = False,
    right: bool = False,
) -> Any:
    """b = alpha * a @ b for a triangular a, or with `right` alpha * b @ a. Returns b.

    With `unit`, the diagonal of a is taken as ones.
    """
    return run(_triangular, {"a": a, "b": b}, alpha, 0, steps.multiply_in_place, lower, trans, unit, right)


def trsm(
    a: Any,
    b: Any,
    alpha: complex = 1.0,
    *,
    lower: bool = False,
    trans: Transpose = False,
    unit: bool = False,
    right: bool = False,
) -> Any:
    """`trmm` with the inverse of a, which is not formed. A singular a gives infinities or NaNs."""
    return run(_triangular, {"a": a, "b": b}, alpha, 0, steps.solve, lower, trans, unit, right)


def _general(given: Arguments, axes: int, trans_a: Transpose, trans_b: Transpose) -> Description:
    a = oriented(given.read("a", given.shape("a", axes)), "trans_a", trans_a)
    b = oriented(given.read("b", given.shape("b", axes)), "trans_b", trans_b)
    (a_batches, m, depth), (b_batches, b_depth, n) = a.shape, b.shape
    batches = b_batches if a_batches == 1 else a_batches
    if depth != b_depth or b_batches not in (batches, 1):
        sides = ("a", trans_a), ("b", trans_b)
        described = (f"{given.shape(name)}{' transposed' * (trans not in (False, 'N'))}" for name, trans in sides)
        raise UsageError("a of shape {} cannot be multiplied by b of shape {}".format(*described))
    return steps.multiply, (a, b, given.output("c", (batches, m, n)[-axes:]))


def _square(given: Arguments, right: bool) -> Matrix:
    """The matrix a, which must fit that side of b."""
    n = given.shape("b", 2)[flag("right", right)]
    return given.read("a", (n, n))


def _symmetric(given: Arguments, lower: bool, right: bool, hermitian: bool) -> Description:
    a = views.symmetric(_square(given, right), flag("lower", lower), hermitian)
    b, c = given.read("b"), given.output("c", given.shape("b"))
    return steps.multiply, (b, a, c) if right else (a, b, c)


def _triangular(
    given: Arguments, routine: steps.Routine, lower: bool, trans: Transpose, unit: bool, right: bool
) -> Description:
    a = oriented(views.triangular(_square(given, right), flag("lower", lower), flag("unit", unit)), "trans", trans)
    b = given.updated("b")
    return routine, (a.transposed, b.transposed) if right else (a, b)


def _update(given: Arguments, lower: bool, trans: Transpose, hermitian: bool) -> Description:
    letter, other = ("C", "T") if hermitian else ("T", "C")
    if trans == other and given.dtype.kind == "c":
        raise UsageError(f'for complex arrays, trans must be False, True, "N" or "{letter}", not {trans!r}')
    stored = [given.read(name, given.shape("a", 2)) for name in given.layouts if name != "c"]
    sides = [oriented(each, "trans", letter if trans == 1 else trans) for each in stored]
    n = sides[0].shape[1]
    c = views.symmetric(given.output("c", (n, n), partly=True), flag("lower", lower), hermitian)
    return steps.rank_update if len(sides) == 1 else steps.rank_2_update, (*sides, c)
