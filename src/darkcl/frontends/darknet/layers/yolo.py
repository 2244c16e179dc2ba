"""`[yolo]` and `[Gaussian_yolo]`, and what all detection layers share."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darkcl.formats.options import Options
from darkcl.formats.text import excerpt
from darkcl.frontends.darknet.builder import MOST_CHANNELS, Builder, Layer
from darkcl.graph.activations import logistic
from darkcl.graph.core import Tensor, literal
from darkcl.graph.expression import exp, where_positive
from darkcl.graph.ops.decode import BoxCoding
from darkcl.model import Head

Sizes = tuple[tuple[float, float], ...]

MOST_ANCHORS = 1024

_TRAINING_KEYS = (
    "max map jitter resize random ignore_thresh truth_thresh iou_thresh iou_thresh_kind iou_loss iou_normalizer "
    "obj_normalizer cls_normalizer delta_normalizer max_delta counters_per_class label_smooth_eps objectness_smooth"
)
_TRACKING_KEYS = "embedding_layer track_history_size sim_thresh dets_for_track dets_for_show track_ciou_norm"

# How far a box's centre lies from the point that is predicted, in the box's own sizes.
_TO_CENTRE = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}


def yolo(section: Options, net: Builder) -> Layer:
    section.accept(f"{_TRAINING_KEYS} {_TRACKING_KEYS} focal_loss show_details")
    scale, squared = section.number("scale_x_y", 1), section.flag("new_coords")
    x, sizes = net.x, _masked_anchors(section, net, 4 if squared else 1)
    classes = require_filters(section, net, len(sizes), "masks")
    coding = BoxCoding(sizes, classes, not squared, not squared, scale, "square" if squared else "exp")
    # With new_coords, the convolution before has applied the logistic.
    squashed = [0] * 4 if squared else [1, 1, 0, 0]
    y = squash_entries(net, x, [*squashed, *[not squared] * (1 + classes)], [scale, scale, *[1] * (3 + classes)])
    return Layer(y, head=Head(x, coding, _distance_power(section)))


def gaussian_yolo(section: Options, net: Builder) -> Layer:
    """Each of x, y, w and h is followed by its uncertainty, and the mean of those four lowers the box's scores."""
    section.accept(f"{_TRAINING_KEYS} uc_normalizer")
    scale, sizes = section.number("scale_x_y", 1), _masked_anchors(section, net)
    boxes, classes = len(sizes), require_filters(section, net, len(sizes), "masks", 9)
    entries = 9 + classes
    y = squash_entries(net, net.x, [1, 1, 1, 1, 0, 1, 0, 1, 1, *[1] * classes], [scale, 1, scale, *[1] * (6 + classes)])

    uncertainties = net.pooled_channels(y, np.reshape(of_each_box([1, 3, 5, 7], entries, boxes), (boxes, 4)), "mean")
    source = net.formula(
        lambda value, uncertainty: value * (1 - uncertainty),
        net.picked(y, of_each_box([0, 2, 4, 6, *range(8, entries)], entries, boxes)),
        net.picked(uncertainties, of_each_box([*[-1] * 5, *[0] * classes], 1, boxes)),
    )
    if shift := to_centre(section):
        cells = np.zeros((boxes, 5 + classes))
        cells[:, :2] = np.multiply(sizes, (y.shape.w, y.shape.h)) * shift
        logs = net.picked(y, of_each_box([4, 6, *[-1] * (3 + classes)], entries, boxes))
        source = net.formula(lambda value, log, step: value + exp(log) * step, source, logs, literal(cells.ravel()))
    return Layer(y, head=Head(source, BoxCoding(sizes, classes, False, False), _distance_power(section)))


def to_centre(section: Options) -> float:
    return _TO_CENTRE[section.choice("yolo_point", "center", _TO_CENTRE)]


