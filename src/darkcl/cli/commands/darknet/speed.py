"""`speed`."""

import click

from darkcl.cli.grammar import Command, runs_model
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.terminal import progress_callback
from darkcl.frontends.darknet.model import as_darknet
from darkcl.frontends.darknet.tools import count_operations
from darkcl.network import predictor_of
from darkcl.performance.benchmarking import time_passes


@click.command(cls=Command)
@runs_model(weights="none")
@click.argument("runs", metavar="[N]", type=click.IntRange(0), default=0)
def speed(model: ModelArgument, runs: int) -> None:
    """Time N forward passes (1000), host to host, on random weights."""
    net, runs = model.load(), runs or 1000
    darknet = as_darknet(predictor_of(net).model)
    with progress_callback("Passes") as on_progress:
        seconds = time_passes(net, runs, on_progress)
    print(f"\n{runs} evals, {seconds:f} Seconds")
    if model.dialect == "pjreddie":
        billions = count_operations(darknet) / 1e9
        print(f"Floating Point Operations: {billions:.2f} Bn\nFLOPS: {billions * runs / seconds:.2f} Bn")
    print(f"Speed: {seconds / runs:f} sec/eval\nSpeed: {runs / seconds:f} Hz")
