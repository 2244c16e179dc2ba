"""What every kind of layer works with while a cfg is lowered to a graph."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from darkcl.formats.options import Options, suggestion
from darkcl.formats.text import excerpt
from darkcl.graph.activations import ACTIVATIONS
from darkcl.graph.core import Array, Graph, Op, Shape, Tensor, deferred
from darkcl.graph.expression import COPY, Expr, Pointwise, operand
from darkcl.graph.movement import Gather
from darkcl.graph.pictures import BoxCoding
from darkcl.layers.parameters import Parameters

Dialect = Literal["alexeyab", "pjreddie"]

MOST_VALUES = 1 << 30  # In one layer's output for one picture.
MOST_CHANNELS = 1 << 20
LONGEST_SIDE = 16384


class ShapeMismatchError(Exception):
    """Layers cannot be joined at this input size, though they might at another."""


@dataclass(frozen=True)
class Head:
    """Where a detection layer's boxes come from, and how they are suppressed."""

    source: Tensor
    coding: BoxCoding
    distance_power: float | None = None  # Suppression subtracts the centres' distance to this power from the IoU.


@dataclass
class Layer:
    tensor: Tensor
    operations: int = 0  # As Darknet counts them, for one picture.
    flat: bool = False  # Darknet gives this output as one vector.
    head: Head | None = None
    type: str = ""
    section: Options | None = None


@dataclass
class Builder:
    input: Tensor
    parameters: Parameters
    dialect: Dialect
    graph: Graph = field(default_factory=Graph)
    layers: list[Layer] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.graph.label = "the input"
        self._first = self.graph.add(COPY, self.input)

    @property
    def x(self) -> Tensor:
        """The input of the layer being lowered."""
        return self.layers[-1].tensor if self.layers else self._first

    def earlier(self, section: Options, key: str) -> list[tuple[int, Layer]]:
        """The layers that `key` lists, counted from the first or, if negative, back from this one."""
        indices = [index + len(self.layers) * (index < 0) for index in section.integers(key)]
        if not all(0 <= index < len(self.layers) for index in indices):
            raise section.error(
                f"{key}={section.text(key)[:60]} must name layers before this one, layer {len(self.layers)}", key
            )
        return [(index, self.layers[index]) for index in indices]

    def add(self, op: Op, *inputs: Tensor) -> Tensor:
        tensor = self.graph.add(op, *inputs)
        if min(tensor.shape) < 1:
            raise ShapeMismatchError(f"its {size_of(inputs[0])} input is too small, and leaves no output")
        return tensor

    def formula(self, function: Callable[..., Expr], *inputs: Tensor) -> Tensor:
        op = Pointwise(function(*map(operand, range(len(inputs)))))
        return inputs[0] if op == COPY else self.add(op, *inputs)

    def rearranged(
        self, x: Tensor, key: Hashable, size: tuple[int, int, int], arrange: Callable[[Array], Array]
    ) -> Tensor:
        """`arrange` applied to each picture in Darknet's (c, h, w) layout, giving `size`, also (c, h, w).

        It is really applied to the values' indices; -1 stands for zero. Equal keys must mean equal functions.
        """
        _, h, w, c = x.shape

        def indices() -> Array:
            return arrange(np.arange(c * h * w, dtype=np.int32).reshape(c, h, w)).reshape(size).transpose(1, 2, 0)

        shape = Shape(1, size[1], size[2], size[0])
        pixels = deferred(
            (key, h, w, c, "pixel"), shape, lambda: np.where((i := indices()) < 0, -1, i % (h * w)), "int32"
        )
        channels = deferred((key, h, w, c, "channel"), shape, lambda: indices().clip(0) // (h * w), "int32")
        return self.add(Gather(), x, pixels, channels)

    def flattened(self, x: Tensor) -> Tensor:
        """One pixel whose channels are all the values, in Darknet's order."""
        _, h, w, c = x.shape
        return x if h * w == 1 else self.rearranged(x, "flatten", (c * h * w, 1, 1), np.ravel)


def activation(section: Options, default: str, key: str = "activation") -> Callable[[Expr], Expr]:
    name = section.text(key, default)
    if name.startswith("normalize_channels"):
        raise section.error(f"{key}={name} is not supported", key)
    if name not in ACTIVATIONS:
        section.warn(
            f"{key}={excerpt(name)} is unknown, so it is relu, as in Darknet{suggestion(name, ACTIVATIONS)}", key
        )
    return ACTIVATIONS.get(name, ACTIVATIONS["relu"])


def refuse(section: Options, keys: str) -> None:
    """Keys, separated by spaces, that would change the result and that we cannot honour."""
    for key in keys.split():
        if key in section and section.text(key, "0") not in ("0", "none"):
            raise section.error(f"{key}= in [{section.name}] is not supported", key)
    section.accept(keys)


def size_of(tensor: Tensor) -> str:
    return f"{tensor.shape.w}x{tensor.shape.h}x{tensor.shape.c}"
