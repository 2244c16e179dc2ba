"""The layers that OpenCV 4 makes of a cfg: their names, their types, and the value that each gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from darkcl.errors import FormatError, UsageError
from darkcl.formats.text import MIB, StrPath
from darkcl.frontends.darknet.builder import Layer as DarknetLayer
from darkcl.frontends.darknet.builder import Settings
from darkcl.frontends.darknet.cfg import decode_cfg, read_cfg
from darkcl.frontends.darknet.layers.activation import activation_name
from darkcl.frontends.darknet.model import DarknetModel, LoweredLayers
from darkcl.frontends.darknet.taps import BeforeActivation, BeforeBatchNorm, Output, RouteInput, Rows, Tap, Tapped
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.activations import ACTIVATIONS
from darkcl.graph.core import Array, Shape
from darkcl.graph.expression import Expr
from darkcl.graph.layout import Dims
from darkcl.model import LONGEST_SIDE

_INPUT = "data"
_EPSILON = 1e-6  # OpenCV's batch norm; Darknet's has 1e-5.

# For each section: how OpenCV's name for it begins, and its type. Any other keeps the cfg's name for both.
_KINDS = {
    "convolutional": ("conv", "Convolution"),
    "connected": ("fullyConnected", "InnerProduct"),
    "maxpool": ("pool", "Pooling"),
    "avgpool": ("avgpool", "Pooling"),
    "softmax": ("softmax", "Softmax"),
    "shortcut": ("shortcut", "Eltwise"),
    "sam": ("sam", "Eltwise"),
    "scale_channels": ("scale_channels", "Scale"),
    "upsample": ("upsample", "Resize"),
    "reorg": ("reorg", "Reorg"),
    "crop": ("crop", "Slice"),
    "dropout": ("identity", "Identity"),
    "cost": ("identity", "Identity"),
}
_ACTIVATED = "convolutional", "connected", "shortcut", "sam", "scale_channels"
_ACTIVATION_TYPES = {
    "leaky": "ReLU",
    "relu": "ReLU",
    "logistic": "Sigmoid",
    "tanh": "TanH",
    "mish": "Mish",
    "swish": "Swish",
}


@dataclass(frozen=True)
class Layer:
    """Implements the protocol `named_layers.NamedLayer`."""

    name: str
    type: str
    tap: Tap
    nms: float = 0.0
    inputs: tuple[str, ...] = ()
    lowered: LoweredLayers | None = None

    def weights(self) -> list[Array]:
        if not self.lowered or self.type not in ("Convolution", "InnerProduct", "BatchNorm"):
            return []
        filters = self.tap.filters(self.lowered)
        if self.type == "BatchNorm" and (norm := filters.norm):
            return [blob.read()[None] for blob in (norm.mean, norm.variance, norm.scale, filters.bias)]
        weights = filters.arranged(filters.weights.read())
        weights = weights.reshape(len(weights), -1) if self.type == "InnerProduct" else weights
        return [weights] if isinstance(self.tap, BeforeBatchNorm) else [weights, filters.bias.read()[None]]


class DarknetLayers:
    def __init__(self, cfg: StrPath | bytes, weights: StrPath | bytes | None) -> None:
        if isinstance(cfg, bytes) and len(cfg) > 2 * MIB:
            raise FormatError("the cfg buffer is larger than 2 MiB, the limit for a cfg")
        sections = decode_cfg(cfg, "the cfg buffer") if isinstance(cfg, bytes) else read_cfg(cfg)
        for section in sections:
            section.substitute("activation", "silu", "swish")  # Unlike Darknet, OpenCV knows that name.
            if section.name == "yolo":
                section.accept("thresh nms_threshold")
        file = None if weights is None else WeightsFile(weights)
        self.model = DarknetModel(sections, file, settings=Settings(epsilon=_EPSILON))
        if self.model.letterbox:
            sections[0].warn(
                "letter_box=1 has no effect in dnn, as in OpenCV: blobFromImage and DetectionModel stretch pictures. "
                "To letterbox, use blobFromImageWithParams with DNN_PMODE_LETTERBOX, or darkcl.load",
                "letter_box",
            )
        self.origin, self.inputs = self.model.origin, (_INPUT,)
        self.picture_size = self.model.input_shape.w, self.model.input_shape.h
        self.layers = _layers(self.model.native)
        read = {name for layer in self.layers for name in layer.inputs}
        self.outputs = tuple(layer.name for layer in self.layers if layer.name not in read)
        self._taps = {layer.name: layer.tap for layer in self.layers}

    def check_input(self, name: str, shape: Dims) -> None:
        channels = self.model.input_shape.c
        if len(shape) != 4 or shape[1] != channels or min(shape) < 1 or max(shape[2:]) > LONGEST_SIDE:
            raise UsageError(f"the input takes numbers of shape (batch, {channels}, height, width), not {shape}")

    def shapes(self, inputs: Mapping[str, Dims]) -> list[Dims]:
        """Of each layer's output."""
        n, c, h, w = inputs[_INPUT]
        return [output.shape for output in self.lowering(list(self._taps))(Shape(n, h, w, c)).outputs]

    def lowering(self, names: Sequence[str]) -> Tapped:
        """For `inference.forward`, which then returns those layers' outputs."""
        return Tapped(self.model, tuple(self._taps[name] for name in names))


