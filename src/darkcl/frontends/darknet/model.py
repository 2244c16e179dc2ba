"""A cfg and its weights, which lower to a graph for any batch and input size."""

import copy
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from darkcl.errors import FormatError, UsageError
from darkcl.formats.options import Options
from darkcl.formats.text import StrPath
from darkcl.frontends.darknet import Dialect
from darkcl.frontends.darknet.builder import (
    MOST_CHANNELS,
    MOST_VALUES,
    Layer,
    Settings,
)
from darkcl.frontends.darknet.lowering import LOWERINGS, LoweredLayers, Lowering
from darkcl.frontends.darknet.parameters import warn_of_zeros
from darkcl.frontends.darknet.trees import Tree, read_map, read_nodes
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Shape
from darkcl.model import LONGEST_SIDE, Lowered, Model, Preprocessing, Task

__all__ = ["LOWERINGS", "DarknetModel", "LoweredLayers", "as_darknet", "input_shape"]

_NET_TRAINING_KEYS = (
    "batch subdivisions time_steps max_batches learning_rate learning_rate_min momentum decay policy burn_in power "
    "step scale steps scales seq_scales gamma sgdr_cycle sgdr_mult adam B1 B2 eps ema_alpha loss_scale angle aspect "
    "saturation exposure hue flip blur gaussian_noise mixup cutmix mosaic mosaic_bound max_crop min_crop max_ratio "
    "min_ratio center clip random notruth resize_step label_smooth_eps track augment_speed sequential_subdivisions "
    "try_fix_nan weights_reject_freq equidistant_point badlabels_rejection_percentage num_sigmas_reject_badlabels "
    "use_cuda_graph dynamic_minibatch optimized_memory workspace_size_limit_MB contrastive contrastive_jit_flip "
    "contrastive_color unsupervised attention adversarial_lr max_chart_loss show_receptive_field"
)


class DarknetModel:
    """Implements the `Model` protocol. `native` holds its layers, lowered at the cfg's own size."""

    preprocessing = Preprocessing()
    names = named_tensors = unrecognised = None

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
        self.text_files = [Path(self.origin).absolute()]
        self._trees: dict[int, Tree] = {}
        self.native = self._lower(self.input_shape, self.settings)
        # pjreddie's fork letterboxes, except in its YOLOv1 commands.
        is_yolov1 = any(layer.type == "detection" for layer in self.native.layers)
        self.letterbox = sections[0].flag("letter_box") or (dialect == "pjreddie" and not is_yolov1)
        sections[0].accept(_NET_TRAINING_KEYS)
        for section in sections:
            section.warn_unread()
        if weights:
            self._require_size(weights)
            weights.detach()
            warn_of_zeros(weights, self.native.blobs)

    @property
    def paths(self) -> list[Path]:
        """The files that it was read from."""
        trees = [tree.path for tree in self._trees.values()]
        return [path for path in (*self.text_files, self.weights and self.weights.path, *trees) if path]

    @property
    def trained(self) -> bool:
        return self.weights is not None

    @property
    def class_parents(self) -> tuple[int, ...] | None:
        """Each class's parent, or -1, if the classes form a tree."""
        return self.native.tree.parents if self.native.tree else None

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

    def nearest_batch(self, wanted: int) -> int:
        return wanted

    def lower(self, shape: Shape, hier: float | None = None) -> Lowered:
        layers = self.lower_layers(shape, hier)
        scores = layers.results[0].scores
        return layers.lowered(
            [layers.output(each) for each in layers.results], layers.output(Layer(scores)) if scores else None
        )

    def with_class_map(self, path: StrPath) -> "DarknetModel":
        """This detector, scoring only the nodes of its class tree that a map file lists."""
        assert self.native.tree
        return self._with(Settings(class_map=read_map(path, len(self.native.tree.parents))), path)

    def with_objectness_only(self) -> "DarknetModel":
        """This detector with one class, whose score is a box's objectness."""
        return self._with(Settings(proposals=True))

    def with_ranked_leaves(self, path: StrPath | None = None) -> "DarknetModel":
        """This classifier, scoring only the leaves of its class tree, if it has one, or the nodes that a file names."""
        if not (tree := self.native.tree):
            return self
        return self._with(Settings(ranked=tree.leaves if path is None else read_nodes(path, tree)), path)

    def _with(self, settings: Settings, read_from: StrPath | None = None) -> "DarknetModel":
        model = copy.copy(self)
        model.text_files = self.text_files + ([] if read_from is None else [Path(read_from).absolute()])
        model.settings, model.native = settings, self._lower(self.input_shape, settings)
        return model

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"native": None}  # A graph holds closures, which cannot be pickled.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.native = self._lower(self.input_shape, self.settings)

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
        lowered = self._lower(shape, settings)
        if lowered.parameter_count != self.native.parameter_count:
            size = f"{self.input_shape.w}x{self.input_shape.h}"
            given = f"{shape.w}x{shape.h}"
            raise UsageError(f"{self.origin} has weights for each pixel, so its input must be {size}, not {given}")
        return lowered

    def _lower(self, shape: Shape, settings: Settings) -> LoweredLayers:
        return Lowering(self.sections[1:], self.weights, self.dialect, settings, self._trees).at(shape)


def as_darknet(model: Model) -> DarknetModel:
    """For features that only Darknet models have."""
    if not isinstance(model, DarknetModel):
        raise UsageError(f"this needs a Darknet .cfg and .weights, which {model.origin} is not")
    return model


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
