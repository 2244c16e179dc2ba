"""Lower a cfg's sections, one by one, to a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from darkcl.errors import FormatError
from darkcl.formats.options import Options, suggestion
from darkcl.formats.text import excerpt
from darkcl.frontends.darknet import Dialect
from darkcl.frontends.darknet.builder import (
    MOST_CHANNELS,
    MOST_PARAMETERS,
    MOST_TOTAL_CHANNELS,
    MOST_VALUES,
    Builder,
    Layer,
    Settings,
    ShapeMismatchError,
    size_of,
)
from darkcl.frontends.darknet.filters import Filters
from darkcl.frontends.darknet.layers import (
    activation,
    convolutional,
    normalization,
    pooling,
    recurrent,
    region,
    reshape,
    route,
    softmax,
    yolo,
)
from darkcl.frontends.darknet.parameters import Blob, Parameters
from darkcl.frontends.darknet.trees import Tree
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Graph, Node, Shape, Tensor
from darkcl.graph.expression import Pointwise, operand
from darkcl.model import Head, Lowered, Output, State

LOWERINGS: dict[str, Callable[[Options, Builder], Layer]] = {
    "convolutional": convolutional.convolutional,
    "connected": convolutional.connected,
    "deconvolutional": convolutional.deconvolutional,
    "local": convolutional.local,
    "maxpool": pooling.maxpool,
    "avgpool": pooling.avgpool,
    "local_avgpool": pooling.local_avgpool,
    "route": route.route,
    "shortcut": route.shortcut,
    "sam": route.sam,
    "scale_channels": route.scale_channels,
    "upsample": reshape.upsample,
    "reorg": reshape.reorg,
    "reorg3d": reshape.reorg3d,
    "crop": reshape.crop,
    "implicit": reshape.implicit,
    "dropout": reshape.dropout,
    "empty": reshape.empty,
    "activation": activation.activation,
    "logistic": activation.logistic_layer,
    "iseg": activation.iseg,
    "batchnorm": normalization.batchnorm,
    "normalization": normalization.normalization,
    "l2norm": normalization.l2norm,
    "rnn": recurrent.rnn,
    "crnn": recurrent.crnn,
    "gru": recurrent.gru,
    "lstm": recurrent.lstm,
    "conv_lstm": recurrent.conv_lstm,
    "history": recurrent.history,
    "softmax": softmax.softmax,
    "cost": softmax.cost,
    "contrastive": softmax.contrastive,
    "yolo": yolo.yolo,
    "Gaussian_yolo": yolo.gaussian_yolo,
    "region": region.region,
    "detection": region.detection,
}

ALIASES = {
    "conv": "convolutional",
    "conn": "connected",
    "deconv": "deconvolutional",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "silence": "empty",
    "lrn": "normalization",
    "soft": "softmax",
    "yolo4": "yolo",
    "gaussian_yolo": "Gaussian_yolo",
}

_LOSSES = ("cost", "contrastive")

_LAYER_TRAINING_KEYS = (
    "stopbackward onlyforward learning_rate truth dontsave smooth clip dont_update burnin_update train_only_bn"
)


@dataclass(frozen=True)
class LoweredLayers:
    """A cfg's layers as a graph, for one input shape."""

    graph: Graph
    input: Tensor
    layers: list[Layer]
    blobs: list[Blob]
    states: list[State]
    filters: dict[Tensor, Filters]
    seed: Tensor

    @property
    def parameter_count(self) -> int:
        return sum(blob.count for blob in self.blobs)

    @cached_property  # Every call of `detect` asks for the model's task.
    def heads(self) -> list[Head]:
        return [layer.head for layer in self.layers if layer.head]

    @property
    def tree(self) -> Tree | None:
        """The hierarchy of the classes, if they have one."""
        return next((layer.tree for layer in reversed(self.layers) if layer.tree), None)

    @property
    def results(self) -> list[Layer]:
        """Each detection layer, or else the last layer that is not a loss."""
        last = [layer for layer in self.layers if layer.type not in _LOSSES][-1:] or self.layers[-1:]
        return [layer for layer in self.layers if layer.head] or last

    def planar(self, layer: Layer) -> Tensor:
        """A new tensor with the layer's output in Darknet's layout."""
        producer = next(node for node in self.graph.nodes if node.output is layer.tensor)
        # A head ends in a pointwise op, which can write that layout directly and save a copy.
        own = layer.head and isinstance(producer.op, Pointwise)
        op, inputs = (producer.op, producer.inputs) if own else (Pointwise(operand(0)), (layer.tensor,))
        self.graph.nodes.append(Node(op, inputs, Tensor(layer.tensor.shape, planar=True), producer.label))
        return self.graph.nodes[-1].output

    def output(self, layer: Layer) -> Output:
        n, h, w, c = layer.tensor.shape
        return Output(self.planar(layer), (n, c * h * w) if layer.flat else (n, c, h, w))

    def lowered(self, outputs: Sequence[Output], scores: Output | None = None) -> Lowered:
        return Lowered(self.graph, self.input, outputs, self.heads, scores, self.states, self.tree is not None)


