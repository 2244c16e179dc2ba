"""`classifier valid`."""

from typing import Any

import click

from darkcl.cli.commands.darknet.validation import validation, validation_arguments
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.mpi import MpiCommand
from darkcl.cli.terminal import printable
from darkcl.evaluation.accuracy import AccuracyTally, rank_classes
from darkcl.frontends.darknet.model import as_darknet


@click.command("valid", cls=MpiCommand)
@click.option(
    "-t", "-top", "top", type=click.IntRange(0), default=0, help="The k of top-k. The default is DATA's top=."
)
@validation_arguments
def classifier_valid(model: ModelArgument, top: int, **options: Any) -> None:
    """Measure top-1 and top-k accuracy on DATA's valid= list. A picture's class is the label in its path."""
    with validation(False, model, **options) as (run, data):
        names, is_pjreddie = run.net.names, model.dialect == "pjreddie"
        run.letterbox = bool(run.letterbox)  # Both forks score the centre, whatever the cfg says.
        leaves = data.path("leaves") if "leaves" in data else None
        run.net = run.net.with_model(as_darknet(run.net.model).with_ranked_leaves(leaves), names)
        tally = AccuracyTally(names, min(top or data.integer("top", 1), len(names)))
        # pjreddie's fork also prints the scores of classes 0 and 1, so every class is ranked for it.
        ranked = rank_classes(run, names, len(names) if is_pjreddie else tally.k, crop_first=is_pjreddie)
        for index, (sample, class_id, best) in enumerate(ranked):
            tally.add(class_id, best.class_id.tolist())
            if is_pjreddie:
                first_two = "".join(f"{score:f}, " for score in best.confidence[best.class_id.argsort()[:2]])
                print(f"{printable(sample.picture)}, {class_id}, {first_two}")
            print(f"{index}: top 1: {tally.top1:f}, top {tally.k}: {tally.topk:f}", flush=True)
