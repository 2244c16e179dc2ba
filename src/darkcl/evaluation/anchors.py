"""Anchors for a data set: k-means over its boxes' sizes, with 1 - IoU as the distance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.datasets.dataset import Report, Split
from darkcl.datasets.label_files import boxed
from darkcl.errors import FormatError, UsageError
from darkcl.formats.files import refuse_overwriting, replacing

Sizes = NDArray[np.float64]

FILES = ("anchors.txt", "counters_per_class.txt")

_STARTS = 10
_BOXES_FOR_A_START = 5000
_MOST_STEPS = 100
_BLOCK = 1 << 14


class Anchors(NamedTuple):
    pairs: str  # As a cfg's anchors= takes them.
    counters: str  # A cfg's counters_per_class= line.
    mean_iou: float

    def save(self) -> None:
        """Write Darknet's two files into the working folder."""
        for path, text in zip(FILES, (self.pairs, self.counters), strict=True):
            with replacing(path) as file:
                file.write(text.encode())


def choose_anchors(
    pictures: Split,
    classes: int,
    count: int,
    size: tuple[int, int],
    report: Report,
    on_progress: Callable[[int, int], None],
) -> Anchors:
    """`count` anchors for a network of this (width, height). It fails at once if saving them would replace an input."""
    refuse_overwriting(FILES, pictures.paths())
    samples = pictures.samples
    labels = boxed(samples, classes, report, lambda done: on_progress(done, len(samples))).values()
    if not any(labels):
        raise FormatError(f"the pictures of {pictures.origin} have no labelled box")
    centres, mean_iou = cluster(np.concatenate([each.boxes[:, 2:] for each in labels]) * np.array(size, float), count)
    per_class = np.bincount(np.concatenate([each.class_id for each in labels]), minlength=classes)
    # A small width is that of a [region] layer's grid, whose anchors are in cells and need decimals.
    pairs = ", ".join(("{:3.0f},{:3.0f}" if size[0] > 32 else "{:2.4f},{:2.4f}").format(*each) for each in centres)
    return Anchors(pairs, "counters_per_class = " + ", ".join(map(str, per_class)), mean_iou)


def cluster(sizes: Sizes, count: int) -> tuple[Sizes, float]:
    """`count` (width, height) pairs, smallest first, and the boxes' mean IoU with their nearest.

    Several seeded starts are tried on a sample, and the best is finished on every box.
    """
    if (distinct := len(np.unique(sizes, axis=0))) < count:
        raise UsageError(f"{count} anchors need as many different sizes of box, and the labels have {distinct}")
    rng = np.random.default_rng(0)
    sample = rng.permutation(sizes)[:_BOXES_FOR_A_START]
    if len(np.unique(sample, axis=0)) < count:
        sample = sizes
    starts = [_k_means(sample, _initial_centres(sample, count, rng)) for _ in range(_STARTS)]
    anchors = _k_means(sizes, max(starts, key=lambda each: _nearest(sample, each)[1].mean()))
    return anchors[np.argsort(anchors.prod(axis=1))], mean_best_iou(sizes, anchors)


def mean_best_iou(sizes: Sizes, anchors: Sizes) -> float:
    return float(_nearest(sizes, anchors)[1].mean())


def _initial_centres(sizes: Sizes, count: int, rng: np.random.Generator) -> Sizes:
    """k-means++: each next centre is likelier to be a box that is far from those so far."""
    chosen, distance = [], np.ones(len(sizes))
    for _ in range(count):
        chance = distance**2 + 1e-30
        chosen.append(rng.choice(len(sizes), p=chance / chance.sum()))
        distance = np.minimum(distance, 1 - _nearest(sizes, sizes[chosen[-1:]])[1])
    return sizes[chosen]


def _k_means(sizes: Sizes, centres: Sizes) -> Sizes:
    for _ in range(_MOST_STEPS):
        owner = _nearest(sizes, centres)[0]
        members = np.bincount(owner, minlength=len(centres))[:, None]
        totals = np.stack([np.bincount(owner, side, len(centres)) for side in sizes.T], axis=1)
        centres, before = np.where(members > 0, totals / np.maximum(members, 1), centres), centres
        if np.allclose(centres, before, rtol=1e-4, atol=0):
            break
    return centres


def _nearest(sizes: Sizes, centres: Sizes) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each box's nearest centre, and their IoU when the two are centred on one point."""
    owners, ious = [], []
    for start in range(0, len(sizes), _BLOCK):
        w, h = sizes[start : start + _BLOCK].T[..., None]
        shared = np.minimum(w, centres[:, 0]) * np.minimum(h, centres[:, 1])
        iou = shared / np.maximum(w * h + centres.prod(axis=1) - shared, 1e-300)
        owners.append(iou.argmax(axis=1))
        ious.append(iou.max(axis=1))
    return np.concatenate(owners), np.concatenate(ious)
