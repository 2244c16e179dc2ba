"""Recognise a function of one value, such as an activation, inside an expression."""

from collections.abc import Callable

from darkcl.graph.expression import Expr, operand


def argument_of(function: Callable[[Expr], Expr], expr: Expr) -> Expr | None:
    """The `x` for which `function(x)` is `expr`, if there is one."""
    pattern, candidate = function(operand(0)), expr
    while pattern.terms and pattern.name == candidate.name:
        pattern, candidate = next(
            pair for pair in zip(pattern.terms, candidate.terms, strict=True) if pair[0].uses("input")
        )
    return candidate if function(candidate) == expr else None
