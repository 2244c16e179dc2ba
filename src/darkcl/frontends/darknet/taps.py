"""Taps are places to read a model at, other than its outputs. Some lie inside a layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from darkcl.errors import UsageError
from darkcl.frontends.darknet.filters import Filters, Order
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
        """Of the array that `tensor` is read as, which is OpenCV's."""
        index = self.layer
        while index and lowered.layers[index].type in ("softmax", "dropout", "cost"):  # These keep their input's.
            index -= 1
        n, h, w, c = (tensor if index == self.layer else lowered.layers[index].tensor).shape
        if not tensor.planar:
            return n, h, w, c
        return (n, c) if lowered.layers[index].type == "connected" else (n, c, h, w)

    def _nodes(self, lowered: LoweredLayers) -> list[Node]:
        return [node for node in lowered.graph.nodes if node.label.startswith(f"layer {self.layer} ")]


@dataclass(frozen=True)
class Output(Tap):
    planar: bool = True

    def tensor(self, lowered: LoweredLayers) -> Tensor:
        return lowered.graph.add(COPY, lowered.layers[self.layer].tensor, planar=self.planar)


@dataclass(frozen=True)
class Part(Tap):
    """One of the inputs that a route joins."""

    part: int

    def tensor(self, lowered: LoweredLayers) -> Tensor:
        return lowered.graph.add(COPY, self._nodes(lowered)[-1].inputs[self.part], planar=True)


@dataclass(frozen=True)
class Before(Tap):
    """What a layer's last step, its activation, is applied to."""

    last_step: Callable[[Expr], Expr]

    def tensor(self, lowered: LoweredLayers) -> Tensor:
        node = self._nodes(lowered)[-1]
        if not (isinstance(node.op, Pointwise) and (inner := argument_of(self.last_step, node.op.expr))):
            raise UsageError(f"{node.label} can only be read after its activation")
        return lowered.graph.add(Pointwise(inner), *node.inputs, planar=True)


@dataclass(frozen=True)
class Unnormalized(Tap):
    """A convolution without the batch norm that is otherwise folded into it."""

    def tensor(self, lowered: LoweredLayers) -> Tensor:
        node = next(node for node in self._nodes(lowered) if isinstance(node.op, Conv))
        filters = lowered.layers[self.layer].filters or self._connected(lowered, node)
        # The bias belongs to the batch norm. With no file, a bias is zero.
        bare = replace(filters, norm=None, bias=replace(filters.bias, file=None))
        return lowered.graph.add(COPY, lowered.graph.add(node.op, node.inputs[0], *bare.tensors()), planar=True)

    def _connected(self, lowered: LoweredLayers, node: Node) -> Filters:
        blobs = {blob.role: blob for blob in lowered.blobs if blob.layer == self.layer}
        transposed = (file := blobs["weights"].file) and file.header.transposed
        order: Order = "filters last" if transposed else "filters first"
        return Filters(node.inputs[1].shape, blobs["weights"], blobs["bias"], order=order)


@dataclass(frozen=True)
class Rows(Tap):
    floor: float = 0.0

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
