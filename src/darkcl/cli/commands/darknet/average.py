"""`average`."""

import click

from darkcl.cli.grammar import Command, takes_model, unused_device_flags
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.terminal import tell
from darkcl.formats.files import refuse_overwriting
from darkcl.frontends.darknet.model import as_darknet
from darkcl.frontends.darknet.tools import write_average


@click.command(cls=Command)
@takes_model(weights="none")
@click.argument("out")
@click.argument("sources", metavar="WEIGHTS...", nargs=-1, required=True)
@unused_device_flags
def average(model: ModelArgument, out: str, sources: tuple[str, ...]) -> None:
    """Write the mean of two or more weights files to OUT."""
    if len(sources) < 2:  # OUT was probably left out, and the first of the weights would be lost.
        raise click.UsageError(f"average takes the file to write, here {out}, and then two or more weights files")
    darknet = as_darknet(model.open_layers())
    refuse_overwriting([out], model.inputs)
    write_average(darknet, sources, out)
    tell(f"Saved {out}")
