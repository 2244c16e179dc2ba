"""MODEL: a network that the user names, with its heads resized for other classes and its weights carried over."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from darkcl import zoo
from darkcl.errors import FormatError, UsageError
from darkcl.formats.data import read_names
from darkcl.formats.files import StrPath
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header, WeightsFile
from darkcl.frontends.loader import find_files, is_onnx
from darkcl.graph.core import Array
from darkcl.training.auto.architectures import ARCHITECTURES
from darkcl.training.auto.cfg_text import Section, sections_of
from darkcl.training.initialization import initial_weights, numbers_in
from darkcl.training.layout import Layout

_OBJECT_PRIOR = 0.01  # The objectness that a new head starts at. At 0.5, its first steps would only unlearn that.
_HEAD_GAIN = 0.1  # On a new head's random weights, so that its boxes start as the anchors.


@dataclass(frozen=True)
class BaseModel:
    title: str
    model: DarknetModel  # Its layers.
    weights: WeightsFile | None
    loaded: int  # How many of the model's numbers the weights have. The rest start at random.
    names: Sequence[str] | None
    is_published: bool

    @classmethod
    def open(cls, word: StrPath, weights: StrPath | None) -> "BaseModel":
        """A published name, a cfg or a model's folder. It is refused at once if it cannot be trained."""
        try:
            is_published = isinstance(word, str) and zoo.is_name(word)
        except FormatError as error:
            raise FormatError(f"{error}\nTo train from scratch, there are {', '.join(ARCHITECTURES)}.") from None
        files = find_files(word, weights)
        if is_onnx(files.model):
            raise UsageError(f"{files.model} cannot be trained; give a Darknet cfg, a published name or an earlier run")
        model = DarknetModel(read_cfg(files.model))
        Layout(model)
        if model.task is None or model.native.tree:
            what = "has a class tree, so its classes cannot be replaced" if model.task else "finds no classes"
            raise UsageError(f"{model.origin} {what}")
        given = None if files.weights is None else WeightsFile(files.weights)
        names = read_names(files.names) if isinstance(files.names, str | os.PathLike) else files.names
        return cls(str(Path(word)), model, given, numbers_in(given, model) if given else 0, names, is_published)

    def checksum(self) -> str:
        whole = WeightsFile(initial_weights(self.model, self.weights, clear=True, seed=0)) if self.weights else None
        return DarknetModel(self.model.sections, whole).checksum()

    def layers(self, classes: int) -> list[Section]:
        """Its layers, for this many classes."""
        layers = sections_of(self.model.sections[1:])
        for index, (boxes, entries) in _outputs(self.model).items():
            key = "filters" if layers[index].name.startswith("conv") else "output"
            layers[index] = layers[index].changed(**{key: boxes * (entries + classes)})
            if entries:
                layers[index + 1] = layers[index + 1].changed(classes=classes).without("counters_per_class max")
        return layers

    def class_ids(self, names: Sequence[str]) -> dict[int, int]:
        """For each of these classes that it already knows, its own id."""
        if self.names is None:
            return {each: each for each in range(len(names))} if len(names) == self.model.classes else {}
        own = {name.casefold(): class_id for class_id, name in enumerate(self.names[: self.model.classes])}
        return {class_id: own[name.casefold()] for class_id, name in enumerate(names) if name.casefold() in own}


def _outputs(model: DarknetModel) -> dict[int, tuple[int, int]]:
    """For each layer that scores the classes: its boxes in a cell, and how many entries precede a box's classes."""
    layers, outputs = model.native.layers, {}
    for index, layer in enumerate(layers):
        if layer.head:
            outputs[index - 1] = len(layer.head.coding.anchors), 9 if layer.type == "Gaussian_yolo" else 5
    outputs = outputs or {max((blob.layer for blob in model.native.blobs), default=0): (1, 0)}
    for index, (boxes, entries) in outputs.items():
        layer = layers[index]
        if layer.type not in ("convolutional", "connected") or layer.tensor.shape.c != boxes * (
            entries + model.classes
        ):
            message = f"layer {index} must be a [convolutional] or [connected] that scores the classes, to be resized"
            raise model.sections[index + 1].error(message)
    return outputs


def starting_weights(model: DarknetModel, names: Sequence[str], base: BaseModel | None, seed: int) -> bytes:
    """A whole weights file for `model`, which has the layers of `base` if there is one."""
    numbers = WeightsFile(initial_weights(model, None, clear=True, seed=seed)).read(0, model.parameter_count).copy()
    outputs, known = _outputs(model), base.class_ids(names) if base else {}
    for index, blob in enumerate(model.native.blobs):
        own, old = numbers[blob.start : blob.start + blob.count], _stored(base, index) if base else None
        if blob.layer not in outputs:
            if old is not None and old.size == own.size:
                own[:] = old
            continue
        boxes, entries = outputs[blob.layer]
        rows = own.reshape(boxes, entries + len(names), -1)
        if blob.role == "weights":
            rows *= _HEAD_GAIN
        elif blob.role == "bias" and entries:
            rows[:, entries - 1], rows[:, entries:] = math.log(_OBJECT_PRIOR), -math.log(len(names))
        if base and old is not None and old.size == boxes * (entries + base.model.classes) * rows.shape[2]:
            old_rows = old.reshape(boxes, entries + base.model.classes, -1)
            rows[:, :entries] = old_rows[:, :entries]
            for class_id, old_id in known.items():
                rows[:, entries + class_id] = old_rows[:, entries + old_id]
    return Header().pack() + numbers.tobytes()


def _stored(base: BaseModel, index: int) -> Array | None:
    """One array of its weights, in today's order."""
    blob = base.model.native.blobs[index]
    if not base.weights or blob.start >= base.loaded:
        return None
    values = replace(blob, file=base.weights).read()
    is_matrix = blob.role == "weights" and base.model.native.layers[blob.layer].type == "connected"
    return np.ravel(values.reshape(blob.fan_in, -1).T) if is_matrix and base.weights.header.transposed else values
