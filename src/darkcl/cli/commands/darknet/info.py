"""`info`."""

import json

import click

from darkcl.cli.grammar import Command, json_flag, takes_model
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.terminal import table
from darkcl.frontends.darknet.model import as_darknet
from darkcl.frontends.darknet.summary import summarize


@click.command(cls=Command)
@takes_model(weights="none")
@json_flag
def info(model: ModelArgument, as_json: bool) -> None:
    """Show a cfg's layers, and the size that its weights must have. It needs no device."""
    darknet = as_darknet(model.open_layers())
    summary = summarize(darknet)
    if as_json:
        print(json.dumps(summary))
        return
    rows = [
        [index, layer["type"], "{w} x {h} x {c}".format(**layer), f"{layer['bflops']:.3f}" if layer["bflops"] else ""]
        for index, layer in enumerate(summary["layers"])
    ]
    input_row = ["", "input", "{2} x {1} x {3}".format(*darknet.input_shape), ""]
    table(["Layer>", "Type", "Output>", "BFLOPs>"], [input_row, *rows])
    print(f"Total BFLOPS {sum(layer['bflops'] for layer in summary['layers']):.3f}")
    print(f"Weights {summary['weights_bytes']} bytes")
