"""Arithmetic, activations, comparisons and casts."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Literal, TypeGuard

import numpy as np

from darkcl.frontends.onnx.arrays.formulas import (
    BOOL,
    FLOAT,
    INFINITY,
    arithmetic,
    as_int,
    cast,
    checked,
    compare,
    formula,
    from_int,
    is_wide,
    may_not_fit,
    require_same_type,
    softplus,
    where,
)
from darkcl.frontends.onnx.arrays.layers import scale_and_shift
from darkcl.frontends.onnx.arrays.values import Computed, Value, builder_of
from darkcl.frontends.onnx.operators.registry import operator
from darkcl.frontends.onnx.reader import type_of
from darkcl.graph.activations import ACTIVATIONS, logistic
from darkcl.graph.core import Array
from darkcl.graph.expression import Expr, apply, exp, maximum, minimum, where_positive

_ONE, _ZERO = np.ones((), FLOAT), np.zeros((), FLOAT)
_NAN = apply("subtract", INFINITY, INFINITY)

erf, tanh, floor, sqrt, log, full_exp, atan, divide, equal, greater = (
    partial(apply, name)
    for name in (
        *("erf", "tanh", "floor", "full_sqrt", "full_log", "full_exp", "atan", "full_divide", "equal", "greater"),
    )
)


def absolute(x: Expr) -> Expr:
    return maximum(x, -x)


def clamp(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    return minimum(maximum(x, low), high)


def _sign(x: Expr) -> Expr:
    return greater(x, 0) - greater(0, x)


def _truncate(x: Expr) -> Expr:
    return where_positive(x, floor(x), -floor(-x))


def _sinh(x: Expr) -> Expr:
    return tanh(x) * (full_exp(x) + full_exp(-x)) * 0.5


def log1p(x: Expr) -> Expr:
    return where_positive(absolute(x) - 0.01, log(1 + x), x * (1 - x * (0.5 - x * (1 / 3))))


def of_floats(function: Callable[..., Expr], x: Value, *others: Value | float) -> Value:
    if x.dtype.kind != "f":
        raise NotImplementedError(f"this operator on {x.dtype}")
    return formula(function, x, *others)


_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    **{"Sigmoid": logistic, "Tanh": tanh, "Erf": erf, "Exp": full_exp, "Log": log, "Sqrt": sqrt, "Floor": floor},
    **{"Softplus": softplus, "Mish": ACTIVATIONS["mish"], "Atan": atan, "Sinh": _sinh},
    **{name: partial(apply, name.lower()) for name in ("Sin", "Cos", "Round")},
    "Ceil": lambda x: -floor(-x),
    "Reciprocal": lambda x: divide(1, x),
    "Softsign": lambda x: x / (1 + absolute(x)),
    "HardSwish": lambda x: x * clamp(x * (1 / 6) + 0.5, 0, 1),
    "Tan": lambda x: divide(apply("sin", x), apply("cos", x)),
    "Asin": lambda x: atan(divide(x, sqrt((1 - x) * (1 + x)))),
    "Acos": lambda x: 2 * atan(sqrt(divide(1 - x, 1 + x))),
    "Cosh": lambda x: (full_exp(x) + full_exp(-x)) * 0.5,
    "Asinh": lambda x: _sign(x) * log1p(absolute(x) + x * x / (1 + sqrt(1 + x * x))),
    "Acosh": lambda x: log(x + sqrt((x - 1) * (x + 1))),
    "Atanh": lambda x: 0.5 * log1p(divide(2 * x, 1 - x)),
}


def _register(name: str, function: Callable[[Expr], Expr]) -> None:
    operator(name)(lambda x: of_floats(function, x))


for _name, _function in _FUNCTIONS.items():
    _register(_name, _function)


def _number(value: float, like: Value) -> Value:
    return np.asarray(value, like.dtype)


@operator("Relu")
def relu(x: Value) -> Value:
    return arithmetic("maximum", x, _number(0, x))


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return of_floats(lambda v: (maximum if alpha <= 1 else minimum)(v, v * alpha), x)


@operator("PRelu")
def parametric_relu(x: Value, slope: Value) -> Value:
    return of_floats(lambda v, s: where_positive(v, v, v * s), x, slope)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return of_floats(lambda v: where_positive(greater(v, alpha), v, 0), x)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return selu(x, alpha=alpha, gamma=1)


@operator("Selu")
def selu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return of_floats(lambda v: gamma * (maximum(v, 0) + alpha * (exp(minimum(v, 0)) - 1)), x)


@operator("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return of_floats(lambda v: maximum(v, 0) + minimum(alpha * (exp(minimum(v, 0) * (1 / alpha)) - 1), 0), x)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return of_floats(lambda v: clamp(v * alpha + beta, 0, 1), x)


@operator("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return of_floats(lambda v: v * logistic(v if alpha == 1 else v * alpha), x)


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return swish(x, alpha=alpha)


@operator("Gelu", "com.microsoft.Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    if approximate == "tanh":
        return of_floats(lambda v: v * logistic(v * (v * v * 0.044715 + 1) * (8 / math.pi) ** 0.5), x)
    return of_floats(lambda v: v * (erf(v * 0.5**0.5) * 0.5 + 0.5), x)


@operator("com.microsoft.BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return gelu(add(x, bias))


@operator("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return gelu(x if bias is None else add(x, bias), approximate="tanh")


@operator("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return of_floats(lambda v: where_positive(greater(absolute(v), lambd), v - _sign(v) * bias, 0), x)


@operator("Clip")
def clip(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    for name, bound in (("maximum", min), ("minimum", max)):
        if isinstance(bound, np.ndarray) and may_not_fit(bound.dtype) and isinstance(x, Computed):
            bound = np.asarray(bound.astype(float).clip(-(1 << 31), (1 << 31) - 1))  # No value is beyond that.
        x = x if bound is None else arithmetic(name, x, cast(bound, x.dtype))
    return x


def _folded(x: Value, scale: Value = _ONE, shift: Value = _ZERO) -> Value | None:
    return None if isinstance(scale, Computed) or isinstance(shift, Computed) else scale_and_shift(x, scale, shift)


@operator("Add")
def add(a: Value, b: Value) -> Value:
    return _folded(a, shift=b) or _folded(b, shift=a) or arithmetic("add", a, b)


@operator("Sub")
def subtract(a: Value, b: Value) -> Value:
    return (_folded(a, shift=np.asarray(-b)) if _is_float_constant(b) else None) or arithmetic("subtract", a, b)


@operator("Mul")
def multiply(a: Value, b: Value) -> Value:
    return _folded(a, scale=b) or _folded(b, scale=a) or arithmetic("multiply", a, b)


@operator("Div")
def quotient(a: Value, b: Value) -> Value:
    if isinstance(b, np.ndarray) and b.dtype.kind in "iu" and not b.all():
        raise ZeroDivisionError("an integer is divided by zero")
    return (_folded(a, np.asarray(1 / b.astype(FLOAT))) if _is_float_constant(b) else None) or arithmetic(
        "divide", a, b
    )


def _is_float_constant(x: Value) -> TypeGuard[Array]:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


@operator("Neg")
def negate(x: Value) -> Value:
    return formula(lambda v: -v, x) if x.dtype.kind == "f" else arithmetic("subtract", _number(0, x), x)


@operator("Abs")
def magnitude(x: Value) -> Value:
    return x if x.dtype.kind == "u" else arithmetic("maximum", x, negate(x))


@operator("Sign")
def sign(x: Value) -> Value:
    return formula(lambda v: as_int(_sign(v)) if is_wide(x.dtype) else _sign(v), cast(x, FLOAT), dtype=x.dtype)


@operator("Mod")
def remainder(a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    require_same_type(a, b)
    dtype = a.dtype
    if not builder_of(a, b):
        return np.asarray((np.fmod if fmod else np.mod)(np.asarray(a), np.asarray(b)))

    def of_reals(x: Expr, y: Expr) -> Expr:
        times = _truncate(divide(x, y))
        rest = where_positive(equal(times, 0), x, x - times * y)
        return rest if fmod else where_positive(-rest * y, rest + y, rest)

    def of_integers(x: Expr, y: Expr) -> Expr:
        x, y = as_int(x, dtype), as_int(y, dtype)
        rest = apply("int_subtract", x, apply("int_multiply", apply("int_divide", x, y), y))
        opposite = apply("to_float", rest) * apply("to_float", y) * -1
        return from_int(rest if fmod else where_positive(opposite, apply("int_add", rest, y), rest), dtype)

    return formula(of_reals if dtype.kind == "f" else of_integers, a, b)


@operator("Pow")
def power(x: Value, exponent: Value) -> Value:
    if not builder_of(x, exponent):
        return np.asarray(np.power(np.asarray(x), np.asarray(exponent))).astype(x.dtype)
    number = exponent.item() if isinstance(exponent, np.ndarray) and exponent.size == 1 else None
    if x.dtype.kind == "f" and number in (1, 2, 3, 4, 0.5) and exponent.ndim <= x.ndim:
        return formula(lambda v: sqrt(v) if number == 0.5 else reduce(Expr.__mul__, [v] * int(number)), x)

    def of_reals(v: Expr, e: Expr) -> Expr:
        size = where_positive(equal(e, 0), 1, full_exp(e * log(absolute(v))))
        of_negative = where_positive(equal(e, floor(e)), 1 - 2 * (e - 2 * floor(e * 0.5)), _NAN)
        return size * where_positive(-v, of_negative, 1)

    real = cast(exponent, FLOAT)
    result = formula(of_reals, cast(x, FLOAT), real)
    if x.dtype.kind == "f":
        return cast(result, x.dtype)

    def of_integers(v: Expr, e: Expr, rough: Expr) -> Expr:
        whole = apply("int_power", as_int(v, x.dtype), as_int(e))
        return from_int(where_positive(equal(e, floor(e)), whole, as_int(rough)), x.dtype)

    exact = formula(of_integers, x, real, result)
    return checked(exact, result) if may_not_fit(x.dtype) else exact


@operator("Sum")
def total(*values: Value) -> Value:
    return reduce(add, values)


@operator("Mean")
def average(*values: Value) -> Value:
    return of_floats(lambda v: v * (1 / len(values)), total(*values))


@operator("Max")
def largest(*values: Value) -> Value:
    return reduce(partial(arithmetic, "maximum"), values)


@operator("Min")
def smallest(*values: Value) -> Value:
    return reduce(partial(arithmetic, "minimum"), values)


@operator("Not")
def logical_not(x: Value) -> Value:
    return formula(lambda v: 1 - v, x)


operator("And")(lambda a, b: formula(minimum, a, b))
operator("Or")(lambda a, b: formula(maximum, a, b))
operator("Xor")(lambda a, b: logical_not(compare("equal", a, b)))
operator("Equal")(lambda a, b: compare("equal", a, b))
operator("Greater")(lambda a, b: compare("greater", a, b))
operator("Less")(lambda a, b: compare("greater", b, a))
operator("GreaterOrEqual")(lambda a, b: formula(maximum, compare("greater", a, b), compare("equal", a, b)))
operator("LessOrEqual")(lambda a, b: formula(maximum, compare("greater", b, a), compare("equal", a, b)))
operator("IsNaN")(lambda x: logical_not(compare("equal", x, x)))
operator("BitwiseAnd")(lambda a, b: arithmetic("and", a, b))
operator("BitwiseOr")(lambda a, b: arithmetic("or", a, b))
operator("BitwiseXor")(lambda a, b: arithmetic("xor", a, b))
operator("Where")(where)


@operator("IsInf")
def is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    above, below = bool(detect_positive), bool(detect_negative)
    return formula(lambda v: equal(v, INFINITY) * above + equal(v, -INFINITY) * below, x, dtype=BOOL)


@operator("Cast")
def cast_to(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two attributes concern only 8-bit floats."""
    return cast(x, type_of(to))


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, like.dtype)
