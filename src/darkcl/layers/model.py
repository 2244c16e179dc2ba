"""A cfg and its weights, which lower to a graph for any batch and input size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from darkcl.errors import FormatError, UsageError
from darkcl.formats.options import Options, suggestion
from darkcl.formats.text import excerpt
from darkcl.formats.weights import WeightsFile
from darkcl.graph.core import Graph, Node, Shape, Tensor
from darkcl.graph.expression import Pointwise, operand
from darkcl.layers import classifying, convolutional, heads, joining, pooling, rearranging
from darkcl.layers.builder import (
    LONGEST_SIDE,
    MOST_CHANNELS,
    MOST_VALUES,
    Builder,
    Dialect,
    Head,
    Layer,
    ShapeMismatchError,
    size_of,
)
from darkcl.layers.parameters import Blob, Parameters

LOWERINGS: dict[str, Callable[[Options, Builder], Layer]] = {
    "convolutional": convolutional.convolutional,
    "connected": convolutional.connected,
    "maxpool": pooling.maxpool,
    "avgpool": pooling.avgpool,
    "route": joining.route,
    "shortcut": joining.shortcut,
    "scale_channels": joining.scale_channels,
    "upsample": rearranging.upsample,
    "reorg": rearranging.reorg,
    "dropout": rearranging.dropout,
    "softmax": classifying.softmax,
    "cost": classifying.cost,
    "yolo": heads.yolo,
    "region": heads.region,
}

ALIASES = {
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
    "yolo4": "yolo",
}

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
    "stopbackward onlyforward dontload dontloadscales learning_rate truth dontsave smooth clip dont_update "
    "burnin_update train_only_bn"
)


@dataclass(frozen=True)
class Lowered:
    """A model at one input shape."""

    graph: Graph
    input: Tensor
    layers: list[Layer]
    blobs: list[Blob]

    @property
    def parameter_count(self) -> int:
        return sum(blob.count for blob in self.blobs)

    @property
    def heads(self) -> list[Head]:
        return [layer.head for layer in self.layers if layer.head]

    @property
    def results(self) -> list[Layer]:
        """Each detection layer, or else the last layer that is not a `[cost]`."""
        last = [layer for layer in self.layers if layer.type != "cost"][-1:] or self.layers[-1:]
        return [layer for layer in self.layers if layer.head] or last

    def planar(self, layer: Layer) -> Tensor:
        """A new tensor with the layer's output in Darknet's layout."""
        maker = next(node for node in self.graph.nodes if node.output is layer.tensor)
        # A head's formula can write that layout itself.
        own = layer.head and isinstance(maker.op, Pointwise)
        op, inputs = (maker.op, maker.inputs) if own else (Pointwise(operand(0)), (layer.tensor,))
        self.graph.nodes.append(Node(op, inputs, Tensor(layer.tensor.shape, planar=True), maker.label))
        return self.graph.nodes[-1].output


class Model:
    def __init__(
        self, sections: list[Options], weights: WeightsFile | None = None, dialect: Dialect = "alexeyab"
    ) -> None:
        if dialect not in get_args(Dialect):
            raise UsageError(f"dialect must be 'alexeyab' or 'pjreddie', not {dialect!r}")
        self.sections, self.weights, self.dialect = sections, weights, dialect
        self.origin = sections[0].origin
        self.input_shape = input_shape(sections[0])
        self.letterbox = sections[0].flag("letter_box") or dialect == "pjreddie"
        self.native = self._lower_or_explain(self.input_shape)
        sections[0].accept(_NET_TRAINING_KEYS)
        for section in sections:
            section.warn_unread()
        if weights:
            weights.require(self.native.parameter_count, self.origin)

    def lower(self, shape: Shape) -> Lowered:
        """A fresh graph, which the caller may add to."""
        lowered = self._lower_or_explain(shape)
        if lowered.parameter_count != self.native.parameter_count:
            size = f"{self.input_shape.w}x{self.input_shape.h}"
            raise UsageError(
                f"{self.origin} has fully connected layers, so its input must be {size}, not {shape.w}x{shape.h}"
            )
        return lowered

    def _lower_or_explain(self, shape: Shape) -> Lowered:
        try:
            return self._lower(shape)
        except ShapeMismatchError as mismatch:
            sizes = self._nearest_sizes(shape)
            advice = f" The nearest sizes that work: {' and '.join(sizes)}." if sizes else ""
            raise FormatError(f"{mismatch} (the input is {shape.w}x{shape.h}).{advice}") from None

    def _lower(self, shape: Shape) -> Lowered:
        net = Builder(Tensor(shape, planar=True), Parameters(self.weights), self.dialect)
        for index, section in enumerate(self.sections[1:]):
            kind = ALIASES.get(section.name, section.name)
            if kind not in LOWERINGS:
                name = excerpt(f"[{section.name}]")
                raise section.error(f"the section {name} is not supported{suggestion(kind, LOWERINGS)}")
            section.accept(_LAYER_TRAINING_KEYS)
            net.graph.label, net.parameters.layer = f"layer {index} [{kind}]", index
            try:
                layer = LOWERINGS[kind](section, net)
            except ShapeMismatchError as mismatch:
                raise ShapeMismatchError(f"{section.where()}: {net.graph.label} cannot run: {mismatch}") from None
            if layer.tensor.shape.size > MOST_VALUES * shape.n:
                raise section.error(
                    f"{net.graph.label} gives {size_of(layer.tensor)} values; the limit is {MOST_VALUES}"
                )
            layer.type, layer.section = kind, section
            net.layers.append(layer)
        return Lowered(net.graph, net.input, net.layers, net.parameters.blobs)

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
            self._lower(shape)
        except (ShapeMismatchError, FormatError):
            return False
        return True


def input_shape(net: Options) -> Shape:
    limits = {"height": LONGEST_SIDE, "width": LONGEST_SIDE, "channels": MOST_CHANNELS}
    if "inputs" in net and not all(key in net for key in limits):
        net.accept(" ".join(limits))
        return Shape(1, 1, 1, net.integer("inputs", most=MOST_CHANNELS))
    net.accept("inputs")
    shape = Shape(1, *(net.integer(key, most=most) for key, most in limits.items()))
    if shape.size > MOST_VALUES:
        raise net.error(f"width x height x channels is {shape.size}; the limit is {MOST_VALUES}", "width")
    return shape
