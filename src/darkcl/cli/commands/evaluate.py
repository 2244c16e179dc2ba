"""`evaluate`."""

import json
from itertools import chain
from typing import Any

import click

from darkcl.cli.grammar import Fraction, json_flag, picture_flags, runs_model, tile_flags
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.mpi import MpiCommand
from darkcl.cli.problems import Problems
from darkcl.cli.terminal import progress_callback, tell
from darkcl.datasets.opening import open_dataset
from darkcl.evaluation import charts
from darkcl.evaluation.coco_metrics import MOST_DETECTIONS
from darkcl.evaluation.interface import score
from darkcl.evaluation.precision import LOWEST_SCORE, SUPPRESSION
from darkcl.evaluation.validation import Validation
from darkcl.formats.files import refuse_overwriting
from darkcl.network import predictor_of
from darkcl.ranks.group import ProcessGroup


@click.command(cls=MpiCommand, context_settings={"show_default": True})
@json_flag
@click.option("-plots", metavar="FOLDER", help="Draw precision against recall, F1 and the confusion matrix there.")
@click.option("-thresh", type=Fraction(), help="Where to count precision and recall. The default gives the best F1.")
@click.option("-nms", type=Fraction(), default=SUPPRESSION, help="The overlap that suppresses a box.")
@click.option("-min_score", type=Fraction(), default=LOWEST_SCORE, help="Detections above this count towards mAP.")
@click.option("-max_detections", type=click.IntRange(1), default=MOST_DETECTIONS, help="Of one class in a picture.")
@click.option("-t", "-top", "top", type=click.IntRange(1), help="The k of top-k. The default is top= or else 5.")
@click.option("-names", metavar="FILE", help="The model's class names. The default is found as `detect` does.")
@tile_flags
@picture_flags
@runs_model()
@click.argument("data", metavar="DATASET")
def evaluate(
    model: ModelArgument,
    data: str,
    as_json: bool,
    plots: str | None,
    names: str | None,
    letter_box: bool,
    no_exif: bool,
    process_group: ProcessGroup,
    **options: Any,
) -> None:
    """Score a detector by COCO's mAP, or a classifier by its accuracy.

    DATASET is a .data file, a list of pictures, a data.yaml, COCO JSON, or a folder or zip that holds one of those,
    Pascal VOC XML, YOLO label files or a folder for each class. Its validation split is used, if it has one.
    """
    net, problems = predictor_of(model.load(names)), Problems(f"darkcl check {data}")
    with open_dataset(data, for_scoring=True, is_classifier=net.model.task == "classify") as dataset:
        if plots and process_group.is_root:
            paths = charts.prepare_folder(plots, is_detector=net.model.task != "classify")
            refuse_overwriting(paths, chain(model.inputs, [data], dataset.validation.paths()))
        with progress_callback("Pictures") as show:
            report = dataset.reporting(problems.report)
            run = Validation(net, dataset.validation, report, show, letter_box or None, not no_exif, process_group)
            scores = score(run, dataset, **options)
    if not process_group.is_root:
        return
    print(json.dumps(scores.to_dict()) if as_json else scores.summary(), flush=True)
    for path in scores.plot(plots) if plots else ():
        tell(f"Saved {path}")
    problems.finish()
