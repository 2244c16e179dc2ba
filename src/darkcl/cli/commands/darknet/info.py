"""`info`."""

import json

import click

from darkcl.cli.grammar import Command, json_flag, layout_flag, takes_model
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.terminal import printable, table
from darkcl.frontends.darknet.model import as_darknet
from darkcl.frontends.darknet.summary import summarize
from darkcl.frontends.loader import is_onnx


@click.command(cls=Command)
@takes_model(weights="none")
@layout_flag
@json_flag
def info(model: ModelArgument, as_json: bool) -> None:
    """Show a cfg's layers, and the size that its weights must have. It needs no device.

    For an ONNX model, show its task, layout, inputs, outputs and operators.
    """
    if is_onnx(model.file):
        _onnx_info(model, as_json)
        return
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


def _onnx_info(model: ModelArgument, as_json: bool) -> None:
    from darkcl.frontends.onnx.model import OnnxModel
    from darkcl.frontends.onnx.summary import summarize

    summary = summarize(OnnxModel(model.file, model.layout))
    if as_json:
        print(json.dumps(summary))
        return
    rows = [
        [side, each["name"], each["type"], " x ".join(str("?" if n is None else n) for n in each["shape"] or ())]
        for side in ("input", "output")
        for each in summary[f"{side}s"]
    ]
    table(["", "Name", "Type", "Shape"], rows)
    if summary["task"]:
        print("Task {task}, layout {layout}, size {size[0]}x{size[1]}".format(**summary))
        names = summary["names"] or ["numbered"]
        print(printable(f"Classes {summary['classes']}: {', '.join(names[:8])}{', ...' * (len(names) > 8)}"))
    else:
        print("Task none: the layout is not recognised")
    operators = ", ".join(f"{count} {name}" for name, count in summary["operators"].items())
    print(printable(f"Opset {summary['opset']}: {operators}"))
    print(f"Parameters {summary['parameters']}")
