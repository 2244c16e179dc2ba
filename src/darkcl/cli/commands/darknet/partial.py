"""`partial`."""

import click

from darkcl.cli.grammar import Command, takes_model, unused_device_flags
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.terminal import tell
from darkcl.formats.files import refuse_overwriting
from darkcl.frontends.darknet.model import as_darknet
from darkcl.frontends.darknet.tools import write_partial


@click.command(cls=Command)
@takes_model()
@click.argument("out")
@click.argument("layers", metavar="N", type=click.IntRange(1))
@unused_device_flags
def partial(model: ModelArgument, out: str, layers: int) -> None:
    """Keep the weights of the first N layers, as in a *.conv.N file."""
    darknet = as_darknet(model.open_layers())
    refuse_overwriting([out], model.inputs)
    write_partial(darknet, str(model.weights), out, layers)
    tell(f"Saved {out}")
