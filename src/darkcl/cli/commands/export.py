"""`export`."""

import click

from darkcl import __version__
from darkcl.cli.grammar import Command, dialect_flag, unused_device_flags
from darkcl.cli.names import implied_names, refuse_overwriting
from darkcl.cli.terminal import tell
from darkcl.extras import require
from darkcl.formats.text import replacing
from darkcl.frontends.darknet.builder import Dialect
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.frontends.loader import class_names


@click.command(cls=Command)
@click.argument("cfg")
@click.argument("weights")
@click.argument("out", metavar="OUT.onnx")
@click.option("-names", metavar="FILE", help="Class names for the metadata. The default is found as `detect` does.")
@dialect_flag
@unused_device_flags
def export(cfg: str, weights: str, out: str, names: str | None, dialect: Dialect) -> None:
    """Write a model as ONNX. A detector gives one output: (batch, boxes, 5 + classes)."""
    require("onnx", "export", "darkcl[onnx]")
    from darkcl.frontends.onnx.export.model import to_onnx

    refuse_overwriting([out], [cfg, weights, names])
    model = DarknetModel(read_cfg(cfg), WeightsFile(weights), dialect)
    labels = class_names(model, names)
    data = "cfg/coco.data" if model.native.heads else "cfg/imagenet1k.data"
    known = list(labels) if names else implied_names(cfg, weights, data, len(labels))
    exported = to_onnx(model, known or (list(labels) if model.native.heads else None), __version__).SerializeToString()
    with replacing(out) as file:
        file.write(exported)
    tell(f"Saved {out}")
