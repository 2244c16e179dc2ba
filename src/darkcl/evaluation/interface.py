"""`darkcl.evaluate`."""

import numbers
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from darkcl.errors import DarkclWarning, FormatError, UsageError
from darkcl.evaluation.accuracy import AccuracyTally, rank_classes
from darkcl.evaluation.coco_metrics import MOST_DETECTIONS, CocoTally
from darkcl.evaluation.opening import open_dataset
from darkcl.evaluation.precision import LOWEST_SCORE, SUPPRESSION
from darkcl.evaluation.scores import ClassificationScores, DetectionScores
from darkcl.evaluation.validation import Validation
from darkcl.formats.files import StrPath
from darkcl.formats.labels import NO_LABELS, Labels, Problem
from darkcl.formats.text import excerpt
from darkcl.frontends.loader import ClassNumbers, class_parents
from darkcl.inference.predictor import Tile
from darkcl.network import Network, predictor_of

Scores = DetectionScores | ClassificationScores


def evaluate(
    net: Network,
    data: StrPath,
    *,
    thresh: float | None = None,
    nms: float = SUPPRESSION,
    min_score: float = LOWEST_SCORE,
    max_detections: int = MOST_DETECTIONS,
    tile: Tile = False,
    top: int | None = None,
    letterbox: bool | None = None,
    exif: bool = True,
    on_progress: Callable[[int, int], object] | None = None,
) -> Scores:
    """Score a detector by COCO's rules, or a classifier by its accuracy.

    A bad picture or label is left out with a warning, and a missing label file counts as an empty one.

    Args:
        data: A `.data` file, whose `valid=` list is used; a `.txt` list of pictures; or a folder of labelled pictures.
        thresh: The confidence at which precision, recall and the confusion matrix are counted. The default is the one
            with the best F1. mAP does not depend on it.
        nms: As in `Network.detect`, and so are `tile`, `letterbox` and `exif`.
        min_score: Detections count towards mAP if they score above this.
        max_detections: How many detections of each class count in one picture.
        top: For a classifier, the k of top-k. The default is the `.data` file's `top=`, or else 5.
        on_progress: It is called with the number of pictures done, and the number in all.
    """
    if not (on_progress is None or callable(on_progress)):
        raise UsageError(f"on_progress must be a function, not {type(on_progress).__name__}")
    problems: list[Problem] = []
    run = Validation(predictor_of(net), open_dataset(data), problems.append, letterbox=letterbox, exif=exif)
    run.on_progress = on_progress or run.on_progress
    scores = score(run, thresh, nms, min_score, max_detections, tile, top)
    if errors := [problem for problem in problems if not problem.is_warning]:
        more = f" (and {len(errors) - 1} more)" * (len(errors) > 1)
        warnings.warn(f"{errors[0]}{more}. The scores are for the rest of the data set", DarkclWarning, stacklevel=2)
    return scores


def score(
    run: Validation,
    thresh: float | None,
    nms: float,
    min_score: float,
    max_detections: int,
    tile: Tile,
    top: int | None,
) -> Scores:
    """The arguments are those of `evaluate`."""
    for name, value in (("thresh", 0 if thresh is None else thresh), ("min_score", min_score)):
        if not isinstance(value, numbers.Real) or not 0 <= value <= 1:
            raise UsageError(f"{name} must be a number from 0 to 1, not {value!r}")
    for name, count in (("max_detections", max_detections), ("top", 1 if top is None else top)):
        if not isinstance(count, numbers.Integral) or count < 1:
            raise UsageError(f"{name} must be a whole number from 1, not {count!r}")
    if run.net.model.task is None:
        raise UsageError(f"{run.net.model.origin} is neither a detector nor a classifier, so it cannot be scored")
    if run.net.model.task == "classify":
        if tile:
            raise UsageError(f"tiles need a detector, and {run.net.model.origin} is a classifier")
        return _score_classifier(run, top)
    return _score_detector(run, thresh, nms, min_score, max_detections, tile)


def _score_detector(
    run: Validation, thresh: float | None, nms: float, min_score: float, max_detections: int, tile: Tile
) -> DetectionScores:
    names, class_ids = _match_classes(run, is_classifier=False)
    truth = run.dataset.boxes(run.samples, len(class_ids), run.report)
    difficult = run.dataset.difficult_boxes(len(class_ids), run.report)
    if (most := max(np.bincount(each.class_id).max(initial=0) for each in truth.values())) > max_detections:
        message = f"a picture has {most} boxes of one class, but only {max_detections} detections of a class count"
        warnings.warn(f"{message}; raise max_detections to score them all", DarkclWarning, stacklevel=4)
    model_ids, tally = np.array(class_ids), CocoTally(names, max_detections)
    scored = class_ids if len(class_ids) < len(names) else None
    for sample, found in run.detections(min_score, nms, classes=scored, tile=tile):
        labels = truth[sample], difficult.get(sample, NO_LABELS)
        tally.add(found, *(Labels(model_ids[each.class_id], each.boxes) for each in labels))
    return tally.scores(thresh)


def _score_classifier(run: Validation, top: int | None) -> ClassificationScores:
    names, class_ids = _match_classes(run, is_classifier=True)
    if isinstance(names, ClassNumbers) and not all(each.picture.parent.name.isdecimal() for each in run.samples):
        raise UsageError(f"a picture's class is the name in its path, but {run.net.model.origin} has no class names")
    k = min(top or (run.dataset.data.integer("top", 5) if run.dataset.data else 5), len(names))
    # Where the classes form a tree, a parent is always likelier than its children, so only leaves are ranked.
    inner_nodes, tally = sorted(set(class_parents(run.net.model) or ())), AccuracyTally(names, k)
    for _, label, best in rank_classes(run, [names[i] for i in class_ids], k + len(inner_nodes)):
        tally.add(class_ids[label], best.class_id[~np.isin(best.class_id, inner_nodes)].tolist())
    return tally.scores()


def _match_classes(run: Validation, is_classifier: bool) -> tuple[Sequence[str], list[int]]:
    """The name to show for each of the model's classes, and the model's class id for each of the data set's.

    If the model has every name of the data set, classes are matched by name. Otherwise they are matched by id.
    """
    own, given, origin = run.net.names, run.dataset.names(is_classifier), run.net.model.origin
    same_ids = list(range(len(own)))
    if given is None:
        return own, same_ids
    ids = {} if isinstance(own, ClassNumbers) else {name: class_id for class_id, name in enumerate(own)}
    if given and given != list(own) and all(name in ids for name in given):
        return own, [ids[name] for name in given]
    # A classifier's list may have spare names, as Darknet's own ImageNet list does.
    if len(given) < len(own) or (len(given) > len(own) and not is_classifier):
        unknown = next((f", and no class {excerpt(name)}" for name in given if ids and name not in ids), "")
        raise FormatError(f"the data set has {len(given)} class names, but {origin} has {len(own)} classes{unknown}")
    for class_id, (name, models) in enumerate(zip(given, own, strict=False)):
        if name != models and name in ids:
            message = f"{excerpt(name)} is class {class_id} of the data set, but class {ids[name]} of {origin}"
            warnings.warn(f"{message}; the classes are matched by id", DarkclWarning, stacklevel=5)
            break
    return given[: len(own)], same_ids
