"""`detector valid`."""

from pathlib import Path
from typing import Any

import click

from darkcl.cli.commands.darknet.validation import validation, validation_arguments
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.mpi import MpiCommand
from darkcl.cli.terminal import tell
from darkcl.evaluation.submissions import STEMS, write_submission
from darkcl.frontends.darknet.model import as_darknet


@click.command("valid", cls=MpiCommand)
@click.option("-out", metavar="NAME", help="The start of the files' names.")
@validation_arguments
def detector_valid(model: ModelArgument, out: str | None, **options: Any) -> None:
    """Write the detections on DATA's valid= list for a scorer.

    DATA's eval= is voc, coco or imagenet, and the files go in its results= folder.
    """
    with validation(True, model, **options) as (run, data):
        if "map" in data and (darknet := as_darknet(run.net.model)).native.tree:
            mapped = darknet.with_class_map(data.path("map"))
            run.net = run.net.with_model(mapped, [run.net.names[node] for node in mapped.settings.class_map or ()])
        kind, folder = data.choice("eval", "voc", STEMS), Path(data.text("results", "results")).expanduser()
        if paths := write_submission(run, kind, f"{folder}/{out or STEMS[kind]}", model.dialect, model.inputs):
            tell(f"Saved {paths[0]}" + f" and {len(paths) - 1} more" * (len(paths) > 1))
