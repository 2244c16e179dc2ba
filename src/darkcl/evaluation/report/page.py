"""Turns a run's progress and its best model's review into what `page.html` shows."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import ImageError
from darkcl.evaluation.charts import condensed
from darkcl.evaluation.mistakes import Review
from darkcl.evaluation.report.plots import Plot, plot
from darkcl.evaluation.scores import THRESHOLDS, ClassScores, DetectionScores
from darkcl.formats.files import StrPath, replacing
from darkcl.vision.images import read_image, stored_size

if TYPE_CHECKING:
    from jinja2 import Template

_THUMBNAIL_SIDE = 512
_MOST_CLASS_ROWS = 1000
_MOST_IN_MATRIX = 12
_MOST_MIX_UPS = 10


@dataclass(frozen=True)
class Progress:
    losses: Sequence[tuple[int, float]] = ()  # (iteration, loss)
    scores: Sequence[tuple[int, Mapping[str, float]]] = ()  # (iteration, `Review.figures`)
    best_iteration: int | None = None
    is_running: bool = False  # The page then reloads itself.


class _MixUp(NamedTuple):
    labelled: str
    predicted: str
    times: int


def write_report(
    path: StrPath,
    *,
    title: str,
    status: str,
    settings: Mapping[str, object],
    progress: Progress,
    review: Review | None,
) -> None:
    """`review` is that of the best model so far. The old file stays until the new one is complete."""
    page = _template().render(
        title=title,
        status=status,
        settings=settings,
        progress=progress,
        loss_plot=plot({"Loss": progress.losses}, is_log=True),
        score_plot=_score_plot(progress),
        review=review,
        **(_results(review) if review else {}),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))  # A file's name may not be valid Unicode.


@cache
def _template() -> "Template":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template("page.html")


def _score_plot(progress: Progress) -> Plot | None:
    lines: dict[str, list[tuple[int, float]]] = {}
    for iteration, figures in progress.scores:
        for name, value in figures.items():
            lines.setdefault(name, []).append((iteration, value))
    return plot(lines, mark=None if progress.best_iteration is None else (progress.best_iteration, "Best model"))


def _results(review: Review) -> dict[str, Any]:
    scores = review.scores
    for picture, *_ in (*review.misses, *review.false_alarms, *review.wrong_guesses):
        if picture not in review.thumbnails:
            review.thumbnails[picture] = _thumbnail(picture, review.exif)
    threshold_plot = None
    if isinstance(scores, DetectionScores):
        curve = np.column_stack([THRESHOLDS, scores.f1_curve])
        threshold_plot = plot({"F1": curve}, mark=(scores.best_thresh, "Suggested"))
    classes: list[tuple[str, ClassScores]] = sorted(scores.per_class.items(), key=lambda item: item[1].f1)
    matrix = scores.confusion
    errors = matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * matrix.diagonal()
    headings, counts = condensed(matrix, scores.names, errors, _MOST_IN_MATRIX)
    is_detector = isinstance(scores, DetectionScores)
    is_condensed = np.count_nonzero((errors + matrix.diagonal())[: len(scores.names)]) > len(counts) - is_detector
    return {
        "scores": scores,
        "is_detector": is_detector,
        "threshold_plot": threshold_plot,
        "classes": classes[:_MOST_CLASS_ROWS],
        "headings": headings,
        "counts": counts.tolist(),
        "is_condensed": is_condensed,
        "mix_ups": _mix_ups(matrix, scores.names) if is_condensed else [],
    }


def _mix_ups(matrix: NDArray[np.int64], names: Sequence[str]) -> list[_MixUp]:
    """The pairs of classes that are confused most often."""
    pairs = np.argwhere(matrix[: len(names), : len(names)])
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    worst = pairs[np.argsort(-matrix[pairs[:, 0], pairs[:, 1]], kind="stable")[:_MOST_MIX_UPS]]
    return [_MixUp(names[row], names[column], int(matrix[row, column])) for row, column in worst]


def _thumbnail(picture: Path, exif: bool) -> str | None:
    """A data URL, or None if the picture can no longer be read."""
    try:
        image = read_image(picture, 3, exif, shrink=max(1, max(stored_size(picture)) // _THUMBNAIL_SIDE))
    except ImageError:
        return None
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(encoded := io.BytesIO(), "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
