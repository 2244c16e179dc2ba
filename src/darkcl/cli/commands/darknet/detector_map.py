"""`detector map`."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import click

from darkcl.cli.commands.darknet.validation import validation, validation_arguments
from darkcl.cli.grammar import Fraction
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.mpi import MpiCommand
from darkcl.cli.terminal import printable, tell
from darkcl.evaluation import charts, precision
from darkcl.evaluation.precision import Score
from darkcl.formats.files import refuse_overwriting


@click.command("map", cls=MpiCommand)
@click.option("-iou_thresh", type=Fraction(), default=0.5, show_default=True, help="The overlap that makes a match.")
@click.option("-thresh", type=Fraction(), default=0.25, show_default=True, help="For the counts; AP does not use it.")
@click.option(
    "-points", type=click.IntRange(0, 10001), default=0, help="101 for COCO, 11 for VOC 2007, 0 for the area."
)
@click.option("-chart", metavar="FILE", help="Draw precision against recall, as .png, .jpg, .svg or .pdf.")
@validation_arguments
def detector_map(
    model: ModelArgument, iou_thresh: float, thresh: float, points: int, chart: str | None, **options: Any
) -> None:
    """Measure mean average precision on DATA's valid= list."""
    if points == 1:
        raise click.BadParameter("it must be 0, or at least 2.", param_hint="-points")
    if chart:
        charts.check_path(chart)
    with validation(True, model, **options) as (run, _):
        refuse_overwriting([chart], chain(model.inputs, run.dataset.paths()))
        score = precision.measure(run, iou_thresh, thresh, points)
        print("\n".join(_lines(score, run.net.names, thresh, iou_thresh, points)), flush=True)
        if chart and run.process_group.is_root:
            title = f"mAP@{iou_thresh:.2f} = {score.mean_average_precision:.2%}"
            charts.plot_precision_recall(list(score.curves(run.net.names)), title, chart)
            tell(f"Saved {chart}")


def _lines(score: Score, names: Sequence[str], thresh: float, iou_thresh: float, points: int) -> Iterator[str]:
    total, mean = score.counts, score.mean_average_precision
    yield f"\n detections_count = {score.detections}, unique_truth_count = {total.truths}  "
    for class_id, (each, name) in enumerate(zip(score.classes, names, strict=True)):
        yield (
            f"class_id = {class_id}, name = {printable(name)}, ap = {each.average_precision:.2%}   "
            f"\t (TP = {each.counts.true_positives}, FP = {each.counts.false_positives}) "
        )
    at = f" for conf_thresh = {thresh:.2f}"
    yield f"\n{at}, precision = {total.precision:.2f}, recall = {total.recall:.2f}, F1-score = {total.f1:.2f} "
    yield (
        f"{at}, TP = {total.true_positives}, FP = {total.false_positives}, FN = {total.false_negatives}, "
        f"average IoU = {total.average_iou * 100:.2f} % "
    )
    method = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    yield f"\n IoU threshold = {iou_thresh * 100:2.0f} %, used {method} "
    yield f" mean average precision (mAP@{iou_thresh:.2f}) = {mean:f}, or {mean * 100:.2f} % "
