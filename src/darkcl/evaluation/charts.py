"""Charts of a model's scores. matplotlib is imported only when one is drawn."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import UsageError
from darkcl.extras import require
from darkcl.formats.files import StrPath, file_errors, replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMATS = ("png", "jpg", "svg", "pdf")
_MOST_NAMED = 10  # As many as there are colours that can be told apart.
_MOST_CONFUSED = 24  # With more classes, the counts in a confusion matrix are too small to read.
_LONGEST_NAME = 30


class Curve(NamedTuple):
    name: str
    labelled: int  # The classes with the most labelled boxes get a colour and a name. The rest are grey.
    score: float  # Shown beside the name.
    x: NDArray[np.float64]
    y: NDArray[np.float64]


def check_path(path: StrPath) -> None:
    """Fail now if the chart cannot be saved, not after every picture has been run."""
    require("matplotlib", "-chart", "darkcl[plot]")
    if Path(path).suffix[1:].lower() not in _FORMATS:
        raise UsageError(f"{path} must end in one of {', '.join('.' + each for each in _FORMATS)}")
    if not Path(path).parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {Path(path).parent}")


def prepare_folder(folder: StrPath, is_detector: bool) -> list[Path]:
    """Make the folder for `evaluate`'s charts, and return their paths."""
    require("matplotlib", "plotting", "darkcl[plot]")
    with file_errors("make the folder", folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
    return [Path(folder, f"{name}.png") for name in (["precision_recall", "f1"] if is_detector else []) + ["confusion"]]


def plot_precision_recall(curves: Sequence[Curve], title: str, path: StrPath, overall: Curve | None = None) -> None:
    with _chart(path, (9, 5.5)) as axes:
        _draw_curves(axes, curves, overall, "Average precision", "steps-pre")
        axes.set(xlabel="Recall", ylabel="Precision", title=title)


def plot_f1(curves: Sequence[Curve], overall: Curve, best_thresh: float, path: StrPath) -> None:
    with _chart(path, (9, 5.5)) as axes:
        _draw_curves(axes, curves, overall, "Best F1", "default")
        axes.axvline(best_thresh, color="black", linestyle=":", linewidth=1)
        axes.set(xlabel="Threshold", ylabel="F1", title=f"The best F1 is {overall.score:.3f}, at {best_thresh:.3f}")


def condensed(
    matrix: NDArray[np.int64], names: Sequence[str], weights: NDArray[np.int64], most: int
) -> tuple[list[str], NDArray[np.int64]]:
    """A confusion matrix of the `most` classes with the highest weights, and its headings.

    The other classes that occur share one row and column. A row and column beyond the names are the background.
    """
    order = np.argsort(-weights[: len(names)], kind="stable")
    used = order[(matrix + matrix.T).sum(axis=0)[order] > 0]
    most += len(used) == most + 1  # One other class may as well have its name.
    shown, others, background = np.sort(used[:most]), used[most:], range(len(names), len(matrix))
    named = [(names[i], [i]) for i in shown]
    named += [(f"({len(others)} other classes)", list(others)), ("(background)", list(background))]
    labels, groups = zip(*((label, group) for label, group in named if group), strict=True)
    return list(labels), np.array([[matrix[np.ix_(row, column)].sum() for column in groups] for row in groups])


def plot_confusion(matrix: NDArray[np.int64], names: Sequence[str], title: str, path: StrPath) -> None:
    """Of many classes, the commonest are shown."""
    labels, counts = condensed(matrix, names, matrix.sum(axis=0) + matrix.sum(axis=1), _MOST_CONFUSED)
    labels = [label[:_LONGEST_NAME] for label in labels]
    shares, side = counts / np.maximum(1, counts.sum(axis=1, keepdims=True)), 4 + 0.3 * len(labels)
    with _chart(path, (side + 1.5, side)) as axes:
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.figure.colorbar(image, label="Share of the row", shrink=0.7)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)
        axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(labels)), labels)
        axes.set(xlabel="Predicted", ylabel="Labelled", title=title)


def _draw_curves(axes: "Axes", curves: Sequence[Curve], overall: Curve | None, legend: str, style: str) -> None:
    curves = sorted(curves, key=lambda curve: -curve.labelled)
    named = curves[:_MOST_NAMED]
    lines = [axes.plot(curve.x, curve.y, drawstyle=style)[0] for curve in named]
    for curve in curves[_MOST_NAMED:]:
        axes.plot(curve.x, curve.y, drawstyle=style, color="0.85", linewidth=0.7, zorder=1)
    if overall:
        named.insert(0, overall)
        lines.insert(0, axes.plot(overall.x, overall.y, color="black", linewidth=2.5)[0])
    axes.set(xlim=(0, 1.01), ylim=(0, 1.02))
    labels = [f"{curve.name[:_LONGEST_NAME]}: {curve.score:.1%}" for curve in named]
    axes.figure.legend(lines, labels, title=legend, loc="outside right upper")


@contextmanager
def _chart(path: StrPath, inches: tuple[float, float]) -> Iterator["Axes"]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Dollar signs in a class name are text, not a formula.
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=inches, dpi=120, layout="constrained")
        yield figure.subplots()
        with replacing(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower())
