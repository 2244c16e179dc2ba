"""IoU and its variants, and Darknet's gradients of them. A box's last axis is centre x, y, width and height."""

import numpy as np

from darkcl.graph.core import Array

KINDS = ("mse", "iou", "giou", "diou", "ciou")


def _edges(box: Array) -> tuple[Array, Array]:
    return box[..., :2] - box[..., 2:] / 2, box[..., :2] + box[..., 2:] / 2


def _sides(a: Array, b: Array) -> tuple[Array, Array]:
    """The sides of the intersection, which are negative if the boxes are apart, and of the box that encloses both."""
    (a_low, a_high), (b_low, b_high) = _edges(a), _edges(b)
    return np.minimum(a_high, b_high) - np.maximum(a_low, b_low), np.maximum(a_high, b_high) - np.minimum(a_low, b_low)


def _angle_difference(a: Array, b: Array) -> Array:
    return np.asarray(np.arctan2(b[..., 2], b[..., 3]) - np.arctan2(a[..., 2], a[..., 3]))


def overlap(a: Array, b: Array, kind: str = "iou") -> Array:
    inner, hull = _sides(a, b)
    shared = inner.clip(0).prod(axis=-1)
    union = a[..., 2:].prod(axis=-1) + b[..., 2:].prod(axis=-1) - shared
    iou = shared / np.maximum(union, 1e-30)
    distance = np.square(a[..., :2] - b[..., :2]).sum(axis=-1) / np.maximum(np.square(hull).sum(axis=-1), 1e-30)
    if kind == "giou":
        iou = iou - 1 + union / np.maximum(hull.prod(axis=-1), 1e-30)
    elif kind == "diou":
        iou = iou - distance**0.6
    elif kind == "ciou":
        aspect_term = np.square(2 / np.pi * _angle_difference(a, b))
        iou = iou - distance - aspect_term * aspect_term / (1 - iou + aspect_term + 1e-6)
    return np.asarray(iou)


def iou_step(box: Array, truth: Array, kind: str) -> Array:
    """Darknet's step for one box. It is not exactly the overlap's gradient, but stock cfgs are tuned to it."""
    (low, high), (true_low, true_high), (inner, hull) = _edges(box), _edges(truth), _sides(box, truth)
    shared, apart = inner.prod(), inner.min() <= 0
    union = box[2:].prod() + truth[2:].prod() - shared
    # By edge, low then high, and by axis.
    outward, outside = np.array([[-1], [1]]), np.array([low < true_low, high > true_high])
    of_shared = outward * inner[::-1] * np.array([low > true_low, high < true_high])
    of_union = outward * box[:1:-1] - of_shared
    edges = (union * of_shared - shared * of_union) / union**2 if union > 0 else np.zeros((2, 2))
    if kind == "giou":
        edges = (
            edges * (not apart) + (hull.prod() * of_union - union * outward * hull[::-1] * outside) / hull.prod() ** 2
        )
    step = np.concatenate([edges[0] + edges[1], edges[1] - edges[0]])
    if kind in ("diou", "ciou"):
        diagonal, way = np.square(hull).sum(), truth[:2] - box[:2]
        share = np.square(way).sum() / diagonal**2
        moving = 2 * way / diagonal - 2 * hull * (outward * outside).sum(axis=0) * share
        step = step * (not apart) + np.concatenate([moving, hull * outside.sum(axis=0) * share])
    if kind == "ciou":
        angle_difference = _angle_difference(box, truth)
        aspect_term = np.square(2 / np.pi * angle_difference)
        step[2:] += (
            aspect_term
            / (1 - shared / union + aspect_term + 1e-6)
            * 8
            / np.pi**2
            * angle_difference
            * box[:1:-1]
            * (1, -1)
        )
    return step
