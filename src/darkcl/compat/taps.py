"""Run a model and read it at chosen points, some of which lie inside its layers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from darkcl.errors import UsageError
from darkcl.graph.core import Array, Node, Shape, Tensor
from darkcl.graph.expression import COPY, Expr, Pointwise
from darkcl.graph.patterns import argument_of
from darkcl.graph.rows import box_rows
from darkcl.graph.windows import Conv
from darkcl.inference.runner import Runner
from darkcl.inference.sequences import StateBuffers
from darkcl.layers.filters import Filters, Order
from darkcl.layers.model import Lowered


@dataclass(frozen=True)
class Tap(ABC):
    layer: int

    @abstractmethod
    def tensor(self, lowered: Lowered) -> Tensor:
        """A new tensor of the graph. It is stored as NCHW if it is planar, and else as NHWC."""

    def shape(self, lowered: Lowered, tensor: Tensor) -> tuple[int, ...]:
        """Of the array that `tensor` is read as, which is OpenCV's."""
        index = self.layer
        while index and lowered.layers[index].type in ("softmax", "dropout", "cost"):  # These keep their input's.
            index -= 1
        n, h, w, c = (tensor if index == self.layer else lowered.layers[index].tensor).shape
        if not tensor.planar:
            return n, h, w, c
        return (n, c) if lowered.layers[index].type == "connected" else (n, c, h, w)

    def _nodes(self, lowered: Lowered) -> list[Node]:
        return [node for node in lowered.graph.nodes if node.label.startswith(f"layer {self.layer} ")]


@dataclass(frozen=True)
class Output(Tap):
    planar: bool = True

    def tensor(self, lowered: Lowered) -> Tensor:
        return lowered.graph.add(COPY, lowered.layers[self.layer].tensor, planar=self.planar)


@dataclass(frozen=True)
class Part(Tap):
    """One of the inputs that a route joins."""

    part: int

    def tensor(self, lowered: Lowered) -> Tensor:
        return lowered.graph.add(COPY, self._nodes(lowered)[-1].inputs[self.part], planar=True)


@dataclass(frozen=True)
class Before(Tap):
    """What a layer's last step, its activation, is applied to."""

    last_step: Callable[[Expr], Expr]

    def tensor(self, lowered: Lowered) -> Tensor:
        node = self._nodes(lowered)[-1]
        if not (isinstance(node.op, Pointwise) and (inner := argument_of(self.last_step, node.op.expr))):
            raise UsageError(f"{node.label} can only be read after its activation")
        return lowered.graph.add(Pointwise(inner), *node.inputs, planar=True)


@dataclass(frozen=True)
class Unnormalized(Tap):
    """A convolution without the batch norm that is otherwise folded into it."""

    def tensor(self, lowered: Lowered) -> Tensor:
        node = next(node for node in self._nodes(lowered) if isinstance(node.op, Conv))
        filters = lowered.layers[self.layer].filters or self._connected(lowered, node)
        # The bias belongs to the batch norm. With no file, a bias is zero.
        bare = replace(filters, norm=None, bias=replace(filters.bias, file=None))
        return lowered.graph.add(COPY, lowered.graph.add(node.op, node.inputs[0], *bare.tensors()), planar=True)

    def _connected(self, lowered: Lowered, node: Node) -> Filters:
        blobs = {blob.role: blob for blob in lowered.blobs if blob.layer == self.layer}
        transposed = (file := blobs["weights"].file) and file.header.transposed
        order: Order = "filters last" if transposed else "filters first"
        return Filters(node.inputs[1].shape, blobs["weights"], blobs["bias"], order=order)


@dataclass(frozen=True)
class Rows(Tap):
    floor: float = 0.0

    def tensor(self, lowered: Lowered) -> Tensor:
        head = lowered.layers[self.layer].head
        assert head
        return box_rows(lowered.graph, head.source, head.coding, self.floor)


class TapPass:
    def __init__(self, runner: Runner, shape: Shape, taps: tuple[Tap, ...], hier: float | None) -> None:
        lowered = runner.model.lower(shape, hier)
        lowered.graph.label = "the outputs"
        self._outputs = [tap.tensor(lowered) for tap in taps]
        self._shapes = [tap.shape(lowered, tensor) for tap, tensor in zip(taps, self._outputs, strict=True)]
        self._device, self._half = runner.device, runner.half
        self._plan = runner.plan(lowered.graph, [*self._outputs, *(state.after for state in lowered.states)])
        self._input = self._plan.buffer(lowered.input)
        self._states = StateBuffers(runner.sequences, runner.device, self._plan, lowered)

    def run(self, x: Array, first_row: int) -> list[Array]:
        self._device.write(self._input, x)
        self._states.recall(first_row)
        self._plan.run()
        results: list[Array] = [np.empty(shape, np.float32) for shape in self._shapes]
        for tensor, values in zip(self._outputs, results, strict=True):
            self._device.read(self._plan.buffer(tensor), values)
        if self._half:
            self._device.read(self._plan.overflow, flag := np.empty(1, np.int32))
            if flag[0]:
                raise OverflowError
        self._states.keep(first_row)
        return results


def tapped(runner: Runner, x: Array, taps: tuple[Tap, ...], hier: float | None = None) -> list[Array]:
    """`x` is float32 NCHW. A batch too large for the device runs in parts."""
    n, c, h, w = x.shape

    def run() -> list[Array]:
        step = runner.fitting_batch(Shape(n, h, w, c))
        parts = [
            runner.prepared(TapPass, Shape(min(step, n - first), h, w, c), taps, hier).run(
                x[first : first + step], first
            )
            for first in range(0, n, step)
        ]
        return parts[0] if len(parts) == 1 else [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    return runner.attempt(run)
