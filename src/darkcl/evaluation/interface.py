"""`darkcl.evaluate`."""

import numbers
import warnings
from collections.abc import Callable

import numpy as np

from darkcl.datasets.class_names import match_classes
from darkcl.datasets.dataset import Dataset, Sample
from darkcl.datasets.opening import open_dataset
from darkcl.errors import DarkclWarning, UsageError
from darkcl.evaluation.accuracy import AccuracyTally, Guess, rank_labelled
from darkcl.evaluation.coco_metrics import MOST_DETECTIONS, CocoTally, Matches
from darkcl.evaluation.precision import LOWEST_SCORE, SUPPRESSION
from darkcl.evaluation.scores import ClassificationScores, DetectionScores
from darkcl.evaluation.validation import Validation
from darkcl.formats.files import StrPath
from darkcl.formats.labels import Labels, Problem
from darkcl.frontends.loader import ClassNumbers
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
        data: A `.data` file, a list of pictures, a `data.yaml`, COCO JSON, or a folder or zip that holds one of those,
            Pascal VOC XML, YOLO label files or a folder for each class. Its validation split is used, if it has one.
            Its classes are matched to the model's by name.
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
    predictor = predictor_of(net)
    with open_dataset(data, for_scoring=True, is_classifier=predictor.model.task == "classify") as dataset:
        report = dataset.reporting(problems.append)
        run = Validation(predictor, dataset.validation, report, letterbox=letterbox, exif=exif)
        run.on_progress = on_progress or run.on_progress
        scores = score(run, dataset, thresh, nms, min_score, max_detections, tile, top)
    if errors := [problem for problem in problems if not problem.is_warning]:
        more = f" (and {len(errors) - 1} more)" * (len(errors) > 1)
        warnings.warn(f"{errors[0]}{more}. The scores are for the rest of the data set", DarkclWarning, stacklevel=2)
    return scores


def score(
    run: Validation,
    dataset: Dataset,
    thresh: float | None,
    nms: float,
    min_score: float,
    max_detections: int,
    tile: Tile,
    top: int | None,
) -> Scores:
    """`run` is on a split of `dataset`. The other arguments are those of `evaluate`."""
    for name, value in (("thresh", 0 if thresh is None else thresh), ("min_score", min_score)):
        if not isinstance(value, numbers.Real) or not 0 <= value <= 1:
            raise UsageError(f"{name} must be a number from 0 to 1, not {value!r}")
    for name, count in (("max_detections", max_detections), ("top", 1 if top is None else top)):
        if not isinstance(count, numbers.Integral) or count < 1:
            raise UsageError(f"{name} must be a whole number from 1, not {count!r}")
    if run.net.model.task is None:
        neither = f"{run.net.model.origin} is neither a detector nor a classifier, so it cannot be scored"
        raise UsageError(run.net.model.unrecognised or neither)
    if run.net.model.task == "classify":
        if tile:
            raise UsageError(f"tiles need a detector, and {run.net.model.origin} is a classifier")
        return score_classifier(run, dataset, top)
    return score_detector(run, dataset, thresh, nms, min_score, max_detections, tile)


def score_detector(
    run: Validation,
    dataset: Dataset,
    thresh: float | None = None,
    nms: float = SUPPRESSION,
    min_score: float = LOWEST_SCORE,
    max_detections: int = MOST_DETECTIONS,
    tile: Tile = False,
    on_picture: Callable[[Sample, Matches], object] = lambda sample, matches: None,
) -> DetectionScores:
    truth = run.annotations(len(dataset.names or run.net.names))
    used = {class_id for each in truth.values() for labels in each for class_id in labels.class_id.tolist()}
    names, model_ids = match_classes(dataset, used, run.net.names, run.net.model.origin)
    if (most := max(np.bincount(each.boxes.class_id).max(initial=0) for each in truth.values())) > max_detections:
        message = f"a picture has {most} boxes of one class, but only {max_detections} detections of a class count"
        warnings.warn(f"{message}; raise max_detections to score them all", DarkclWarning, stacklevel=4)

    def renumbered(labels: Labels) -> Labels:
        return Labels(np.array([model_ids[each] for each in labels.class_id.tolist()], np.int64), labels.boxes)

    tally, scored = CocoTally(names, max_detections), sorted(set(model_ids.values()))
    for sample, found in run.detections(
        min_score, nms, classes=scored if len(scored) < len(names) else None, tile=tile
    ):
        on_picture(sample, tally.add(found, *map(renumbered, truth[sample])))
    return tally.scores(thresh)


def score_classifier(
    run: Validation,
    dataset: Dataset,
    top: int | None = None,
    on_picture: Callable[[Sample, Guess], object] = lambda sample, guess: None,
) -> ClassificationScores:
    own, origin = run.net.names, run.net.model.origin
    is_numbered = isinstance(own, ClassNumbers) and not dataset.names
    if is_numbered and not all(each.picture.parent.name.isdecimal() for each in run.samples):
        raise UsageError(f"a picture's class is the name in its path, but {origin} has no class names")
    truth = run.dataset.classes(run.samples, dataset.names or own, run.report)
    names, model_ids = match_classes(dataset, set(truth.values()), own, origin)
    k = min(top or (dataset.data.integer("top", 5) if dataset.data else 5), len(names))
    # Where the classes form a tree, a parent is always likelier than its children, so only leaves are ranked.
    inner_nodes, tally = sorted(set(run.net.model.class_parents or ())), AccuracyTally(names, k)
    for sample, label, best in rank_labelled(run, truth, k + len(inner_nodes)):
        leaves = ~np.isin(best.class_id, inner_nodes)
        ranking = best.class_id[leaves].tolist()
        tally.add(model_ids[label], ranking)
        on_picture(sample, Guess(model_ids[label], ranking[0], float(best.confidence[leaves][0])))
    return tally.scores()
