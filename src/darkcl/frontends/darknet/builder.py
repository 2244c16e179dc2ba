"""The graph under construction, and the helpers that each kind of layer uses to add itself to it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from darkcl.formats.options import Options
from darkcl.frontends.darknet import Dialect
from darkcl.frontends.darknet.filters import BatchNorm, Filters
from darkcl.frontends.darknet.parameters import Parameters
from darkcl.frontends.darknet.trees import Tree, read_tree
from darkcl.graph.core import Array, Graph, Op, Shape, Tensor, deferred
from darkcl.graph.expression import COPY, Expr, Pointwise, operand
from darkcl.graph.ops.movement import Gather
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Window
from darkcl.model import Head, State

MOST_VALUES = 1 << 30  # In one layer's output for one picture.
MOST_CHANNELS = 1 << 20  # Of one layer's output, unless it is a vector.
MOST_TOTAL_CHANNELS = 1 << 24  # Of all layers' inputs together. Lowering takes time and memory for each.
MOST_PARAMETERS = 1 << 31
MOST_SOURCES = 1024  # Layers that one route or shortcut lists.
MOST_TOTAL_SOURCES = 16384


class ShapeMismatchError(Exception):
    """Layers cannot be joined at this input size, though they might at another."""


@dataclass(frozen=True)
class Settings:
    """Options that come from the caller, and not from the cfg."""

    hier: float = 0.5  # How likely a class in a tree must be for a box to take it, and not its parent.
    class_map: tuple[int, ...] | None = None  # Score just these classes of a detector's tree.
    proposals: bool = False  # Score each box by its objectness alone, as class 0.
    ranked: frozenset[int] | None = None  # Rank just these classes of a classifier's tree.
    epsilon: float = 1e-5  # Added to batch norm's variance, in the alexeyab dialect.
    temperature: float | None = None  # In place of each [softmax]'s own.
    training: bool = False  # Whether [dropout] drops anything.


@dataclass
class Layer:
    tensor: Tensor
    operations: int = 0  # As Darknet counts them, for one picture.
    flat: bool = False  # Whether Darknet treats this output as one vector.
    head: Head | None = None
    type: str = ""
    section: Options | None = None
    filters: Filters | None = None  # A convolution's, which a later one may share.
    tree: Tree | None = None
    scores: Tensor | None = None  # What a classifier ranks, if that is not its output.
    last_node: int = 0  # How many nodes the graph has, up to the end of this layer.


@dataclass
class Builder:
    input: Tensor
    parameters: Parameters
    dialect: Dialect
    sections: Sequence[Options]  # One for each layer.
    settings: Settings
    trees: dict[int, Tree]  # By layer. The model keeps them, so that each file is read once.
    graph: Graph = field(default_factory=Graph)
    layers: list[Layer] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    filters: dict[Tensor, Filters] = field(default_factory=dict)  # By the output of their convolution.

    def __post_init__(self) -> None:
        self.seed = Tensor(Shape(self.input.shape.n, 1, 1, 1))  # A graph input, if a layer such as dropout uses it.
        self._total_sources = 0
        self.graph.label = "the input"
        self._first = self.graph.add(COPY, self.input)

    @property
    def x(self) -> Tensor:
        """The input of the layer being lowered."""
        return self.layers[-1].tensor if self.layers else self._first

    @property
    def flat(self) -> bool:
        """Whether Darknet gives that input as one vector."""
        return bool(self.layers) and self.layers[-1].flat

    @cached_property
    def joined(self) -> set[int]:
        """The layers whose output a route, shortcut, sam or scale_channels reads."""
        found = set()
        for index, section in enumerate(self.sections):
            key = "layers" if section.name == "route" else "from"
            if section.name in ("route", "shortcut", "sam", "scale_channels"):
                found |= {other + index * (other < 0) for other in section.integers(key) + [-1] * (key == "from")}
        return found

    def earlier(self, section: Options, key: str) -> list[tuple[int, Layer]]:
        """The layers that `key` lists, counted from the first or, if negative, back from this one."""
        indices = [index + len(self.layers) * (index < 0) for index in section.integers(key)]
        self._total_sources += len(indices)
        if len(indices) > MOST_SOURCES:
            raise section.error(f"{key}= lists {len(indices)} layers; the limit is {MOST_SOURCES}", key)
        if self._total_sources > MOST_TOTAL_SOURCES:
            raise section.error(f"routes and shortcuts list too many layers; the limit is {MOST_TOTAL_SOURCES}", key)
        if not all(0 <= index < len(self.layers) for index in indices):
            raise section.error(
                f"{key}={section.text(key)[:60]} must name layers before this one, layer {len(self.layers)}", key
            )
        return [(index, self.layers[index]) for index in indices]

    def one_earlier(self, section: Options, key: str) -> tuple[int, Layer]:
        first, *others = self.earlier(section, key)
        if others:
            raise section.error(f"{key}= in [{section.name}] takes one layer", key)
        return first

    def require_channels(self, section: Options, wanted: int, why: str) -> None:
        """Refuse an input with other channels. The error points at the line that sets them."""
        given = self.x.shape.c
        if given == wanted:
            return
        before = self.layers[-1].section if self.layers else None
        for key in ("filters", "output"):
            if before and key in before:
                reason = f"the [{section.name}] on line {section.line} needs {why}"
                raise before.error(f"{key}={given} should be {key}={wanted}: {reason}", key)
        raise section.error(f"[{section.name}] needs {wanted} channels, {why}, but gets {given}")

    def tree(self, section: Options, classes: int) -> Tree | None:
        if "tree" not in section:
            return None
        if (index := len(self.layers)) not in self.trees:
            self.trees[index] = read_tree(section.path("tree"))
        if (count := len(self.trees[index].parents)) != classes:
            raise section.error(f"{section.text('tree')} has {count} classes, but this layer has {classes}", "tree")
        return self.trees[index]

    def batch_norm(self, channels: int, stored: bool = True) -> BatchNorm:
        scale, mean, variance = (
            self.parameters.take(role, channels, stored=stored) for role in ("scale", "mean", "variance")
        )
        return BatchNorm(scale, mean, variance, None if self.dialect == "pjreddie" else self.settings.epsilon)

    def carry(self, before: Tensor, after: Tensor) -> None:
        """Make `after` of one pass the `before` of the next."""
        self.states.append(State(before, after))

    def add(self, op: Op, *inputs: Tensor) -> Tensor:
        tensor = self.graph.add(op, *inputs)
        if min(tensor.shape) < 1:
            raise ShapeMismatchError(f"its {size_of(inputs[0])} input is too small, and leaves no output")
        return tensor

    def formula(self, function: Callable[..., Expr], *inputs: Tensor) -> Tensor:
        """A pointwise op. `function` takes one expression for each input."""
        op = Pointwise(function(*map(operand, range(len(inputs)))))
        return inputs[0] if op == COPY else self.add(op, *inputs)

    def rearranged(
        self, x: Tensor, key: Hashable, size: tuple[int, int, int], arrange: Callable[[Array], Array]
    ) -> Tensor:
        """`arrange` applied to each picture in Darknet's (c, h, w) layout, giving `size`, also (c, h, w).

        `arrange` is given an array of indices, and the result is a gather. An index of -1 gives zero.
        The indices are cached by `key`, so equal keys must mean equal functions.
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

    def picked(self, x: Tensor, channels: Sequence[int]) -> Tensor:
        """These channels, where -1 gives zeros."""
        return self._stacked(x, np.reshape(channels, (-1, 1)))

    def pooled_channels(self, x: Tensor, rows: Array, kind: Literal["max", "mean"]) -> Tensor:
        """Channel i is the largest or the mean of the channels `rows[i]`, where -1 gives zeros."""
        each = (rows.shape[1], 1)
        return self.add(Pool(Window(each, each), kind), self._stacked(x, rows))

    def across_channels(self, x: Tensor, kind: Literal["max", "mean"]) -> Tensor:
        return self.pooled_channels(x, np.arange(x.shape.c)[None], kind)

    def _stacked(self, x: Tensor, rows: Array) -> Tensor:
        """Each pixel becomes a column of pixels, whose channel i runs through the channels `rows[i]`."""
        size = (len(rows), x.shape.h * rows.shape[1], x.shape.w)
        return self.rearranged(
            x,
            ("stacked", rows.tobytes()),
            size,
            lambda values: np.where(rows[..., None, None] < 0, -1, values[rows]).swapaxes(1, 2),
        )


def size_of(tensor: Tensor) -> str:
    return f"{tensor.shape.w}x{tensor.shape.h}x{tensor.shape.c}"