@dataclass(frozen=True)
class Lowering:
    """Everything but the input shape that decides a cfg's graph."""

    sections: Sequence[Options]  # One for each layer.
    weights: WeightsFile | None
    dialect: Dialect
    settings: Settings
    trees: dict[int, Tree]  # Filled in as tree files are read.

    def at(self, shape: Shape) -> LoweredLayers:
        """If the layers do not fit together at this size, the error names sizes at which they do."""
        try:
            return self._lower(shape)
        except ShapeMismatchError as mismatch:
            sizes = self._nearest_sizes(shape)
            advice = f" The nearest sizes that work: {' and '.join(sizes)}." if sizes else ""
            raise FormatError(f"{mismatch} (the input is {shape.w}x{shape.h}).{advice}") from None

    def _lower(self, shape: Shape) -> LoweredLayers:
        x, parameters, total_channels = Tensor(shape, planar=True), Parameters(self.weights), 0
        net = Builder(x, parameters, self.dialect, self.sections, self.settings, self.trees)
        for index, section in enumerate(net.sections):
            kind = ALIASES.get(section.name, section.name)
            if kind not in LOWERINGS:
                name = excerpt(f"[{section.name}]")
                raise section.error(f"the section {name} is not supported{suggestion(kind, LOWERINGS)}")
            if (total_channels := total_channels + net.x.shape.c) > MOST_TOTAL_CHANNELS:
                raise section.error(
                    f"the layers so far read {total_channels} channels; the limit is {MOST_TOTAL_CHANNELS}"
                )
            section.accept(_LAYER_TRAINING_KEYS)
            net.graph.label = f"layer {index} [{kind}]"
            parameters.layer, parameters.skipping = index, self._is_left_out(section)
            try:
                layer = LOWERINGS[kind](section, net)
            except ShapeMismatchError as mismatch:
                raise ShapeMismatchError(f"{section.where()}: {net.graph.label} cannot run: {mismatch}") from None
            _require_within_limits(section, net, layer)
            if layer.head and self.settings.proposals:
                layer.head = yolo.objectness_only(net, layer.head)
            layer.head = layer.head and replace(layer.head, label=net.graph.label)
            layer.type, layer.section, layer.last_node = kind, section, len(net.graph.nodes)
            net.layers.append(layer)
        return LoweredLayers(net.graph, net.input, net.layers, parameters.blobs, net.states, net.filters, net.seed)

    def _is_left_out(self, section: Options) -> bool:
        """Whether the weights file has nothing for this layer."""
        if section.flag("numload") and section.integer("numload") != section.integer("filters", 1):
            raise section.error("numload= is not supported: it leaves some filters random, for training", "numload")
        for key in ("dontload", "dontloadscales"):
            if section.flag(key) and self.weights:
                section.warn(f"{key}= leaves this layer with untrained values; take it out after training", key)
        return section.flag("dontload")

    def _nearest_sizes(self, shape: Shape) -> list[str]:
        for multiple in (2, 4, 8, 16, 32, 64, 128):
            below = shape._replace(h=shape.h // multiple * multiple, w=shape.w // multiple * multiple)
            above = shape._replace(h=-(-shape.h // multiple) * multiple, w=-(-shape.w // multiple) * multiple)
            tried = [size for size in dict.fromkeys([below, above]) if min(size) > 0]
            if all(map(self._works_at, tried)):
                return [f"{size.w}x{size.h}" for size in tried]
        return []

    def _works_at(self, shape: Shape) -> bool:
        try:
            self._lower(shape)
        except (ShapeMismatchError, FormatError):
            return False
        return True


def _require_within_limits(section: Options, net: Builder, layer: Layer) -> None:
    label, (_, h, w, c) = net.graph.label, layer.tensor.shape
    if h * w * c > MOST_VALUES:
        raise section.error(f"{label} gives {size_of(layer.tensor)} values; the limit is {MOST_VALUES}")
    if c > MOST_CHANNELS and not layer.flat:
        raise section.error(f"{label} gives {c} channels; the limit is {MOST_CHANNELS}")
    if net.parameters.count > MOST_PARAMETERS:
        raise section.error(f"{label} brings the weights to {net.parameters.count}; the limit is {MOST_PARAMETERS}")
