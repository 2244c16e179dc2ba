"""The input size and anchors that suit a data set's pictures and boxes."""

import math
from collections.abc import Sequence

import numpy as np

from darkcl.evaluation.anchors import cluster, mean_best_iou
from darkcl.frontends.darknet.layers import yolo
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.graph.core import Array
from darkcl.training.auto.architectures import STRIDE
from darkcl.training.auto.cfg_text import Section
from darkcl.training.auto.examples import Examples

_WANTED_BOX = 20  # Pixels across a typical box of a small class: two and a half cells of the finest head.
_SMALL_CLASS = 10  # That class's percentile among the classes.
_DETECTOR_SIDES = (224, 640)  # Of a square of the input's area.
_CLASSIFIER_SIDE = 160
_MOST_STRETCH = 4

_BOXES_CLUSTERED = 3000
_ZOOM = 0.3  # Augmentation changes a box's size by up to about this, as a logarithm.
_WORTH_NEW_ANCHORS = 0.1  # The gain in mean IoU for which a trained head's anchors are replaced.


def input_size(examples: Examples, scale: float) -> tuple[int, int]:
    """`scale` times the size at which the objects are large enough to learn. Pictures are hardly ever enlarged."""
    width, height = examples.picture_size
    if examples.dataset.is_classifier:
        side = max(16, 8 * round(min(scale * _CLASSIFIER_SIDE, width, height) / 8))
        return side, side
    sizes, class_ids = _boxes(examples)
    sides = np.sqrt(sizes.prod(axis=1))
    typical = np.percentile([np.median(sides[class_ids == each]) for each in np.unique(class_ids)], _SMALL_CLASS)
    mean_side = min(scale * float(np.clip(_WANTED_BOX / typical, *_DETECTOR_SIDES)), math.sqrt(width * height))
    stretch = math.sqrt(np.clip(width / height, 1 / _MOST_STRETCH, _MOST_STRETCH))
    across, down = (STRIDE * max(2, round(each / STRIDE)) for each in (mean_side * stretch, mean_side / stretch))
    return across, down


def with_anchors(layers: Sequence[Section], model: DarknetModel, examples: Examples, is_trained: bool) -> list[Section]:
    """`model` has these layers. Heads that are trained keep their anchors, unless those fit the boxes badly."""
    rng, shape = np.random.default_rng(0), model.input_shape
    sizes = rng.choice(_boxes(examples)[0], _BOXES_CLUSTERED) * np.exp(
        rng.uniform(-_ZOOM, _ZOOM, (_BOXES_CLUSTERED, 1))
    )
    fitted: dict[int, tuple[Array, float]] = {}  # By the number of anchors.
    layers = list(layers)
    for index, layer in enumerate(model.native.layers):
        if layer.head and layer.section:
            old = np.array(yolo.anchors(layer.section, max(layer.section.integers("mask", [0])) + 1))
            if len(old) not in fitted:
                fitted[len(old)] = cluster(sizes, len(old))
            new, fit = fitted[len(old)]
            # A [region]'s anchors count cells, and a [yolo]'s count pixels.
            unit = model.native.layers[index - 1].tensor.shape if layer.type == "region" else shape
            if not is_trained or fit > mean_best_iou(sizes, old / (unit.w, unit.h)) + _WORTH_NEW_ANCHORS:
                scaled = new * (unit.w, unit.h)
                pairs = scaled.round(2).clip(0.01) if layer.type == "region" else scaled.round().clip(1)
                layers[index] = layers[index].changed(anchors=", ".join(f"{w:g},{h:g}" for w, h in pairs))
    return layers


def _boxes(examples: Examples) -> tuple[Array, Array]:
    """Each training box's width and height as fractions of its picture, and its class."""
    labels = examples.train.boxes.values()
    sizes = np.concatenate([each.boxes[:, 2:] for each in labels]).astype(np.float64)
    return sizes, np.concatenate([each.class_id for each in labels])
