"""`detector recall`."""

import sys
from typing import Any

import click

from darkcl.cli.commands.darknet.validation import validation, validation_arguments
from darkcl.cli.mpi import MpiCommand
from darkcl.evaluation import recall
from darkcl.frontends.darknet.model import as_darknet


@click.command("recall", cls=MpiCommand)
@validation_arguments
def detector_recall(**options: Any) -> None:
    """Measure how many labelled objects get a box of any class."""
    with validation(True, **options) as (run, _):
        classes, so_far = len(run.net.names), recall.Coverage()
        run.net = run.net.with_model(as_darknet(run.net.model).with_objectness_only(), ["object"])
        for so_far in recall.measure(run, classes):
            print(
                f"{so_far.pictures - 1:5} {so_far.covered:5} {so_far.truths:5}",
                f"RPs/Img: {so_far.proposals / so_far.pictures:.2f}",
                f"IOU: {so_far.average_iou:.2%}",
                f"Recall:{so_far.recall:.2%}",
                sep="\t",
                file=sys.stderr,
            )
        print(f"recall = {so_far.recall:.2%} ({so_far.covered} of {so_far.truths} boxes)", flush=True)
