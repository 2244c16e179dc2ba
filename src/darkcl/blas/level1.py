"""The routines on vectors, and the plane rotations."""

from typing import Any

import numpy as np

from darkcl.blas import steps
from darkcl.blas.arguments import Arguments, Description, factor
from darkcl.blas.arrays import run
from darkcl.errors import UsageError


def axpy(x: Any, y: Any, alpha: complex = 1.0) -> Any:
    """y += alpha * x, for arrays of one shape with up to three axes. Returns y."""
    return run(_axpy, {"x": x, "y": y}, alpha, 1)


def scal(x: Any, alpha: complex) -> Any:
    """x *= alpha. Returns x."""
    return run(_scal, {"x": x}, alpha)


def copy(x: Any, y: Any = None) -> Any:
    """y = x. Returns y, which is made if it is None."""
    return run(_copy, {"x": x, "y": y})


def swap(x: Any, y: Any) -> tuple[Any, Any]:
    """Exchange the values of x and y. Returns both."""
    return run(_pair, {"x": x, "y": y}, 1, 0, steps.swap)[0], y


def dot(x: Any, y: Any, conjugate: bool = False) -> Any:
    """The sum of x * y, with x conjugated if asked: a NumPy scalar, or a pyopencl array with no axes."""
    return run(_dot, {"x": x, "y": y, "answer": None}, 1, 0, bool(conjugate))


def nrm2(x: Any) -> Any:
    """The Euclidean norm. No square overflows or underflows on the way."""
    return run(_reduce, {"x": x, "answer": None}, 1, 0, "norm")


def asum(x: Any) -> Any:
    """The sum of |real| + |imaginary|."""
    return run(_reduce, {"x": x, "answer": None}, 1, 0, "sum")


def iamax(x: Any) -> Any:
    """The first index, from 0, of the largest |real| + |imaginary|, as an int32. It is 0 for an empty x."""
    return run(_reduce, {"x": x, "answer": None}, 1, 0, "largest")


def rot(x: Any, y: Any, c: float, s: complex) -> tuple[Any, Any]:
    """x, y = c * x + s * y, c * y - conj(s) * x. Returns both."""
    return run(_pair, {"x": x, "y": y}, factor("c", c), factor("s", s, np.iscomplexobj(x)), steps.rot)[0], y


def rotg(a: Any, b: Any) -> tuple[Any, Any]:
    """Returns the c and s with which `rot` turns (a, b) into (r, 0). a becomes r, and a real b becomes BLAS's z.

    a and b are arrays with no axes, or vectors of many such numbers.
    """
    c, s = run(_rotg, {"a": a, "b": b, "c": None, "s": None})
    return c, s


def rotm(x: Any, y: Any, param: Any) -> tuple[Any, Any]:
    """Apply a modified rotation to real x and y. `param` is an array of five numbers from `rotmg`. Returns x and y."""
    return run(_rotm, {"x": x, "y": y, "param": param})[0], y


def rotmg(d1: Any, d2: Any, x1: Any, y1: Any, param: Any = None) -> Any:
    """Returns the `param` of the modified rotation that zeroes y1, and updates d1, d2 and x1.

    The four are real arrays with no axes. If they are vectors, `param` has a column for each position.
    """
    return run(_rotmg, {"d1": d1, "d2": d2, "x1": x1, "y1": y1, "param": param})


def _shape(given: Arguments, name: str, most_axes: int) -> tuple[int, ...]:
    if len(shape := given.shape(name)) > most_axes:
        axes = "axis" if most_axes == 1 else "axes"
        raise UsageError(f"{name} may have up to {most_axes} {axes}, not the shape {shape}")
    return shape


def _require_real(given: Arguments) -> None:
    if given.dtype.kind == "c":
        raise UsageError(f"a modified rotation needs real arrays, not {given.dtype}")


def _axpy(given: Arguments) -> Description:
    return steps.axpby, (given.read("x"), given.updated("y", _shape(given, "x", 3)))


def _scal(given: Arguments) -> Description:
    return steps.scal, (given.updated("x", _shape(given, "x", 3)),)


def _copy(given: Arguments) -> Description:
    return steps.axpby, (given.read("x"), given.output("y", _shape(given, "x", 3)))


def _pair(given: Arguments, routine: steps.Routine) -> Description:
    return routine, (given.updated("x"), given.updated("y", _shape(given, "x", 3)))


def _dot(given: Arguments, conjugate: bool) -> Description:
    x, y = given.read("x"), given.read("y", given.shape("x", 1))
    return steps.multiply, (x.conjugate() if conjugate else x, y.transposed, given.output("answer", ()))


def _reduce(given: Arguments, kind: Any) -> Description:
    x, dtype = given.read("x", given.shape("x", 1)), np.int32 if kind == "largest" else np.finfo(given.dtype).dtype
    return steps.Reduce(kind), (x.transposed, given.output("answer", (), dtype))


def _rotg(given: Arguments) -> Description:
    shape, real = _shape(given, "a", 1), np.finfo(given.dtype).dtype
    a, b = given.updated("a"), given.updated("b", shape)
    return steps.rotg, (a, b, given.output("c", shape, real), given.output("s", shape))


def _rotm(given: Arguments) -> Description:
    _require_real(given)
    routine, pair = _pair(given, steps.rotm)
    return routine, (*pair, given.read("param", (5,)).transposed)


def _rotmg(given: Arguments) -> Description:
    _require_real(given)
    shape = _shape(given, "d1", 1)
    numbers = (*(given.updated(name, shape) for name in ("d1", "d2", "x1")), given.read("y1", shape))
    param = given.output("param", (5, *shape), partly=True)
    return steps.rotmg, (*numbers, param if shape else param.transposed)
