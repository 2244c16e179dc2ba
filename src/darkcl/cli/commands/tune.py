"""`tune`."""

import json
from dataclasses import asdict

import click

from darkcl.cli.grammar import Command, batch_flag, json_flag, runs_model
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.terminal import progress_callback, tell
from darkcl.performance import autotuning


@click.command(cls=Command)
@batch_flag
@click.option("-seconds", type=click.IntRange(1), default=120, show_default=True, help="About how long to search.")
@json_flag
@runs_model(weights="optional")
def tune(model: ModelArgument, batch: int, seconds: int, as_json: bool) -> None:
    """Find the fastest kernels for a model on this device, and keep them for later runs.

    The result holds for this batch, size and precision. Without WEIGHTS, they are random.
    """
    with progress_callback("Tuning") as show:

        def on_progress(spent: float, allowed: float) -> None:
            if not spent:
                tell(f"Searching for up to {seconds} s...")
            show(spent, allowed)

        result = autotuning.tune(model.load(), batch, seconds=seconds, on_progress=on_progress)
    if as_json:
        print(json.dumps(asdict(result), default=str))
    else:
        print(f"Timed {result.tried} of {result.candidates} candidates on {result.device}.")
        print(f"Forward pass: {result.default_ms:.3f} ms by default, {result.tuned_ms:.3f} ms tuned.")
        print(f"Saved {result.file}")
