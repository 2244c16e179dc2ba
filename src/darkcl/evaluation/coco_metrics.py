"""Mean average precision by COCO's rules, with F1 and a confusion matrix from the same matches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.evaluation.scores import RECALLS, THRESHOLDS, DetectionClassScores, DetectionScores, Floats, by_name, rates
from darkcl.formats.labels import NO_LABELS, Labels
from darkcl.vision.results import Detections

Integers = NDArray[np.int64]
Records = NDArray[np.void]

MOST_DETECTIONS = 100  # COCO scores this many of each class in a picture.

_IOUS = np.linspace(0.5, 0.95, 10)

# For each IoU threshold: whether the detection found a labelled box, and whether it found only a difficult one.
_DETECTION = np.dtype([("score", "<f4"), ("class_id", "<i4"), ("hit", "?", len(_IOUS)), ("ignored", "?", len(_IOUS))])
# `score` is that of the detection which found the box at IoU 0.5, or -1.
_TRUTH = np.dtype([("score", "<f4"), ("class_id", "<i4")])
# A false detection that overlaps a labelled box of another class. Both are numbered across all pictures.
_MIX_UP = np.dtype([("detection", "<i8"), ("truth", "<i8")])


class Matches(NamedTuple):
    """How one picture's detections met its labels, at IoU 0.5."""

    false: Labels  # The detections that found no labelled box, best first.
    false_scores: NDArray[np.float32]
    truth: Labels
    truth_scores: NDArray[np.float32]  # That of the detection which found each labelled box, or -1.


class CocoTally:
    """Takes one picture at a time, and keeps only how its detections matched."""

    def __init__(self, names: Sequence[str], most_detections: int = MOST_DETECTIONS) -> None:
        self._names, self._most_detections, self._pictures = list(names), most_detections, 0
        self._detections, self._truths, self._mix_ups = bytearray(), bytearray(), bytearray()

    def add(
        self, found: Detections, truth: Labels, difficult: Labels = NO_LABELS, crowds: Labels = NO_LABELS
    ) -> Matches:
        kept = _best_of_each_class(found, self._most_detections)
        scores, class_ids = found.confidence[kept], found.class_id[kept]
        iou = _iou(found.relative[kept], np.concatenate([truth.boxes, difficult.boxes, crowds.boxes]), len(crowds))
        same_class = class_ids[:, None] == np.concatenate([truth.class_id, difficult.class_id, crowds.class_id])
        matches = _match(np.where(same_class, iou, 0), len(truth))

        detections = np.zeros(len(kept), _DETECTION)
        detections["score"], detections["class_id"] = scores, class_ids
        detections["hit"], detections["ignored"] = (matches >= 0) & (matches < len(truth)), matches >= len(truth)
        truths, hits = np.zeros(len(truth), _TRUTH), detections["hit"][:, 0]
        truths["score"], truths["class_id"] = -1, truth.class_id
        truths["score"][matches[hits, 0]] = scores[hits]

        rows, columns = np.nonzero(((iou >= _IOUS[0]) & ~same_class & (matches[:, :1] < 0))[:, : len(truth)])
        order, mix_ups = np.lexsort((-iou[rows, columns], rows)), np.zeros(len(rows), _MIX_UP)
        mix_ups["detection"] = rows[order] + len(self._detections) // _DETECTION.itemsize
        mix_ups["truth"] = columns[order] + len(self._truths) // _TRUTH.itemsize
        self._detections += detections.tobytes()
        self._truths += truths.tobytes()
        self._mix_ups += mix_ups.tobytes()
        self._pictures += 1
        false = kept[matches[:, 0] < 0]
        false_boxes = Labels(found.class_id[false], found.relative[false])
        return Matches(false_boxes, found.confidence[false], truth, truths["score"])

    def scores(self, thresh: float | None = None) -> DetectionScores:
        """Precision, recall and confusion are counted at `thresh`, or else at the one with the best F1."""
        detections, truths = np.frombuffer(self._detections, _DETECTION), np.frombuffer(self._truths, _TRUTH)
        ranked = detections[np.argsort(-detections["score"], kind="stable")]
        best_thresh = _best_threshold(ranked, len(truths))
        thresh = best_thresh if thresh is None else float(thresh)
        labelled = np.bincount(truths["class_id"], minlength=len(self._names))
        by_class = ranked[np.argsort(ranked["class_id"], kind="stable")]
        own = np.split(by_class, np.searchsorted(by_class["class_id"], np.arange(1, len(labelled))))
        classes = [_class_scores(i, own[i], count, thresh) for i, count in enumerate(labelled.tolist()) if count]
        precision, recall, f1 = map(float, _rates_above(ranked, len(truths), thresh))
        return DetectionScores(
            map50=sum(each.ap50 for each in classes) / max(1, len(classes)),
            map50_95=sum(each.ap50_95 for each in classes) / max(1, len(classes)),
            per_class=by_name(classes, self._names),
            confusion=self._confusion(detections, truths, thresh),
            best_thresh=best_thresh,
            best_f1=float(_rates_above(ranked, len(truths), best_thresh)[2]),
            thresh=thresh,
            precision=precision,
            recall=recall,
            f1=f1,
            f1_curve=_rates_above(ranked, len(truths), THRESHOLDS)[2],
            names=self._names,
            pictures=self._pictures,
        )

    def _confusion(self, detections: Records, truths: Records, thresh: float) -> Integers:
        """Right detections are matched first, so the diagonal holds the true positives."""
        background = len(self._names)
        missed = truths["score"] <= np.float32(thresh)
        false = (detections["score"] > np.float32(thresh)) & ~(detections["hit"] | detections["ignored"])[:, 0]
        detected_as = np.where(missed, background, truths["class_id"])
        mix_ups = np.frombuffer(self._mix_ups, _MIX_UP)
        for detection, truth in mix_ups[false[mix_ups["detection"]] & missed[mix_ups["truth"]]].tolist():
            if false[detection] and missed[truth]:
                detected_as[truth] = detections["class_id"][detection]
                false[detection] = missed[truth] = False
        matrix = np.zeros((background + 1, background + 1), np.int64)
        np.add.at(matrix, (truths["class_id"], detected_as), 1)
        np.add.at(matrix[background], detections["class_id"][false], 1)
        return matrix


