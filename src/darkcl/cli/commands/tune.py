"""`tune`."""

import json
from typing import Any

import click

from darkcl.cli.commands.bench import load_at, shape_flags
from darkcl.cli.grammar import Command, json_flag, model_flags
from darkcl.cli.terminal import progress, tell
from darkcl.formats.text import file_errors
from darkcl.inference.search import Search
from darkcl.inference.timing import resident_forward
from darkcl.network import predictor_of
from darkcl.runtime.tuning import read_choices, store_choices, tuning_file


@click.command(cls=Command)
@click.argument("cfg")
@click.argument("weights", required=False)
@shape_flags
@click.option("-seconds", type=click.IntRange(1), default=120, show_default=True, help="About how long to search.")
@json_flag
@model_flags
def tune(seconds: int, as_json: bool, **model: Any) -> None:
    """Find the fastest kernels for a model on this device, and keep them for later runs.

    The result holds for this batch, size and precision. Without WEIGHTS, they are random.
    """
    net, shape = load_at(**model)
    runner, target = predictor_of(net).runner, predictor_of(net).runner.device.target
    path = tuning_file(target)
    with file_errors("write", path):  # Find out now, not after the search.
        store_choices(target, read_choices(target))
    shape = shape._replace(n=runner.largest_batch(shape))
    resident_forward(runner, shape)  # This settles the precision, and which kernels launch.
    runner.release()

    tell(f"Searching for up to {seconds} s...")
    with progress("Tuning", seconds) as report:
        outcome = Search(runner, shape).run(seconds, report)
    with file_errors("write", path):
        store_choices(target, outcome.choices)
    if as_json:
        figures = {name: value for name, value in vars(outcome).items() if name != "choices"}
        print(json.dumps({"device": net.device, **figures, "file": str(path)}))
    else:
        print(f"Timed {outcome.tried} of {outcome.candidates} candidates on {net.device}.")
        print(f"Forward pass: {outcome.default_ms:.3f} ms by default, {outcome.tuned_ms:.3f} ms tuned.")
        print(f"Saved {path}")