def objectness_only(net: Builder, head: Head) -> Head:
    """The same boxes with one class, whose score is the objectness."""
    channels = of_each_box([0, 1, 2, 3, 4, 4], 5 + head.coding.classes, len(head.coding.anchors))
    return Head(net.picked(head.source, channels), replace(head.coding, classes=1, gate_only=True))


def anchors(section: Options, least: int = 0) -> list[tuple[float, float]]:
    """The first `num=` anchors or, if that many are listed, the first `least`."""
    count = section.integer("num", 1, most=MOST_ANCHORS)
    values = _anchor_numbers(section) if "anchors" in section else [0.5] * 2 * count
    if len(values) < 2 * count:
        section.warn(
            f"num={count} needs {2 * count} numbers in anchors=, not {len(values)}; the rest are 0.5", "anchors"
        )
    values += [0.5] * (2 * count - len(values))
    return list(zip(values[::2], values[1::2], strict=False))[: max(count, least)]


def _anchor_numbers(section: Options) -> list[float]:
    text = section.text("anchors")
    if not (gap := re.search(r"(?<![0-9.])([0-9.]+)\s+([0-9.]+)", text)):
        return section.numbers("anchors")
    # Darknet drops all blanks, so any weights were trained with the joined number.
    read_as = excerpt(gap[1] + gap[2])
    section.warn(f"anchors= lacks a comma in {excerpt(gap[0])}, which is read as {read_as}, as in Darknet", "anchors")
    joined = Options(section.where("anchors"))
    joined.add("anchors", "".join(text.split()), 0)
    return joined.numbers("anchors")


def _masked_anchors(section: Options, net: Builder, gain: float = 1) -> Sizes:
    """This layer's anchors, as fractions of the network's input."""
    count = section.integer("num", 1, most=MOST_ANCHORS)
    mask = section.integers("mask", list(range(count)))
    if len(mask) > MOST_ANCHORS:
        raise section.error(f"mask= lists {len(mask)} anchors; the limit is {MOST_ANCHORS}", "mask")
    every = anchors(section, max(mask) + 1)
    if not all(0 <= index < len(every) for index in mask):
        raise section.error(f"mask= counts anchors from 0 to {len(every) - 1}", "mask")
    if len(every) > count:
        section.warn(f"mask= goes past num={count}; the anchors listed there are used", "mask")
    _, h, w, _ = net.input.shape
    return tuple((gain * every[index][0] / w, gain * every[index][1] / h) for index in mask)


def require_filters(section: Options, net: Builder, boxes: int, called: str, extra: int = 5) -> int:
    """Check that the layer before gives `classes + extra` channels for each box, and return `classes`."""
    classes = section.integer("classes", 20, most=MOST_CHANNELS)
    net.require_channels(section, boxes * (classes + extra), f"{boxes} {called} x ({classes} classes + {extra})")
    return classes


def _distance_power(section: Options) -> float | None:
    kind, beta = section.text("nms_kind", "default"), section.number("beta_nms", 0.6)
    powers = {"default": None, "greedynms": 0.6, "diounms": beta, "cornersnms": None}
    if kind not in powers:
        section.warn(f"nms_kind= takes {', '.join(powers)}; the default is used, as in Darknet", "nms_kind")
    return powers.get(kind)


def of_each_box(chosen: Sequence[int], entries: int, boxes: int) -> tuple[int, ...]:
    """The channels of the `chosen` entries, box by box. -1 stays -1."""
    return tuple(-1 if entry < 0 else box * entries + entry for box in range(boxes) for entry in chosen)


def squash_entries(net: Builder, x: Tensor, squashed: list[int], scales: list[float]) -> Tensor:
    """Apply the logistic to the entries that `squashed` marks, and then scale each entry's distance from 0.5."""
    boxes = x.shape.c // len(squashed)
    return net.formula(
        lambda value, squash, scale: where_positive(squash, logistic(value), value) * scale - (scale - 1) * 0.5,
        x,
        literal(np.tile(squashed, boxes)),
        literal(np.tile(scales, boxes)),
    )
