"""What expressions are made of, as NumPy computes it. kernels/source.py has the same in OpenCL C."""

import math
from collections.abc import Callable

import numpy as np

from darkcl.graph.core import Array

LARGEST_INT = (1 << 31) - 1


def _to_int(x: Array) -> Array:
    return np.asarray(np.clip(np.nan_to_num(x.astype(np.float64)), -LARGEST_INT - 1, LARGEST_INT)).astype(np.int32)


def _int_divide(a: Array, b: Array) -> Array:
    """Rounds toward zero. Dividing by zero gives zero."""
    return np.asarray((a - np.fmod(a, b)) // b)


def _sort_key(x: Array) -> Array:
    bits = np.asarray(np.where(x != x, np.inf, x + 0), np.float32).view(np.int32)
    return np.asarray(np.where(bits < 0, bits ^ LARGEST_INT, bits))


def _truth(compare: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda a, b: np.asarray(compare(a, b), np.float32)


# Every kernel's source can compute these.
BASIC: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "exp": lambda x: np.exp(np.clip(x, -87, 87)),
    "log": np.log,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "where_positive": lambda test, then, otherwise: np.asarray(np.where(test > 0, then, otherwise)),
}

# Each of these is the function `own_NAME` in functions.h. Comparisons give the floats 1 and 0.
EXTRA: dict[str, Callable[..., Array]] = {
    # Unlike the basic four, these are right over the whole range, at zero, and where the answer is a whole number.
    "full_divide": np.divide,
    "full_exp": np.exp,
    "full_log": np.log,
    "full_sqrt": np.sqrt,
    "erf": lambda x: np.vectorize(math.erf, [x.dtype])(x),
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "round": np.rint,
    "greater": _truth(np.greater),
    "equal": _truth(np.equal),
    # The rest take or give int32, which wraps around. In a kernel, a float variable carries its bits.
    "to_int": _to_int,
    "to_float": lambda x: x.astype(np.float32),
    "sort_key": _sort_key,  # An int that sorts as the float does.
    "int_add": np.add,
    "int_subtract": np.subtract,
    "int_multiply": np.multiply,
    "int_divide": _int_divide,
    "int_power": lambda a, b: np.asarray(np.power(a, np.where(b < 0, b & 1, b)) * ((b >= 0) | (abs(a) == 1))),
    "int_maximum": np.maximum,
    "int_minimum": np.minimum,
    "int_greater": _truth(np.greater),
    "int_equal": _truth(np.equal),
    "int_and": np.bitwise_and,
    "int_or": np.bitwise_or,
    "int_xor": np.bitwise_xor,
}

PRIMITIVES = BASIC | EXTRA
