"""Where each parameter lies on the device. All are in one flat buffer, so that one launch can update them all."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from darkcl.frontends.darknet.filters import Filters
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.parameters import Blob
from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.batch_norm import pair
from darkcl.graph.ops.flat import Part
from darkcl.kernels.launch import ceil_div

BLOCK = 256  # Each array starts at a multiple of this, so all the values of a block have one learning rate.

_UNTRAINED_KEYS = ("xnor", "binary", "cbn", "dontload", "dontloadscales")
_IGNORED_KEYS = (
    "weights_reject_freq equidistant_point badlabels_rejection_percentage num_sigmas_reject_badlabels try_fix_nan "
    "clip assisted_excitation sway rotate stretch stretch_sway grad_centr reverse ratio noobj truth"
)
_UNTRAINED_LAYERS = ("rnn", "crnn", "gru", "lstm", "conv_lstm", "detection", "contrastive", "iseg", "history")


@dataclass(frozen=True)
class Entry:
    """One array of a flat buffer."""

    part: Part
    filters: Filters
    blobs: tuple[Blob, ...]  # The weights, the bias and scale, or the mean and variance. A missing scale is 1.

    @property
    def is_weights(self) -> bool:
        return self.blobs[0].role == "weights"

    def places(self) -> Array:
        """Where its values are in a weights file."""
        places = np.concatenate([np.arange(blob.start, blob.start + blob.count) for blob in self.blobs])
        return self.filters.arranged(places).transpose(2, 3, 1, 0).ravel() if self.is_weights else places


@dataclass
class FlatBuffer:
    """One buffer's entries."""

    entries: list[Entry] = field(default_factory=list)
    blocks: int = 1  # The first is spare, so that no buffer is empty.

    @property
    def shape(self) -> Shape:
        return Shape(1, self.blocks, 1, BLOCK)

    def add(self, shape: Shape, filters: Filters, *blobs: Blob) -> Part:
        self.entries.append(Entry(Part(self.blocks * BLOCK, shape), filters, blobs))
        self.blocks += ceil_div(shape.size, BLOCK)
        return self.entries[-1].part

    def by_block(self, values: list[float]) -> Array:
        """Expand one value for each entry to one for each block."""
        counts = [ceil_div(entry.part.seen_as.size, BLOCK) for entry in self.entries]
        return np.repeat(np.array([0, *values], np.float32), [1, *counts])

    def taken_from(self, stored: Array) -> Array:
        values = np.zeros(self.shape.size, np.float32)
        for entry in self.entries:
            own, places = values[entry.part.start :][: entry.part.seen_as.size], entry.places()
            own[: len(places)], own[len(places) :] = stored[places], 1
        return values

    def put_into(self, stored: Array, values: Array) -> None:
        for entry in self.entries:
            places = entry.places()
            stored[places] = values[entry.part.start :][: len(places)]


@dataclass(frozen=True)
class FilterParameters:
    """Where one convolution's arrays are."""

    weights: Part
    affine: Part
    moments: Part | None


class Layout:
    """The buffers of trainable parameters and of rolling statistics. It refuses a model that cannot be trained."""

    def __init__(self, model: DarknetModel) -> None:
        self.sections = model.sections[1:]
        stops = [index for index, section in enumerate(self.sections) if section.integer("stopbackward", 0, 0) == 1]
        self.stop = max(stops, default=-1)  # No gradient enters this layer, and those before it are frozen.
        self.is_detector = bool(model.native.heads)
        self.trainable, self.statistics = FlatBuffer(), FlatBuffer()
        self.by_filters: dict[Filters, FilterParameters] = {}
        _require_trainable(model, self.stop)
        _warn_of_ignored_keys(model)
        for filters in dict.fromkeys(model.native.filters.values()):
            if filters.weights.layer >= self.stop:
                self.by_filters[filters] = self._add(filters)

    def _add(self, filters: Filters) -> FilterParameters:
        (count, high, wide, channels), norm = filters.shape, filters.norm
        return FilterParameters(
            self.trainable.add(Shape(high, wide, channels, count), filters, filters.weights),
            self.trainable.add(pair(count), filters, filters.bias, *([norm.scale] if norm else [])),
            self.statistics.add(pair(count), filters, norm.mean, norm.variance) if norm else None,
        )


def _blobs(filters: Filters) -> Iterator[Blob]:
    yield from (filters.weights, filters.bias)
    if filters.norm:
        yield from (filters.norm.scale, filters.norm.mean, filters.norm.variance)


def _require_trainable(model: DarknetModel, stop: int) -> None:
    covered = {blob for filters in model.native.filters.values() for blob in _blobs(filters)}
    others = {blob.layer for blob in model.native.blobs if blob not in covered}
    for index, (layer, section) in enumerate(zip(model.native.layers, model.sections[1:], strict=True)):
        if layer.type in _UNTRAINED_LAYERS:
            raise section.error(f"layer {index}, a [{section.name}], can be run but not trained")
        if index in others and index > stop:
            raise section.error(f"the weights of layer {index}, a [{section.name}], can be run but not trained")
        for key in _UNTRAINED_KEYS:
            if key in section and section.flag(key) and (index >= stop or key.startswith("dontload")):
                advice = "; `darkcl partial` cuts layers off a weights file" * key.startswith("dontload")
                raise section.error(f"a layer with {key}= can be run but not trained{advice}", key)


def _warn_of_ignored_keys(model: DarknetModel) -> None:
    for key in _IGNORED_KEYS.split():
        setting = (each for each in model.sections if key in each and not each.name.startswith("reorg"))
        if section := next((each for each in setting if each.text(key, "0") != "0"), None):
            section.warn(f"darkcl trains without {key}=, here and in any later section", key)