def _best_of_each_class(found: Detections, most: int) -> Integers:
    """The indices of the `most` best detections of each class, best first."""
    order = np.argsort(-found.confidence, kind="stable")
    by_class = np.argsort(found.class_id[order], kind="stable")
    classes = found.class_id[order][by_class]
    rank_in_class = np.arange(len(classes)) - np.searchsorted(classes, classes)
    kept: Integers = order[np.sort(by_class[rank_in_class < most])]
    return kept


@np.errstate(all="ignore")
def _iou(detected: NDArray[np.float32], labelled: NDArray[np.float32], crowds: int) -> Floats:
    """For each pair of (x, y, w, h) boxes. It is in float64, as in pycocotools, and 0 for a box that is not finite.

    The last `crowds` labelled boxes each hold many objects. For those it is the share of the detection that is inside.
    """
    a, b = detected.astype(np.float64)[:, None], labelled.astype(np.float64)
    starts = np.maximum(a[..., :2] - a[..., 2:] / 2, b[:, :2] - b[:, 2:] / 2)
    ends = np.minimum(a[..., :2] + a[..., 2:] / 2, b[:, :2] + b[:, 2:] / 2)
    shared = (ends - starts).clip(0).prod(axis=2)
    area, is_crowd = a[..., 2:].prod(axis=2), np.arange(len(b)) >= len(b) - crowds
    iou: Floats = np.nan_to_num(shared / np.where(is_crowd, area, area + b[:, 2:].prod(axis=1) - shared))
    return iou


def _match(iou: Floats, ordinary: int) -> Integers:
    """For each detection and IoU threshold, the box that it takes, or -1. Detections choose in order, best first.

    Each takes the free box that it overlaps most. Boxes after the first `ordinary` are difficult or crowds: they are
    taken only when no ordinary one will do, and stay free.
    """
    matches, is_ordinary = np.full((len(iou), len(_IOUS)), -1), np.arange(iou.shape[1]) < ordinary
    taken = np.zeros((len(_IOUS), iou.shape[1]), bool)
    for detection in np.flatnonzero((iou >= _IOUS[0]).any(axis=1)):
        allowed = (iou[detection] >= _IOUS[:, None]) & ~taken
        preference = np.where(allowed, iou[detection] + is_ordinary, -1)
        best = iou.shape[1] - 1 - preference[:, ::-1].argmax(axis=1)  # The last of equals, as in pycocotools.
        levels = np.flatnonzero(allowed.any(axis=1))
        matches[detection, levels] = best[levels]
        taken[levels, best[levels]] = is_ordinary[best[levels]]
    return matches


def _class_scores(class_id: int, ranked: Records, labelled: int, thresh: float) -> DetectionClassScores:
    curves = np.array([_precisions(ranked["hit"][~ranked["ignored"][:, i], i], labelled) for i in range(len(_IOUS))])
    precision, recall, f1 = map(float, _rates_above(ranked, labelled, thresh))
    ap50, ap50_95, f1_curve = (
        float(curves[0].mean()),
        float(curves.mean()),
        _rates_above(ranked, labelled, THRESHOLDS)[2],
    )
    return DetectionClassScores(class_id, labelled, precision, recall, f1, ap50, ap50_95, curves[0], f1_curve)


def _precisions(is_hit: NDArray[np.bool_], labelled: int) -> Floats:
    """At each of COCO's recalls, the best precision with that recall or more."""
    hits = is_hit.cumsum()
    best = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    sampled: Floats = np.append(best, 0)[np.searchsorted(hits / labelled, RECALLS)]
    return sampled


def _rates_above(ranked: Records, labelled: int, thresholds: float | Floats) -> tuple[Floats, Floats, Floats]:
    """Precision, recall and F1 at IoU 0.5, of the detections that score above each threshold."""
    ranked = ranked[~ranked["ignored"][:, 0]]
    kept = np.searchsorted(-ranked["score"], -np.asarray(thresholds, np.float32))
    return rates(np.append(0, ranked["hit"][:, 0].cumsum())[kept], kept, labelled)


def _best_threshold(ranked: Records, labelled: int) -> float:
    """It lies half way between two scores, so that the last bits of a score do not decide whether a box is kept."""
    scores = np.unique(ranked["score"]).astype(np.float64)[::-1]
    if not len(scores):
        return 0.25  # Every threshold is as good as the default.
    between = (scores + np.append(scores[1:], scores[-1] * 0.999)) / 2
    return float(between[_rates_above(ranked, labelled, between)[2].argmax()])
