"""The routines. Each takes NumPy arrays or pyopencl arrays, at any strides, and checks them all before any launch."""

from typing import Any, Literal

import numpy as np

from darkcl.blas.arrays import Arrays, Stored, arrays_of
from darkcl.blas.repeats import repeated
from darkcl.errors import UsageError
from darkcl.kernels.blas.ops import Axpby, Matrix, Product, Reduction
from darkcl.kernels.launch import OUTPUT

Transpose = bool | Literal["N", "T", "C"]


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
    return _gemm(2, a, b, c, alpha, beta, trans_a, trans_b)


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
    return _gemm(3, a, b, c, alpha, beta, trans_a, trans_b)


def gemv(a: Any, x: Any, y: Any = None, alpha: complex = 1.0, beta: complex = 0.0, trans: Transpose = False) -> Any:
    """y = alpha * a @ x + beta * y. Returns y, which is made if it is None. With beta 0, y is never read."""
    if repeated((trans,), a, x, y, alpha, beta):
        return y
    arrays, (flips, conjugates) = arrays_of(("y",), optional=True, a=a, x=x, y=y), _transposition("trans", trans)
    _require_axes(2, a=a)
    m, depth = a.shape[::-1] if flips else a.shape
    _require_shape("x", x, (depth,))
    y = _output(arrays, "y", y, (m,), alpha, beta)
    if m and depth and alpha != 0:
        left, right, out = arrays.read(a), arrays.read(x), arrays.written(y, beta != 0)
        matrix = _oriented(left.matrix(0, conjugates), flips)
        op = _product(matrix, right.matrix(1).transposed, out.matrix(OUTPUT).transposed)
        arrays.run(op, (left, right), out, alpha, beta)
        arrays.remember((trans,), a, x, y)
    else:
        _scale(arrays, y, beta)
    return arrays.done(y)


def ger(x: Any, y: Any, a: Any = None, alpha: complex = 1.0, conjugate: bool = False) -> Any:
    """a += alpha * outer(x, y), with y conjugated if asked. Returns a, which starts from zero if it is None."""
    arrays, beta = arrays_of(("a",), optional=True, x=x, y=y, a=a), int(a is not None)
    _require_axes(1, x=x, y=y)
    a = _output(arrays, "a", a, (x.size, y.size), alpha, beta)
    if a.size:
        left, right, out = arrays.read(x), arrays.read(y), arrays.written(a, beta != 0)
        op = _product(left.matrix(0).transposed, right.matrix(1, bool(conjugate)), out.matrix(OUTPUT))
        arrays.run(op, (left, right), out, alpha, beta)
    return arrays.done(a)


def axpy(x: Any, y: Any, alpha: complex = 1.0) -> Any:
    """y += alpha * x, for arrays of one shape with up to three axes. Returns y."""
    arrays = _alike(("y",), x=x, y=y)
    if arrays.factor("alpha", alpha) != 0 and y.size:
        _axpby(arrays, arrays.read(x), arrays.written(y, True), alpha, 1)
    return arrays.done(y)


def scal(x: Any, alpha: complex) -> Any:
    """x *= alpha. Returns x."""
    arrays = _alike(("x",), x=x)
    arrays.factor("alpha", alpha)
    if x.size:
        stored = arrays.written(x, True)
        _axpby(arrays, stored, stored, alpha, 0)
    return arrays.done(x)


def copy(x: Any, y: Any = None) -> Any:
    """y = x. Returns y, which is made if it is None."""
    arrays = _alike(("y",), optional=True, x=x, y=y)
    y = arrays.new(x.shape) if y is None else y
    if y.size:
        _axpby(arrays, arrays.read(x), arrays.written(y, False), 1, 0)
    return arrays.done(y)


def swap(x: Any, y: Any) -> tuple[Any, Any]:
    """Exchange the values of x and y. Returns both."""
    arrays = _alike(("x", "y"), x=x, y=y)
    if x.size:
        first, second = arrays.written(x, True), arrays.written(y, True)
        spare = arrays.written(arrays.new(x.shape), False)
        for source, destination in ((first, spare), (second, first), (spare, second)):
            _axpby(arrays, source, destination, 1, 0)
    return arrays.done(x), y


def dot(x: Any, y: Any, conjugate: bool = False) -> Any:
    """The sum of x * y, with x conjugated if asked: a NumPy scalar, or a pyopencl array with no axes."""
    arrays = arrays_of((), x=x, y=y)
    _require_axes(1, x=x)
    _require_shape("y", y, x.shape)
    total = arrays.new(())
    if x.size:
        left, right, out = arrays.read(x), arrays.read(y), arrays.written(total, False)
        op = _product(left.matrix(0, bool(conjugate)), right.matrix(1).transposed, out.matrix(OUTPUT))
        arrays.run(op, (left, right), out)
    else:
        _scale(arrays, total, 0)
    return arrays.done(total)


def nrm2(x: Any) -> Any:
    """The Euclidean norm. No square overflows or underflows on the way."""
    return _reduce("norm", x)


def asum(x: Any) -> Any:
    """The sum of |real| + |imaginary|."""
    return _reduce("sum", x)


def iamax(x: Any) -> Any:
    """The first index, from 0, of the largest |real| + |imaginary|, as an int32. It is 0 for an empty x."""
    return _reduce("largest", x)