def _layers(lowered: LoweredLayers) -> list[Layer]:
    layers: dict[str, Layer] = {}
    outputs = {-1: _INPUT}  # By section: the name of its last layer.
    extra = 0  # OpenCV counts each slice of a route, and a crop's scaling, as a section.
    for index, section in enumerate(lowered.layers):
        make = _head if section.head else _route if section.type == "route" else _plain
        made = list(make(section, index, index + extra))
        if made[-1].name in layers:  # A second [region], which OpenCV refuses.
            made[-1] = replace(made[-1], name=f"{made[-1].name}_{index + extra}")
        extra += (len(made) - 1) * (section.type in ("route", "crop"))
        sources = tuple(outputs[source] for source in _sources(index, section))
        for position, layer in enumerate(made):
            if isinstance(layer.tap, RouteInput):
                inputs: tuple[str, ...] = (sources[position],)
            elif position and section.type == "route":
                inputs = tuple(each.name for each in made[:position])
            else:
                inputs = (made[position - 1].name,) if position else sources
            inputs += (_INPUT,) * (layer.type == "Region")  # It takes the picture's size from the input.
            layers[layer.name] = replace(layer, inputs=inputs, lowered=lowered)
        outputs[index] = made[-1].name
    return list(layers.values())


def _sources(index: int, layer: DarknetLayer) -> list[int]:
    """The sections that this one reads. -1 is the input."""
    assert layer.section
    offsets = layer.section.integers("layers") if layer.type == "route" else [-1]
    if layer.type in ("shortcut", "sam", "scale_channels"):
        offsets += layer.section.integers("from")
    return [offset + index * (offset < 0) for offset in offsets]


def _head(layer: DarknetLayer, index: int, number: int) -> Iterator[Layer]:
    assert layer.section
    yield Layer(f"permute_{number}", "Permute", Output(index - 1, planar=False))
    if layer.type in ("region", "detection"):
        yield Layer("detection_out", "Region", Rows(index, layer.section.number("thresh", 0.001)), 0.4)
    else:
        rows = Rows(index, layer.section.number("thresh", 0.2))
        yield Layer(f"yolo_{number}", "Region", rows, layer.section.number("nms_threshold", 0))


def _route(layer: DarknetLayer, index: int, number: int) -> Iterator[Layer]:
    assert layer.section
    count, sliced = len(_sources(index, layer)), layer.section.integer("groups", 1) > 1
    if count == 1:
        kind = "Slice" if sliced else "Identity"
        yield Layer(f"{kind.lower()}_{number}", kind, Output(index))
    else:
        yield from (Layer(f"slice_{number + part}", "Slice", RouteInput(index, part)) for part in range(count * sliced))
        yield Layer(f"concat_{number + count * sliced}", "Concat", Output(index))


def _plain(layer: DarknetLayer, index: int, number: int) -> Iterator[Layer]:
    """The layer itself, its batch norm, and its activation, which OpenCV gives the next section's number."""
    assert layer.section
    stem, kind = _KINDS.get(layer.type, (layer.type, layer.type))
    whole: Tap = Output(index)
    last = None
    if layer.type == "crop" and not layer.section.flag("noadjust"):
        whole, last = BeforeActivation(index, _adjusted), Layer(f"adjust_crop_{number + 1}", "Scale", Output(index))
    elif layer.type in _ACTIVATED and (name := layer.section.text("activation", "linear")) != "linear":
        # normalize_channels and its kin are not pointwise, so reading before one of them is refused.
        activation = ACTIVATIONS.get(activation_name(layer.section, "linear"), ACTIVATIONS["relu"])
        whole = BeforeActivation(index, activation)
        last = Layer(f"{name}_{number + 1}", _ACTIVATION_TYPES.get(name, name), Output(index))
    if layer.type in ("convolutional", "connected") and layer.section.flag("batch_normalize"):
        yield Layer(f"{stem}_{number}", kind, BeforeBatchNorm(index))
        stem, kind = "bn", "BatchNorm"
    yield Layer(f"{stem}_{number}", kind, whole)
    if last:
        yield last


def _adjusted(x: Expr) -> Expr:
    return x * 2 - 1
