"""`ops`."""

import click

from darkcl.cli.grammar import Command, takes_model, unused_device_flags
from darkcl.cli.model_argument import ModelArgument
from darkcl.frontends.darknet.model import as_darknet
from darkcl.frontends.darknet.tools import count_operations


@click.command(cls=Command)
@takes_model(weights="none")
@unused_device_flags
def ops(model: ModelArgument) -> None:
    """Count the floating point operations for one picture."""
    operations = count_operations(as_darknet(model.open_layers()))
    print(f"Floating Point Operations: {operations}")
    print(f"Floating Point Operations: {operations / 1e9:.2f} Bn")
