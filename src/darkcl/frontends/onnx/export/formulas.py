"""Pointwise expressions as ONNX ops. An activation becomes the op that runtimes fuse into a convolution."""

from collections.abc import Callable, Sequence
from functools import cache

from darkcl.frontends.onnx.export.writer import Writer
from darkcl.graph.activations import ACTIVATIONS
from darkcl.graph.expression import Expr
from darkcl.graph.passes.patterns import argument_of

_PRIMITIVES = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "log": "Log",
    "sqrt": "Sqrt",
    "floor": "Floor",
}


def _mish(out: Writer, x: str) -> str:
    """x / (1 + 2 / (e^x (e^x + 2))). With ONNX's own Mish or Softplus, ONNX Runtime takes twice as long for YOLOv4."""
    e, two = out.add("Exp", x), out.floats(2)
    n = out.add("Mul", e, out.add("Add", e, two))
    return out.add("Div", x, out.add("Add", out.add("Div", two, n), out.floats(1)))


_ACTIVATIONS: dict[str, Callable[[Writer, str], str]] = {
    "leaky": lambda out, x: out.add("LeakyRelu", x, alpha=0.1),
    "relie": lambda out, x: out.add("LeakyRelu", x, alpha=0.01),
    "relu": lambda out, x: out.add("Relu", x),
    "relu6": lambda out, x: out.add("Clip", x, out.floats(0), out.floats(6)),
    "hardtan": lambda out, x: out.add("Clip", x, out.floats(-1), out.floats(1)),
    "logistic": lambda out, x: out.add("Sigmoid", x),
    "tanh": lambda out, x: out.add("Tanh", x),
    "elu": lambda out, x: out.add("Elu", x),
    "mish": _mish,
}


def formula(out: Writer, whole: Expr, inputs: Sequence[str]) -> str:
    """Raises NotImplementedError for a primitive that has no ONNX form."""

    @cache
    def written(expr: Expr) -> str:
        if expr.name == "input":
            return inputs[int(expr.value)]
        if expr.name == "constant":
            return out.floats(expr.value)
        for name, write in _ACTIVATIONS.items():
            if argument := argument_of(ACTIVATIONS[name], expr):
                return write(out, written(argument))
        return _primitive(out, expr.name, [written(term) for term in expr.terms])

    return written(whole)


def _primitive(out: Writer, name: str, terms: list[str]) -> str:
    if name == "exp":
        return out.add("Exp", out.add("Clip", terms[0], out.floats(-87), out.floats(87)))
    if name == "where_positive":
        return out.add("Where", out.add("Greater", terms[0], out.floats(0)), *terms[1:])
    if name not in _PRIMITIVES:
        raise NotImplementedError
    return out.add(_PRIMITIVES[name], *terms)
