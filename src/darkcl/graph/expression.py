"""Arithmetic on single values, written once and read both by NumPy and by the kernel generator."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape
from darkcl.graph.primitives import PRIMITIVES


@dataclass(frozen=True)
class Expr:
    """An expression tree. `name` is "input" (numbered `value`), "constant", or a primitive to apply to `terms`."""

    name: str
    terms: tuple["Expr", ...] = ()
    value: float = 0.0

    def __add__(self, other: "Expr | float") -> "Expr":
        return apply("add", self, other)

    def __sub__(self, other: "Expr | float") -> "Expr":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Expr":
        return apply("subtract", other, self)

    def __mul__(self, other: "Expr | float") -> "Expr":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Expr | float") -> "Expr":
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Expr":
        return apply("divide", other, self)

    def __neg__(self) -> "Expr":
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        # Cached, since planning hashes each epilogue many times. crc32 is used because hash(str) differs by process.
        return hash((zlib.crc32(self.name.encode()), self.terms, self.value))

    @cached_property
    def size(self) -> int:
        """The number of nodes in the tree. A subexpression that is used twice counts twice."""
        return 1 + sum(term.size for term in self.terms)

    def of(self, *arguments: "Expr") -> "Expr":
        """This expression with `arguments[i]` in place of input i."""
        if self.name == "input":
            return arguments[int(self.value)]
        return Expr(self.name, tuple(term.of(*arguments) for term in self.terms), self.value)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        if self.name == "input":
            return inputs[int(self.value)]
        if self.name == "constant":
            return np.asarray(self.value, np.float32)
        return PRIMITIVES[self.name](*(term.evaluate(inputs) for term in self.terms))

    def uses(self, *names: str) -> bool:
        return self.name in names or any(term.uses(*names) for term in self.terms)


def operand(index: int) -> Expr:
    return Expr("input", value=index)


def apply(name: str, *terms: Expr | float) -> Expr:
    return Expr(name, tuple(term if isinstance(term, Expr) else Expr("constant", value=term) for term in terms))


def maximum(a: Expr, b: Expr | float) -> Expr:
    return apply("maximum", a, b)


def minimum(a: Expr, b: Expr | float) -> Expr:
    return apply("minimum", a, b)


def exp(x: Expr) -> Expr:
    """e^x, clamped to the range of float32 because some devices have no infinity."""
    return apply("exp", x)


def where_positive(test: Expr, then: Expr | float, otherwise: Expr | float) -> Expr:
    return apply("where_positive", test, then, otherwise)


@dataclass(frozen=True)
class Pointwise(Op):
    """Applies `expr` to every element. An input's axes of length 1 are broadcast."""

    expr: Expr

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(*(max(lengths) for lengths in zip(*inputs, strict=True)))

    def evaluate(self, *inputs: Array) -> Array:
        return np.broadcast_to(self.expr.evaluate(inputs), np.broadcast_shapes(*(x.shape for x in inputs)))

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        op, arrays = super().sample(inputs, sampler)
        return op, [abs(x) + 0.5 for x in arrays] if needs_positive_inputs(self.expr) else arrays


def needs_positive_inputs(expr: Expr) -> bool:
    """Whether test inputs must stay well above zero, because `expr` has a logarithm, a root or a risky division."""
    return _divides_by_input(expr) or expr.uses("log", "sqrt")


def _divides_by_input(expr: Expr) -> bool:
    """Whether a divisor could be near zero. Constants are safe, and so are the activations' divisors with exp."""
    if expr.name in ("divide", "full_divide") and expr.terms[1].uses("input") and not expr.terms[1].uses("exp"):
        return True
    return any(_divides_by_input(term) for term in expr.terms)


IDENTITY = operand(0)
COPY = Pointwise(IDENTITY)
