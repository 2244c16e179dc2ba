"""`partial`, `average`, `ops` and `speed`."""

import time
from typing import Any

import click
import numpy as np

from darkcl.cli.grammar import Command, dialect_flag, model_flags, unused_device_flags
from darkcl.cli.terminal import progress, tell
from darkcl.frontends.darknet.builder import Dialect
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel, as_darknet
from darkcl.frontends.darknet.tools import count_operations, write_average, write_partial
from darkcl.network import load, predictor_of


@click.command(cls=Command)
@click.argument("cfg")
@click.argument("weights")
@click.argument("out")
@click.argument("layers", metavar="N", type=click.IntRange(1))
@dialect_flag
@unused_device_flags
def partial(cfg: str, weights: str, out: str, layers: int, dialect: Dialect) -> None:
    """Keep the weights of the first N layers, as in a *.conv.N file."""
    write_partial(DarknetModel(read_cfg(cfg), dialect=dialect), weights, out, layers)
    tell(f"Saved {out}")


@click.command(cls=Command)
@click.argument("cfg")
@click.argument("out")
@click.argument("sources", metavar="WEIGHTS...", nargs=-1, required=True)
@dialect_flag
@unused_device_flags
def average(cfg: str, out: str, sources: tuple[str, ...], dialect: Dialect) -> None:
    """Write the mean of two or more weights files to OUT."""
    if len(sources) < 2:  # OUT was probably left out, and the first of the weights would be lost.
        raise click.UsageError(f"average takes the file to write, here {out}, and then two or more weights files")
    write_average(DarknetModel(read_cfg(cfg), dialect=dialect), sources, out)
    tell(f"Saved {out}")


@click.command(cls=Command)
@click.argument("cfg")
@dialect_flag
@unused_device_flags
def ops(cfg: str, dialect: Dialect) -> None:
    """Count the floating point operations for one picture."""
    operations = count_operations(DarknetModel(read_cfg(cfg), dialect=dialect))
    print(f"Floating Point Operations: {operations}")
    print(f"Floating Point Operations: {operations / 1e9:.2f} Bn")


@click.command(cls=Command)
@click.argument("cfg")
@click.argument("runs", metavar="[N]", type=click.IntRange(0), default=0)
@model_flags
def speed(cfg: str, runs: int, loading: dict[str, Any]) -> None:
    """Time N forward passes (1000), host to host, on random weights."""
    net, runs = load(cfg, **loading), runs or 1000
    blank = np.zeros((1, net._shape.c, net._shape.h, net._shape.w), np.float32)
    net.forward(blank)  # Compiling and planning are no part of the time.
    with progress("Passes", runs) as show:
        start = time.perf_counter()
        for done in range(1, runs + 1):
            net.forward(blank)
            show(done)
        seconds = time.perf_counter() - start
    print(f"\n{runs} evals, {seconds:f} Seconds")
    if loading["dialect"] == "pjreddie":
        billions = count_operations(as_darknet(predictor_of(net).model)) / 1e9
        print(f"Floating Point Operations: {billions:.2f} Bn\nFLOPS: {billions * runs / seconds:.2f} Bn")
    print(f"Speed: {seconds / runs:f} sec/eval\nSpeed: {runs / seconds:f} Hz")
