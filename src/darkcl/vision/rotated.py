"""Rotated boxes, as rows of centre x, centre y, width, height, and an angle in radians that turns x toward y."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_PAIRS_AT_ONCE = 1 << 18
_TINY = 1e-7


def corners_of(boxes: Floats) -> Floats:
    """(N, 4, 2), in Ultralytics' order."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    half_sides = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2) * boxes[:, 2:4, None] / 2
    return np.asarray(boxes[:, None, :2] + np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) @ half_sides, np.float32)


@np.errstate(all="ignore")
def suppress_rotated(boxes: Floats, scores: Floats, classes: NDArray[np.int64], limit: float) -> NDArray[np.int64]:
    """The indices of the boxes to keep, best first. A limit of 0 keeps all.

    As in Ultralytics, overlap is measured by ProbIoU, and a box that is itself dropped still drops worse ones.
    """
    order, kept = (-scores).argsort(kind="stable"), np.ones(len(scores), bool)
    for class_id in np.unique(classes) if limit else ():
        own = order[classes[order] == class_id]
        gaussians, step = _gaussians(boxes[own]), max(1, _PAIRS_AT_ONCE // len(own))
        for start in range(1, len(own), step):
            close = _probiou(gaussians[:, start : start + step, None], gaussians[:, None, : start + step]) > limit
            kept[own[start : start + step]] = ~np.tril(close, start - 1).any(axis=1)
    return order[kept[order]]


def _gaussians(boxes: Floats) -> NDArray[np.float64]:
    """Rows of x, y, their two variances and their covariance, for points spread evenly over each box."""
    x, y, w, h, angle = boxes.T.astype(np.float64)
    along, across, cos, sin = w * w / 12, h * h / 12, np.cos(angle), np.sin(angle)
    variances = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return np.stack([x, y, *variances, (along - across) * cos * sin])


def _probiou(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """One minus the Hellinger distance between two Gaussians, by way of Bhattacharyya's."""
    (dx, dy), (xx, yy, xy) = a[:2] - b[:2], a[2:] + b[2:]
    joint, first, second = ((p * q - r * r).clip(0) for p, q, r in ((xx, yy, xy), a[2:], b[2:]))
    apart = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / (4 * joint + _TINY)
    distance = apart + np.log(joint / (4 * np.sqrt(first * second) + _TINY) + _TINY) / 2
    return np.asarray(1 - np.sqrt(1 - np.exp(-distance.clip(0, 100))))
