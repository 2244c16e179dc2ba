"""The table of operators. A function's signature says what it takes, and so what is refused when a file is opened.

Positional parameters are the node's inputs. One that is annotated `Array` decides a shape, so its value must be known
on the host; if an older opset gave it as an attribute, it is taken from there. Keyword-only parameters are attributes,
and a `Literal` lists the values that are implemented. `opset` and `outputs`, their number, are given if asked for.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, get_args, get_origin

import numpy as np

from darkcl.formats.text import excerpt
from darkcl.frontends.onnx.arrays.values import Computed, Value, builder_of
from darkcl.frontends.onnx.reader import Body, Node, UnsupportedError, type_of
from darkcl.graph.core import Array

F = TypeVar("F", bound=Callable[..., Any])

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        return [each for each in self.parameters.values() if each.kind == each.POSITIONAL_OR_KEYWORD]

    @cached_property
    def _known_slots(self) -> list[int]:
        return [slot for slot, each in enumerate(self.inputs) if each.annotation in (Array, Array | None)]

    def known_inputs(self, node: Node) -> list[str]:
        """The names of the inputs that must be known on the host."""
        return [node.inputs[slot] for slot in self._known_slots if slot < len(node.inputs) and node.inputs[slot]]

    def __call__(self, node: Node, inputs: Sequence[Value | None], opset: int) -> Sequence[Value] | Body:
        context = {"opset": opset, "outputs": len(node.outputs)}
        keywords = {**{name: value for name, value in context.items() if name in self.parameters}, **node.attributes}
        keywords |= {each.name: np.asarray(keywords[each.name]) for each in self.inputs if each.name in keywords}
        # A formula of half-precision constants is computed in float32, as on the device, and rounded once.
        in_half = bool(inputs) and _is_half(inputs[0]) and not builder_of(*inputs) and "Cast" not in node.operator
        if in_half:
            inputs = [np.asarray(x, np.float32) if _is_half(x) else x for x in inputs]
        results = self.function(*inputs, **keywords)
        if isinstance(results, Body):
            return results
        listed = results if isinstance(results, list | tuple) else [results]
        rounded = np.float16 if in_half else np.float32
        return [
            x if isinstance(x, Computed) else np.asarray(x, rounded if x.dtype == np.float32 else None) for x in listed
        ]


def _is_half(x: Value | None) -> bool:
    return x is not None and x.dtype == np.float16


OPERATORS: dict[str, Operator] = {}
_STEPS: dict[str, Callable[[Node], list[Node]]] = {}


def operator(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update(dict.fromkeys(names, Operator(function)))
        return function

    return register


def counted(name: str, count: Callable[..., Any], finish: Callable[..., Value]) -> None:
    """Register an operator whose output's length depends on its input's values.

    `count` takes the node's inputs, and gives that length and an array. `finish` takes both, the length on the host.
    """
    operator(name, f"darkcl.Count{name}")(count)
    operator(f"darkcl.Finish{name}")(finish)

    def steps(node: Node) -> list[Node]:
        between = [f"{node.outputs[0]} ({part})" for part in ("length", "candidates")]
        first = Node(f"darkcl.Count{name}", node.inputs, between, node.attributes, node.name)
        return [first, Node(f"darkcl.Finish{name}", between, node.outputs, {}, node.name)]

    _STEPS[name] = steps


def in_steps(node: Node) -> list[Node]:
    return _STEPS[node.operator](node) if node.operator in _STEPS else [node]


def supported_operators() -> list[str]:
    return sorted(name for name in OPERATORS if not name.startswith("darkcl."))


def refusals(node: Node) -> Iterator[str]:
    """Whatever about this node is not implemented."""
    name = node.operator
    if name not in OPERATORS or name.startswith("darkcl."):
        yield name if name.replace(".", "").isidentifier() and len(name) < 80 else excerpt(name)
        return
    parameters = OPERATORS[name].parameters
    if len(node.inputs) > len(OPERATORS[name].inputs) and not any(
        p.kind == p.VAR_POSITIONAL for p in parameters.values()
    ):
        yield f"{name} with {len(node.inputs)} inputs"
    for key, value in node.attributes.items():
        if key not in parameters or key == "outputs" or (key == "opset" and name != "com.microsoft.QLinearSoftmax"):
            yield f"{name} with the attribute {excerpt(key)}"
        elif get_origin(kind := parameters[key].annotation) is Literal and repr(value) not in map(repr, get_args(kind)):
            yield f"{name} with {key}={excerpt(str(value))}"
        elif key in _TYPE_ATTRIBUTES and isinstance(value, int) and value:
            try:
                type_of(value)
            except UnsupportedError as error:
                yield str(error)
