"""`export`."""

import click

from darkcl.cli.grammar import Command, takes_model, unused_device_flags
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.terminal import tell
from darkcl.exporting import export_model
from darkcl.formats.files import refuse_overwriting


@click.command(cls=Command)
@takes_model(resizable=True)
@click.argument("out", metavar="OUT.onnx")
@click.option("-names", metavar="FILE", help="Class names for the metadata. The default is found as `detect` does.")
@unused_device_flags
def export(model: ModelArgument, out: str, names: str | None) -> None:
    """Write a model as ONNX. A detector gives one output: (batch, boxes, 5 + classes)."""
    opened, class_names = model.open(names)
    refuse_overwriting([out], model.inputs)
    export_model(opened, model.shape(opened), class_names, out)
    tell(f"Saved {out}")
