"""What `evaluate` returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkcl.evaluation import charts
from darkcl.formats.files import StrPath

Floats = NDArray[np.float64]

RECALLS = np.linspace(0, 1, 101)  # Where COCO samples the precision.
THRESHOLDS = np.linspace(0, 1, 201)  # Where the F1 curves are sampled.

_MOST_ROWS = 20  # In a repr.


@dataclass(frozen=True, eq=False)
class ClassScores:
    """How a model did on one class."""

    class_id: int
    labelled: int
    """How many boxes, or for a classifier pictures, have this class in the ground truth."""
    precision: float
    recall: float
    f1: float

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not isinstance(value, np.ndarray)}


@dataclass(frozen=True, eq=False)
class DetectionClassScores(ClassScores):
    ap50: float
    ap50_95: float
    precision_curve: Floats = field(repr=False)
    """At IoU 0.5, for 101 recalls from 0 to 1."""
    f1_curve: Floats = field(repr=False)
    """At IoU 0.5, for 201 thresholds from 0 to 1."""


@dataclass(frozen=True, eq=False)
class DetectionScores:
    """A detector's scores. Precision, recall, F1 and the confusion matrix are counted at `thresh` and IoU 0.5."""

    map50: float
    """COCO's mAP at IoU 0.5: the mean over the classes that have a labelled box."""
    map50_95: float
    """COCO's main figure: the mean of the mAP at IoU 0.5, 0.55 and so on to 0.95."""
    per_class: dict[str, DetectionClassScores]
    """By name, for each class that has a labelled box."""
    confusion: NDArray[np.int64]
    """Rows are the labelled class and columns the detected one, by class id. The last of each is the background."""
    best_thresh: float
    """The `thresh` for `Network.detect` that gives the best F1 over all boxes."""
    best_f1: float
    thresh: float
    precision: float
    recall: float
    f1: float
    f1_curve: Floats
    """Over all boxes, for 201 thresholds from 0 to 1."""
    names: list[str]
    pictures: int

    def __repr__(self) -> str:
        return self.summary(_MOST_ROWS)

    def summary(self, most_rows: int | None = None) -> str:
        """A table of the classes, and the overall figures."""
        labelled = sum(each.labelled for each in self.per_class.values())
        rows = [(name, c.labelled, c.precision, c.recall, c.ap50, c.ap50_95) for name, c in self.per_class.items()]
        total = "(all)", labelled, self.precision, self.recall, self.map50, self.map50_95
        return (
            _table(("Class", "Boxes", "Precision", "Recall", "AP50", "AP50-95"), rows, total, most_rows)
            + f"\n\nmAP@0.5 = {self.map50:.4f} and mAP@0.5:0.95 = {self.map50_95:.4f}, on {_pictures(self.pictures)}."
            + f"\nThe best F1 is {self.best_f1:.3f}, at thresh {self.best_thresh:.3f}."
            + f" Precision and recall are at {self.thresh:.3f}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`. The curves are left out."""
        return _plain(self)

    def plot(self, folder: StrPath) -> list[Path]:
        """Draw precision_recall.png, f1.png and confusion.png in a folder. Returns their paths."""
        precision_path, f1_path, confusion_path = paths = charts.prepare_folder(folder, is_detector=True)
        classes = self.per_class.items()
        curves = [charts.Curve(name, c.labelled, c.ap50, RECALLS, c.precision_curve) for name, c in classes]
        mean = np.mean([curve.y for curve in curves], axis=0)
        overall = charts.Curve("All classes", 0, self.map50, RECALLS, mean)
        charts.plot_precision_recall(curves, f"mAP@0.50 = {self.map50:.2%}", precision_path, overall)
        curves = [charts.Curve(name, c.labelled, c.f1_curve.max(), THRESHOLDS, c.f1_curve) for name, c in classes]
        overall = charts.Curve("All boxes", 0, self.best_f1, THRESHOLDS, self.f1_curve)
        charts.plot_f1(curves, overall, self.best_thresh, f1_path)
        title = f"Boxes at thresh {self.thresh:.3f} and IoU 0.5"
        charts.plot_confusion(self.confusion, self.names, title, confusion_path)
        return paths


@dataclass(frozen=True, eq=False)
class ClassificationScores:
    """A classifier's scores."""

    top1: float
    """The share of pictures whose likeliest class is the labelled one."""
    topk: float
    """The share whose labelled class is among the `k` likeliest."""
    k: int
    per_class: dict[str, ClassScores]
    """By name, for each class that has a labelled picture."""
    confusion: NDArray[np.int64]
    """Rows are the labelled class and columns the likeliest one, by class id."""
    names: list[str]
    pictures: int

    def __repr__(self) -> str:
        return self.summary(_MOST_ROWS)

    def summary(self, most_rows: int | None = None) -> str:
        """A table of the classes, and the overall figures."""
        rows = [(name, each.labelled, each.precision, each.recall, each.f1) for name, each in self.per_class.items()]
        top_k = f" and top {self.k} = {self.topk:.4f}" if self.k > 1 else ""
        return (
            _table(("Class", "Pictures", "Precision", "Recall", "F1"), rows, None, most_rows)
            + f"\n\nTop 1 = {self.top1:.4f}{top_k}, on {_pictures(self.pictures)}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return _plain(self)

    def plot(self, folder: StrPath) -> list[Path]:
        """Draw confusion.png in a folder. Returns its path in a list."""
        paths = charts.prepare_folder(folder, is_detector=False)
        charts.plot_confusion(self.confusion, self.names, f"Pictures, with top 1 = {self.top1:.2%}", paths[0])
        return paths


def rates(hits: Any, predicted: Any, labelled: Any) -> tuple[Any, Any, Any]:
    """Precision, recall and F1, from counts or arrays of them. Each is 0 where it has nothing to count."""
    return (
        hits / np.maximum(1, predicted),
        hits / np.maximum(1, labelled),
        2 * hits / np.maximum(1, predicted + labelled),
    )


def by_name(classes: Iterable[ClassScores], names: Sequence[str]) -> dict[str, Any]:
    """A name that an earlier class has too is followed by its class id."""
    named: dict[str, ClassScores] = {}
    for each in classes:
        name = names[each.class_id]
        while name in named:
            name += f" ({each.class_id})"
        named[name] = each
    return named


def _plain(scores: DetectionScores | ClassificationScores) -> dict[str, Any]:
    values = {key: value for key, value in vars(scores).items() if not isinstance(value, np.ndarray)}
    per_class = {name: each.to_dict() for name, each in scores.per_class.items()}
    return values | {"per_class": per_class, "confusion": scores.confusion.tolist()}


def _pictures(count: int) -> str:
    return f"{count} picture{'s' * (count != 1)}"


def _table(heading: Sequence[str], rows: Sequence[Sequence[Any]], total: Sequence[Any] | None, most: int | None) -> str:
    left_out = [(f"({len(rows) - most} more)",)] if most and len(rows) > most else []
    shown = [heading, *rows[:most], *left_out, *([total] if total else [])]
    # The repr of a name escapes line breaks and whatever a terminal would obey.
    names = [name if name.isprintable() else repr(name)[1:-1] for name, *_ in shown]
    width = max(map(len, names))
    return "\n".join(
        (name.ljust(width) + "".join(f"{v:11.3f}" if isinstance(v, float) else f"{v:>11}" for v in row[1:])).rstrip()
        for name, row in zip(names, shown, strict=True)
    )
