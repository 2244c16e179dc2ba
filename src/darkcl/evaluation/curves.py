"""A picture of precision against recall."""

from collections.abc import Sequence
from pathlib import Path

from darkcl.errors import UsageError
from darkcl.evaluation.precision import Score
from darkcl.extras import require
from darkcl.formats.text import replacing

_FORMATS = ("png", "jpg", "svg", "pdf")
_MOST_NAMED = 10  # As many as there are colours that can be told apart.


def require_plot(path: str) -> None:
    """Fail now, not after every picture has been run."""
    require("matplotlib", "-chart", "darkcl[plot]")
    if Path(path).suffix[1:].lower() not in _FORMATS:
        raise UsageError(f"{path} must end in one of {', '.join('.' + each for each in _FORMATS)}")
    if not Path(path).parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {Path(path).parent}")


def plot(score: Score, names: Sequence[str], title: str, path: str) -> None:
    """The classes with the most boxes get a colour and a name, and the rest are grey."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    labelled = [(each, name) for each, name in zip(score.classes, names, strict=True) if each.counts.truths]
    lines, labels = [], []
    for rank, (each, name) in enumerate(sorted(labelled, key=lambda pair: -pair[0].counts.truths)):
        recall = [0, *each.recall, each.recall.max(initial=0)]
        precision = [each.precision.max(initial=0), *each.precision, 0]
        if rank < _MOST_NAMED:
            lines += axes.step(recall, precision)
            labels.append(f"{name[:30]}: {each.average_precision:.1%}")
        else:
            axes.step(recall, precision, color="0.85", linewidth=0.7, zorder=1)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.02), title=title)
    for text in figure.legend(lines, labels, title="Average precision", loc="outside right upper").get_texts():
        text.set_parse_math(False)
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower())
