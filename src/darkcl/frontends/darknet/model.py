"""A cfg and its weights, which lower to a graph for any batch and input size."""

import copy
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from darkcl.errors import FormatError, UsageError
from darkcl.formats.options import Options, suggestion
from darkcl.formats.text import StrPath, excerpt
from darkcl.frontends.darknet.builder import (
    MOST_CHANNELS,
    MOST_VALUES,
    Builder,
    Dialect,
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
from darkcl.frontends.darknet.trees import Tree, read_map, read_nodes
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Graph, Node, Shape, Tensor
from darkcl.graph.expression import Pointwise, operand
from darkcl.model import LONGEST_SIDE, Head, Lowered, Model, Output, State, Task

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

_NET_TRAINING_KEYS = (
    "batch subdivisions time_steps max_batches learning_rate learning_rate_min momentum decay policy burn_in power "
    "step scale steps scales seq_scales gamma sgdr_cycle sgdr_mult adam B1 B2 eps ema_alpha loss_scale angle aspect "
    "saturation exposure hue flip blur gaussian_noise mixup cutmix mosaic mosaic_bound max_crop min_crop max_ratio "
    "min_ratio center clip random notruth resize_step label_smooth_eps track augment_speed sequential_subdivisions "
    "try_fix_nan weights_reject_freq equidistant_point badlabels_rejection_percentage num_sigmas_reject_badlabels "
    "use_cuda_graph dynamic_minibatch optimized_memory workspace_size_limit_MB contrastive contrastive_jit_flip "
    "contrastive_color unsupervised attention adversarial_lr max_chart_loss show_receptive_field"
)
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

    @property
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
        maker = next(node for node in self.graph.nodes if node.output is layer.tensor)
        # A head's formula can write that layout itself.
        own = layer.head and isinstance(maker.op, Pointwise)
        op, inputs = (maker.op, maker.inputs) if own else (Pointwise(operand(0)), (layer.tensor,))
        self.graph.nodes.append(Node(op, inputs, Tensor(layer.tensor.shape, planar=True), maker.label))
        return self.graph.nodes[-1].output

    def output(self, layer: Layer) -> Output:
        n, h, w, c = layer.tensor.shape
        return Output(self.planar(layer), (n, c * h * w) if layer.flat else (n, c, h, w))

    def lowered(self, outputs: Sequence[Output], scores: Output | None = None) -> Lowered:
        return Lowered(self.graph, self.input, outputs, self.heads, scores, self.states, self.tree is not None)


class DarknetModel:
    """It follows the `Model` protocol. `native` is its layers at the cfg's own size."""

    def __init__(
        self,
        sections: list[Options],
        weights: WeightsFile | None = None,
        dialect: Dialect = "alexeyab",
        settings: Settings | None = None,
    ) -> None:
        if dialect not in get_args(Dialect):
            raise UsageError(f"dialect must be 'alexeyab' or 'pjreddie', not {dialect!r}")
        self.sections, self.weights, self.dialect, self.settings = sections, weights, dialect, settings or Settings()
        self.origin = sections[0].origin
        self.input_shape = input_shape(sections[0])
        self._trees: dict[int, Tree] = {}
        self.native = self._lower_or_explain(self.input_shape, self.settings)
        # pjreddie's fork letterboxes, except in its YOLOv1 commands.
        is_yolov1 = any(layer.type == "detection" for layer in self.native.layers)
        self.letterbox = sections[0].flag("letter_box") or (dialect == "pjreddie" and not is_yolov1)
        sections[0].accept(_NET_TRAINING_KEYS)
        for section in sections:
            section.warn_unread()
        if weights:
            self._require_size(weights)

    @property
    def task(self) -> Task | None:
        if self.native.heads:
            return "detect"
        last = self.native.results[0]
        is_vector = last.flat or last.tensor.shape.pixels == 1
        return "classify" if is_vector and self.input_shape.pixels > 1 else None

    @property
    def classes(self) -> int:
        if heads := self.native.heads:
            return max(head.coding.classes for head in heads)
        return self.native.results[0].tensor.shape.size

    @property
    def recurrent(self) -> bool:
        return bool(self.native.states)

    @property
    def parameter_count(self) -> int:
        return self.native.parameter_count

    def lower(self, shape: Shape, hier: float | None = None) -> Lowered:
        layers = self.lower_layers(shape, hier)
        scores = layers.results[0].scores
        return layers.lowered(
            [layers.output(each) for each in layers.results], layers.output(Layer(scores)) if scores else None
        )

    def with_class_map(self, path: StrPath) -> "DarknetModel":
        """This detector, scoring only the nodes of its class tree that a map file lists."""
        assert self.native.tree
        return self._with(Settings(class_map=read_map(path, len(self.native.tree.parents))))

    def with_objectness_only(self) -> "DarknetModel":
        """This detector with one class, whose score is a box's objectness."""
        return self._with(Settings(proposals=True))

    def with_ranked_leaves(self, path: StrPath | None = None) -> "DarknetModel":
        """This classifier, scoring only the leaves of its class tree, if it has one, or the nodes that a file names."""
        if not (tree := self.native.tree):
            return self
        return self._with(Settings(ranked=tree.leaves if path is None else read_nodes(path, tree)))

    def _with(self, settings: Settings) -> "DarknetModel":
        model = copy.copy(self)
        model.settings, model.native = settings, self._lower_or_explain(self.input_shape, settings)
        return model

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"native": None}  # A graph holds closures, which cannot be pickled.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.native = self._lower_or_explain(self.input_shape, self.settings)

    def checksum(self) -> str:
        """Of the cfg's keys and of the weights, if there are any."""
        total = zlib.crc32(ascii([section.content() for section in self.sections]).encode())
        for blob in self.native.blobs if self.weights else ():
            total = zlib.crc32(blob.read().tobytes(), total)
        return f"{total:08x}"

    def _require_size(self, weights: WeightsFile) -> None:
        try:
            weights.require(self.native.parameter_count, self.origin)
        except FormatError as error:
            if not any(layer.type == "batchnorm" for layer in self.native.layers):
                raise
            raise FormatError(f"{error}, or to the other dialect: only alexeyab's [batchnorm] has biases") from None

    def lower_layers(self, shape: Shape, hier: float | None = None, training: bool = False) -> LoweredLayers:
        """A fresh graph, which the caller may add to."""
        settings = replace(self.settings, hier=self.settings.hier if hier is None else hier, training=training)
        lowered = self._lower_or_explain(shape, settings)
        if lowered.parameter_count != self.native.parameter_count:
            size = f"{self.input_shape.w}x{self.input_shape.h}"
            given = f"{shape.w}x{shape.h}"
            raise UsageError(f"{self.origin} has weights for each pixel, so its input must be {size}, not {given}")
        return lowered

    def _lower_or_explain(self, shape: Shape, settings: Settings) -> LoweredLayers:
        try:
            return self._lower(shape, settings)
        except ShapeMismatchError as mismatch:
            sizes = self._nearest_sizes(shape)
            advice = f" The nearest sizes that work: {' and '.join(sizes)}." if sizes else ""
            raise FormatError(f"{mismatch} (the input is {shape.w}x{shape.h}).{advice}") from None

    def _lower(self, shape: Shape, settings: Settings) -> LoweredLayers:
        x, parameters = Tensor(shape, planar=True), Parameters(self.weights)
        net = Builder(x, parameters, self.dialect, self.sections[1:], settings, self._trees)
        for index, section in enumerate(net.sections):
            kind = ALIASES.get(section.name, section.name)
            if kind not in LOWERINGS:
                name = excerpt(f"[{section.name}]")
                raise section.error(f"the section {name} is not supported{suggestion(kind, LOWERINGS)}")
            section.accept(_LAYER_TRAINING_KEYS)
            net.graph.label = f"layer {index} [{kind}]"
            parameters.layer, parameters.skipping = index, self._is_left_out(section)
            try:
                layer = LOWERINGS[kind](section, net)
            except ShapeMismatchError as mismatch:
                raise ShapeMismatchError(f"{section.where()}: {net.graph.label} cannot run: {mismatch}") from None
            _require_within_limits(section, net.graph.label, layer)
            if layer.head and settings.proposals:
                layer.head = yolo.proposing(net, layer.head)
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
            if all(map(self._lowers, tried)):
                return [f"{size.w}x{size.h}" for size in tried]
        return []

    def _lowers(self, shape: Shape) -> bool:
        try:
            self._lower(shape, self.settings)
        except (ShapeMismatchError, FormatError):
            return False
        return True


