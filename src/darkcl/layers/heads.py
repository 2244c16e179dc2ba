"""Detection layers: `[yolo]` and `[region]`."""

import numpy as np

from darkcl.formats.options import Options
from darkcl.graph.activations import logistic
from darkcl.graph.core import Tensor, literal
from darkcl.graph.expression import where_positive
from darkcl.graph.pictures import BoxCoding
from darkcl.graph.softmax import Softmax
from darkcl.layers.builder import MOST_CHANNELS, Builder, Head, Layer, refuse

_YOLO_TRAINING_KEYS = (
    "max map jitter resize random ignore_thresh truth_thresh iou_thresh iou_thresh_kind iou_loss iou_normalizer "
    "obj_normalizer cls_normalizer delta_normalizer max_delta counters_per_class label_smooth_eps objectness_smooth "
    "focal_loss show_details embedding_layer track_history_size sim_thresh dets_for_track dets_for_show track_ciou_norm"
)
_REGION_TRAINING_KEYS = (
    "max map log sqrt jitter resize random rescore thresh absolute bias_match focal_loss "
    "coord_scale object_scale noobject_scale class_scale mask_scale"
)


def yolo(section: Options, net: Builder) -> Layer:
    section.accept(_YOLO_TRAINING_KEYS)
    x, every = net.x, anchors(section)
    mask = section.integers("mask", list(range(len(every))))
    if not all(0 <= index < len(every) for index in mask):
        raise section.error(f"mask= counts anchors from 0 to {len(every) - 1}, since num={len(every)}", "mask")
    classes = require_filters(section, net, len(mask), "masks")
    scale, squared = section.number("scale_x_y", 1), section.flag("new_coords")
    gain = 4 if squared else 1
    _, h, w, _ = net.input.shape
    sizes = tuple((gain * every[index][0] / w, gain * every[index][1] / h) for index in mask)
    coding = BoxCoding(sizes, classes, not squared, not squared, scale, "square" if squared else "exp")
    # With new_coords, the convolution before has applied the logistic.
    squashed = [0] * 4 if squared else [1, 1, 0, 0]
    y = _activated(net, x, [*squashed, *[int(not squared)] * (1 + classes)], [scale, scale, *[1] * (3 + classes)])
    return Layer(y, head=Head(x, coding, distance_power(section, net)))


def region(section: Options, net: Builder) -> Layer:
    refuse(section, "tree classfix background")
    section.accept(_REGION_TRAINING_KEYS)
    section.integer("coords", 4, least=4, most=4)
    x, every, pjreddie = net.x, anchors(section), net.dialect == "pjreddie"
    classes = require_filters(section, net, len(every), "anchors")
    _, h, w, c = x.shape
    if shares := section.flag("softmax"):
        x = net.add(Softmax(tuple((start, classes) for start in range(5, c, 5 + classes))), x)
    y = _activated(net, x, [pjreddie, pjreddie, 0, 0, 1, *[pjreddie and not shares] * classes], [1] * (5 + classes))
    coding = BoxCoding(tuple((wide / w, high / h) for wide, high in every), classes, not pjreddie, False)
    # AlexeyAB's fork gives this layer's output pixel by pixel.
    shown = y if pjreddie else net.rearranged(y, "by pixel", (c, h, w), lambda values: values.transpose(1, 2, 0))
    return Layer(shown, flat=True, head=Head(y, coding))


def anchors(section: Options) -> list[tuple[float, float]]:
    count = section.integer("num", 1, most=1024)
    values = section.numbers("anchors", [0.5] * 2 * count)
    if len(values) < 2 * count:
        section.warn(
            f"num={count} needs {2 * count} numbers in anchors=, not {len(values)}; the rest are 0.5", "anchors"
        )
    values += [0.5] * (2 * count - len(values))
    return [(values[2 * index], values[2 * index + 1]) for index in range(count)]


def require_filters(section: Options, net: Builder, boxes: int, called: str, extra: int = 5) -> int:
    """The number of classes, once the layer before is known to give `extra` more values than that for each box."""
    classes = section.integer("classes", 20, most=MOST_CHANNELS)
    wanted, given = boxes * (classes + extra), net.x.shape.c
    if given == wanted:
        return classes
    need = f"{boxes} {called} x ({classes} classes + {extra})"
    before = net.layers[-1].section if net.layers else None
    if before and "filters" in before:
        raise before.error(
            f"filters={given} should be filters={wanted}: the [{section.name}] on line {section.line} needs {need}",
            "filters",
        )
    raise section.error(f"[{section.name}] needs {wanted} channels, {need}, but gets {given}")


def distance_power(section: Options, net: Builder) -> float | None:
    kind, beta = section.text("nms_kind", "default"), section.number("beta_nms", 0.6)
    powers = {"default": None, "greedynms": 0.6, "diounms": beta}
    if kind not in powers:
        section.warn(f"nms_kind= takes {', '.join(powers)}; the default is used, as in Darknet", "nms_kind")
    return powers.get(kind)


def _activated(net: Builder, x: Tensor, squashed: list[int], scales: list[float]) -> Tensor:
    """The logistic on some of each box's entries, and then each entry scaled about one half."""
    boxes = x.shape.c // len(squashed)
    return net.formula(
        lambda value, squash, scale: where_positive(squash, logistic(value), value) * scale - (scale - 1) * 0.5,
        x,
        literal(np.tile(squashed, boxes)),
        literal(np.tile(scales, boxes)),
    )