def _gemm(axes: int, a: Any, b: Any, c: Any, alpha: complex, beta: complex, trans_a: object, trans_b: object) -> Any:
    if repeated(options := (axes, trans_a, trans_b), a, b, c, alpha, beta):
        return c
    arrays = arrays_of(("c",), optional=True, a=a, b=b, c=c)
    (flips_a, conjugates_a), (flips_b, conjugates_b) = (
        _transposition("trans_a", trans_a),
        _transposition("trans_b", trans_b),
    )
    _require_axes(axes, a=a, b=b)
    (m, depth), (b_depth, n) = (x.shape[:-3:-1] if flips else x.shape[-2:] for x, flips in ((a, flips_a), (b, flips_b)))
    batch = b.shape[:-2] if a.shape[:-2] == (1,) else a.shape[:-2]
    if depth != b_depth or b.shape[:-2] not in (batch, (1,)):
        described = (f"{x.shape}{' transposed' * flips}" for x, flips in ((a, flips_a), (b, flips_b)))
        raise UsageError("a of shape {} cannot be multiplied by b of shape {}".format(*described))
    c = _output(arrays, "c", c, (*batch, m, n), alpha, beta)
    if c.size and depth and alpha != 0:
        left, right, out = arrays.read(a), arrays.read(b), arrays.written(c, beta != 0)
        sides = _oriented(left.matrix(0, conjugates_a), flips_a), _oriented(right.matrix(1, conjugates_b), flips_b)
        arrays.run(_product(*sides, out.matrix(OUTPUT)), (left, right), out, alpha, beta)
        arrays.remember(options, a, b, c)
    else:
        _scale(arrays, c, beta)
    return arrays.done(c)


def _product(a: Matrix, b: Matrix, c: Matrix) -> Product:
    """The kernels need c to be row-major or a single column. Any other c is computed as c.T = b.T @ a.T."""
    batches, m, n = c.shape
    if batches > 1:
        a, b = (side._replace(shape=(batches, *side.shape[1:])) for side in (a, b))
    if n > 1 and (m == 1 or not c.by_rows):
        return Product(b.transposed, a.transposed, c.transposed)
    return Product(a, b, c)


def _axpby(arrays: Arrays, x: Stored, c: Stored, alpha: complex, beta: complex, layers: int = 1) -> None:
    source, destination = x.matrix(0), c.matrix(OUTPUT)
    _, rows, columns = destination.shape
    flips = rows > 1 and (columns == 1 or not destination.by_rows)
    arrays.run(Axpby(_oriented(source, flips), _oriented(destination, flips), layers), (x,), c, alpha, beta)


def _scale(arrays: Arrays, array: Any, beta: complex) -> None:
    """array *= beta. A product has nothing else to do if its alpha or inner dimension is 0."""
    if array.size:
        stored = arrays.written(array, beta != 0)
        _axpby(arrays, stored, stored, 0, beta, layers=0)


def _reduce(kind: Literal["norm", "sum", "largest"], x: Any) -> Any:
    arrays = arrays_of((), x=x)
    _require_axes(1, x=x)
    if not x.size:  # An empty vector gives the same answer as a single zero.
        source = arrays.written(arrays.new((1,)), False)
        _axpby(arrays, source, source, 0, 0, layers=0)
    else:
        source = arrays.read(x)
    answer = arrays.new((), np.int32 if kind == "largest" else np.finfo(x.dtype).dtype)
    out = arrays.written(answer, False)
    arrays.run(Reduction(kind, source.matrix(0), out.matrix(OUTPUT)), (source,), out)
    return arrays.done(answer)


def _oriented(matrix: Matrix, flips: bool) -> Matrix:
    return matrix.transposed if flips else matrix


def _transposition(name: str, value: object) -> tuple[bool, bool]:
    """Whether to transpose, and whether to conjugate."""
    if not isinstance(value, bool | int | np.bool_ | str) or value not in (False, True, "N", "T", "C"):
        raise UsageError(f'{name} must be False, True, "N", "T" or "C", not {value!r}')
    return value not in (False, "N"), value == "C"


def _alike(outputs: tuple[str, ...], **given: Any) -> Arrays:
    arrays, x = arrays_of(outputs, **given), given["x"]
    if len(x.shape) > 3:
        raise UsageError(f"x may have up to 3 axes, not the shape {x.shape}")
    if given.get("y") is not None:
        _require_shape("y", given["y"], x.shape)
    return arrays


def _output(arrays: Arrays, name: str, given: Any, shape: tuple[int, ...], alpha: object, beta: object) -> Any:
    arrays.factor("alpha", alpha)
    if arrays.factor("beta", beta) != 0 and given is None:
        raise UsageError(f"beta is not 0, so {name} must be given")
    if given is None:
        return arrays.new(shape)
    _require_shape(name, given, shape)
    return given


def _require_axes(count: int, **given: Any) -> None:
    for name, array in given.items():
        if len(array.shape) != count:
            raise UsageError(
                f"{name} must have {count} {'axis' if count == 1 else 'axes'}, not the shape {array.shape}"
            )


def _require_shape(name: str, array: Any, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise UsageError(f"{name} must have the shape {shape}, not {array.shape}")