def as_darknet(model: Model) -> DarknetModel:
    """For features that only Darknet models have."""
    if not isinstance(model, DarknetModel):
        raise UsageError(f"this needs a Darknet .cfg and .weights, which {model.origin} is not")
    return model


def _require_within_limits(section: Options, label: str, layer: Layer) -> None:
    _, h, w, c = layer.tensor.shape
    if h * w * c > MOST_VALUES:
        raise section.error(f"{label} gives {size_of(layer.tensor)} values; the limit is {MOST_VALUES}")
    if c > MOST_CHANNELS and not layer.flat:
        raise section.error(f"{label} gives {c} channels; the limit is {MOST_CHANNELS}")


def input_shape(net: Options) -> Shape:
    limits = {"height": LONGEST_SIDE, "width": LONGEST_SIDE, "channels": MOST_CHANNELS}
    if "inputs" in net and not all(key in net for key in limits):
        net.accept(" ".join(limits))
        return Shape(1, 1, 1, net.integer("inputs", most=MOST_CHANNELS))
    shape = Shape(1, *(net.integer(key, most=most) for key, most in limits.items()))
    if shape.size > MOST_VALUES:
        raise net.error(f"width x height x channels is {shape.size}; the limit is {MOST_VALUES}", "width")
    if (inputs := net.integer("inputs", shape.size)) != shape.size:
        raise net.error(f"inputs={inputs} disagrees with width x height x channels, which is {shape.size}", "inputs")
    return shape
