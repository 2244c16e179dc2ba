"""Activation functions as expressions, under the names that Darknet gives them."""

from collections.abc import Callable

from darkcl.graph.expression import IDENTITY, Expr, apply, exp, maximum, minimum, where_positive

# These are all max(x, slope * x), so one compiled kernel serves them with the slope as an argument.
SLOPES = {"linear": 1.0, "relu": 0.0, "leaky": 0.1, "revleaky": 0.1, "relie": 0.01}


def logistic(x: Expr) -> Expr:
    return 1 / (exp(-x) + 1)


def tanh(x: Expr) -> Expr:
    # The Raspberry Pi's built-in tanh is wrong, so no kernel calls one.
    return 2 * logistic(2 * x) - 1


def _mish(x: Expr) -> Expr:
    # x * tanh(log(1 + e^x)), with one exp and one division.
    e = exp(minimum(x, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))


def _stair(x: Expr) -> Expr:
    steps = apply("floor", x * 0.5)
    return steps + maximum(x - 2 * steps - 1, 0)


def _rectifier(slope: float) -> Callable[[Expr], Expr]:
    return lambda x: x if slope == 1 else maximum(x, x * slope if slope else 0)


ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    **{name: _rectifier(slope) for name, slope in SLOPES.items()},
    "logistic": logistic,
    "tanh": tanh,
    "mish": _mish,
    "stair": _stair,
    "swish": lambda x: x * logistic(x),
    "loggy": lambda x: 2 * logistic(x) - 1,
    "relu6": lambda x: minimum(maximum(x, 0), 6),
    "relu10": lambda x: minimum(maximum(x, -1), 1),  # sowson's fork clips it to -1..1, despite the name.
    "lelu": lambda x: 10 * tanh(x),
    "ramp": lambda x: maximum(x, 0) + 0.1 * x,
    "elu": lambda x: where_positive(x, x, exp(x) - 1),
    "selu": lambda x: 1.0507 * where_positive(x, x, 1.6732 * (exp(x) - 1)),
    "gelu": lambda x: x * logistic(2 * (0.797885 * x + 0.035677 * x * x * x)),
    "hardtan": lambda x: minimum(maximum(x, -1), 1),
    "hard_mish": lambda x: where_positive(x, x, where_positive(x + 2, x * x * 0.5 + x, 0)),
    "lhtan": lambda x: minimum(maximum(x, 0.001 * x), 0.001 * (x - 1) + 1),
    "plse": lambda x: minimum(maximum(0.125 * x + 0.5, 0.01 * (x + 4)), 0.01 * (x - 4) + 1),
}


def named(name: str) -> Expr:
    """The activation as an expression of input 0."""
    return ACTIVATIONS[name](IDENTITY)


NAME_OF = {named(name): name for name in ACTIVATIONS}


def rectifier_slope(expr: Expr) -> float | None:
    """The slope, if `expr` is max(x, slope * x) with a slope from 0 to 1."""
    if expr == IDENTITY:
        return 1.0
    if expr.name != "maximum":
        return None
    scaled = expr.terms[1]
    slope = float(scaled.terms[1].value) if scaled.name == "multiply" else 0.0
    return slope if 0 <= slope < 1 and expr == _rectifier(slope)(IDENTITY) else None


def is_rectifier(expr: Expr) -> bool:
    return rectifier_slope(expr) is not None


def slope_argument(expr: Expr) -> float:
    """The value for a kernel's `slope` argument. It is 1 if `expr` is no rectifier."""
    slope = rectifier_slope(expr)
    return 1.0 if slope is None else slope
