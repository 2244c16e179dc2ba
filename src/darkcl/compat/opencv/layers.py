"""The layers that OpenCV 4 makes of a cfg: their names, their types, and where each is read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from darkcl.frontends.darknet.builder import Layer as DarknetLayer
from darkcl.frontends.darknet.model import LoweredLayers
from darkcl.frontends.darknet.taps import Before, Output, Part, Rows, Tap, Unnormalized
from darkcl.graph.activations import ACTIVATIONS
from darkcl.graph.expression import Expr

# The start of the name, and the type. Any other section is called as in the cfg.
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
    "silu": "Swish",
}


@dataclass(frozen=True)
class Layer:
    """What `Net.getLayer` gives."""

    name: str
    type: str
    _tap: Tap
    _nms: float = 0.0  # OpenCV suppresses inside a [region].
    _ends: bool = False  # Whether no other layer reads it.

    def outputNameToIndex(self, outputName: str) -> int:
        return -1


def opencv_layers(lowered: LoweredLayers) -> list[Layer]:
    read = {source for index, layer in enumerate(lowered.layers) for source in _sources(index, layer)}
    layers: list[Layer] = []
    extra = 0  # OpenCV counts each slice of a route, and a crop's scaling, as a section.
    for index, layer in enumerate(lowered.layers):
        make = _head if layer.head else _route if layer.type == "route" else _plain
        *inner, last = make(layer, index, index + extra)
        extra += len(inner) * (layer.type in ("route", "crop"))
        if any(each.name == last.name for each in layers):  # A second [region], which OpenCV refuses.
            last = replace(last, name=f"{last.name}_{index + extra}")
        layers += [*inner, replace(last, _ends=index not in read)]
    return layers


def _sources(index: int, layer: DarknetLayer) -> list[int]:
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
        yield from (Layer(f"slice_{number + part}", "Slice", Part(index, part)) for part in range(count * sliced))
        yield Layer(f"concat_{number + count * sliced}", "Concat", Output(index))


def _plain(layer: DarknetLayer, index: int, number: int) -> Iterator[Layer]:
    """The layer itself, its batch norm, and its activation, which bears the next number."""
    assert layer.section
    stem, kind = _KINDS.get(layer.type, (layer.type, layer.type))
    whole: Tap = Output(index)
    last = None
    if layer.type == "crop" and not layer.section.flag("noadjust"):
        whole, last = Before(index, _adjusted), Layer(f"adjust_crop_{number + 1}", "Scale", Output(index))
    elif layer.type in _ACTIVATED and (name := layer.section.text("activation", "linear")) != "linear":
        whole = Before(index, ACTIVATIONS.get(name, ACTIVATIONS["relu"]))
        last = Layer(f"{name}_{number + 1}", _ACTIVATION_TYPES.get(name, name), Output(index))
    if layer.type in ("convolutional", "connected") and layer.section.flag("batch_normalize"):
        yield Layer(f"{stem}_{number}", kind, Unnormalized(index))
        stem, kind = "bn", "BatchNorm"
    yield Layer(f"{stem}_{number}", kind, whole)
    if last:
        yield last


def _adjusted(x: Expr) -> Expr:
    return x * 2 - 1
