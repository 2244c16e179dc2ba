"""The derivative of an expression, as another expression."""

from darkcl.graph.expression import Expr, operand, where_positive

ZERO, ONE = Expr("constant", value=0.0), Expr("constant", value=1.0)


def derivative(expr: Expr, index: int = 0) -> Expr:
    """With respect to the input `index`."""
    if not expr.terms:
        return ONE if expr == operand(index) else ZERO
    slopes = [derivative(term, index) for term in expr.terms]
    if expr.name == "floor" or all(slope == ZERO for slope in slopes):
        return ZERO
    (a, b), (da, db) = (expr.terms[0], expr.terms[-1]), (slopes[0], slopes[-1])
    match expr.name:
        case "add":
            return _plus(da, db)
        case "subtract":
            return da if db == ZERO else da - db
        case "multiply":
            return _plus(times(da, b), times(a, db))
        case "divide":  # The divisor is never squared, which could overflow.
            return (da if db == ZERO else da - times(expr, db)) / b
        case "maximum":
            return where_positive(a - b, da, db)
        case "minimum":
            return where_positive(b - a, da, db)
        case "exp":
            return times(expr, da)
        case "log":
            return da / a
        case "sqrt":
            return da / (2 * expr)
        case _:
            return where_positive(a, slopes[1], slopes[2])


def _plus(a: Expr, b: Expr) -> Expr:
    return b if a == ZERO else a if b == ZERO else a + b


def times(a: Expr, b: Expr) -> Expr:
    return ZERO if ZERO in (a, b) else b if a == ONE else a if b == ONE else a * b


def inputs_of(expr: Expr) -> set[int]:
    return {int(expr.value)} if expr.name == "input" else {index for term in expr.terms for index in inputs_of(term)}


def renumbered(expr: Expr, kept: list[int]) -> Expr:
    """The same function of just the inputs `kept`, in that order."""
    if expr.name == "input":
        return operand(kept.index(int(expr.value)))
    return Expr(expr.name, tuple(renumbered(term, kept) for term in expr.terms), expr.value)
