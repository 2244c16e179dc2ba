"""A model with named inputs and outputs of any rank and type, as a graph for given input shapes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkcl.errors import UsageError
from darkcl.graph.core import Array, DType, Graph, Tensor
from darkcl.graph.layout import Dims

Lower = Callable[[Mapping[str, Dims], Mapping[str, Array]], "Stage"]  # Takes inputs' shapes, and some of their values.


class ValueNeededError(UsageError):
    """A shape in the model depends on this input's values, so they must be given when it is lowered."""

    def __init__(self, name: str) -> None:
        super().__init__(f"a shape in the model depends on the values of {name!r}")
        self.name = name


def held_as(dtype: np.dtype[Any]) -> DType:
    """How a device holds an array. Booleans and bytes are floats, which is exact even in half precision."""
    return "int32" if dtype.kind in "iu" and dtype.itemsize > 1 else "float32"


def to_held(values: Array, name: str) -> Array:
    held = held_as(values.dtype)
    if held == "int32" and not np.can_cast(values.dtype, held) and values.size:
        for extreme in (int(values.min()), int(values.max())):
            if not -(1 << 31) <= extreme < 1 << 31:
                raise UsageError(f"{name} holds {extreme}, but integers on the device have 32 bits")
    return np.asarray(values, held, order="C")


@dataclass(frozen=True)
class Port:
    """An input or output. The tensor's buffer holds the array in C order, as `held_as(dtype)`."""

    tensor: Tensor
    shape: Dims
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Stage:
    """Most models are one stage. Where a shape depends on computed values, as after NonZero, another follows."""

    graph: Graph
    inputs: Mapping[str, Port]  # A plan may not use them all.
    outputs: Mapping[str, Port]
    constants: Mapping[str, Array]  # The outputs that depend on no input's values.
    checked: bool  # Whether a kernel may set the plan's overflow flag, for an integer or an index out of range.
    rest: Lower | None = None  # Lowers the next stage,
    carried: tuple[str, ...] = ()  # whose inputs are these inputs and outputs of this one.
