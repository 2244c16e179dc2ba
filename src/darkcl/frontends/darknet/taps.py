"""A tap names an intermediate value of a Darknet model, so that a forward pass can return it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from darkcl.errors import UsageError
from darkcl.frontends.darknet.filters import Filters
from darkcl.frontends.darknet.model import DarknetModel, LoweredLayers
from darkcl.graph.core import Node, Shape, Tensor
from darkcl.graph.expression import COPY, Expr, Pointwise
from darkcl.graph.ops.box_rows import box_rows
from darkcl.graph.ops.conv import Conv
from darkcl.graph.passes.patterns import argument_of
from darkcl.model import Lowered
from darkcl.model import Output as ModelOutput


@dataclass(frozen=True)
class Tap(ABC):
    layer: int

    @abstractmethod
    def tensor(self, lowered: LoweredLayers) -> Tensor:
        """A new tensor of the graph. It is stored as NCHW if it is planar, and else as NHWC."""

    def shape(self, lowered: LoweredLayers, tensor: Tensor) -> tuple[int, ...]:
        """The shape of the array that `tensor` is read into. It is the shape that OpenCV gives."""
        index = self.layer
        while index and lowered.layers[index].type in ("softmax", "dropout", "cost"):  # They keep the shape.
            index -= 1
        n, h, w, c = (tensor if index == self.layer else lowered.layers[index].tensor).shape
        if not tensor.planar:
            return n, h, w, c
        return (n, c) if lowered.layers[index].type == "connected" else (n, c, h, w)

    def filters(self, lowered: LoweredLayers) -> Filters:
        """The weights of a convolutional or connected layer."""
        return lowered.layers[self.layer].filters or lowered.filters[self._convolution(lowered).output]

    def _convolution(self, lowered: LoweredLayers) -> Node:
        return next(node for node in self._nodes(lowered) if isinstance(node.op, Conv))

    def _nodes(self, lowered: LoweredLayers) -> list[Node]:
        return [node for node in lowered.graph.nodes if node.label.startswith(f"layer {self.layer} ")]


@dataclass(frozen=True)
class Output(Tap):
    """A layer's output."""

    planar: bool = True

    def tensor(self, lowered: LoweredLayers) -> Tensor:
        return lowered.graph.add(COPY, lowered.layers[self.layer].tensor, planar=self.planar)


@dataclass(frozen=True)
class RouteInput(Tap):
    """One of the inputs that a route joins."""

    part: int

    def tensor(self, lowered: LoweredLayers) -> Tensor:
        return lowered.graph.add(COPY, self._nodes(lowered)[-1].inputs[self.part], planar=True)


@dataclass(frozen=True)
class BeforeActivation(Tap):
    """The value that a layer's activation is applied to."""

    activation: Callable[[Expr], Expr]

    def tensor(self, lowered: LoweredLayers) -> Tensor:
        node = self._nodes(lowered)[-1]
        if not (isinstance(node.op, Pointwise) and (inner := argument_of(self.activation, node.op.expr))):
            raise UsageError(f"{node.label} can only be read after its activation")
        return lowered.graph.add(Pointwise(inner), *node.inputs, planar=True)


@dataclass(frozen=True)
class BeforeBatchNorm(Tap):
    """A convolution without the batch norm that is otherwise folded into it."""

    def tensor(self, lowered: LoweredLayers) -> Tensor:
        node, filters = self._convolution(lowered), self.filters(lowered)
        # The bias belongs to the batch norm. With no file, a bias is zero.
        bare = replace(filters, norm=None, bias=replace(filters.bias, file=None))
        return lowered.graph.add(COPY, lowered.graph.add(node.op, node.inputs[0], *bare.tensors()), planar=True)


@dataclass(frozen=True)
class Rows(Tap):
    """A detection layer's boxes, as (batch, boxes, 5 + classes): x, y, w, h, objectness and scores."""

    floor: float = 0.0  # Scores up to this become zero.

    def shape(self, lowered: LoweredLayers, tensor: Tensor) -> tuple[int, ...]:
        head, batch = lowered.layers[self.layer].head, tensor.shape.n
        assert head
        columns = 5 + head.coding.classes
        return batch, math.prod(tensor.shape) // (batch * columns), columns

    def tensor(self, lowered: LoweredLayers) -> Tensor:
        head = lowered.layers[self.layer].head
        assert head
        return box_rows(lowered.graph, head.source, head.coding, self.floor)


@dataclass(frozen=True)
class Tapped:
    """Lowers a model with the taps as its outputs. Pass it to `inference.forward`."""

    model: DarknetModel
    taps: tuple[Tap, ...]
    hier: float | None = None

    def __call__(self, shape: Shape) -> Lowered:
        layers = self.model.lower_layers(shape, self.hier)
        layers.graph.label = "the outputs"
        tensors = [tap.tensor(layers) for tap in self.taps]
        return layers.lowered(
            [ModelOutput(each, tap.shape(layers, each)) for tap, each in zip(self.taps, tensors, strict=True)]
        )
