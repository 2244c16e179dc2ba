"""`devices` and `info`."""

import json

import click

from darkcl.cli.grammar import Command, dialect_flag, json_flag
from darkcl.cli.terminal import table
from darkcl.device.discovery import find_devices, pick
from darkcl.device.profiles import profiled
from darkcl.device.target import MIB
from darkcl.frontends.darknet.builder import Dialect
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header


@click.command(cls=Command)
@click.option("-i", "device", metavar="DEVICE", help="Show which device this names.")
@json_flag
def devices(device: str | None, as_json: bool) -> None:
    """List the OpenCL devices. The one marked * is used unless -i names another."""
    found = find_devices()
    chosen = pick(found, device)
    rows = [
        {
            **{"index": index, "default": index == chosen, "name": target.name, "type": target.kind},
            **{"platform": target.platform, "driver": target.driver, "profile": target.profile},
            **{"compute_units": target.compute_units, "memory_mib": target.memory // MIB},
        }
        for index, target in enumerate(profiled(each.target) for each in found)
    ]
    if as_json:
        print(json.dumps(rows, indent=1))
    else:
        columns = ["-i>", "", "Device", "Type", "Platform", "Driver", "Profile", "Units>", "MiB>"]
        table(columns, [list({**row, "default": "*" if row["default"] else ""}.values()) for row in rows])


@click.command(cls=Command)
@click.argument("cfg")
@dialect_flag
@json_flag
def info(cfg: str, dialect: Dialect, as_json: bool) -> None:
    """Show a cfg's layers, and the size that its weights must have. It needs no device."""
    lowered = DarknetModel(read_cfg(cfg), dialect=dialect).native
    layers = [
        {"type": layer.type, "c": c, "h": h, "w": w, "outputs": c * h * w, "bflops": layer.operations / 1e9}
        for layer in lowered.layers
        for _, h, w, c in [layer.tensor.shape]
    ]
    weights_bytes = Header().size + 4 * lowered.parameter_count
    if as_json:
        print(json.dumps({"weights_bytes": weights_bytes, "layers": layers}))
        return
    rows = [
        [index, layer["type"], "{w} x {h} x {c}".format(**layer), f"{layer['bflops']:.3f}" if layer["bflops"] else ""]
        for index, layer in enumerate(layers)
    ]
    table(
        ["Layer>", "Type", "Output>", "BFLOPs>"],
        [["", "input", "{2} x {1} x {3}".format(*lowered.input.shape), ""], *rows],
    )
    print(f"Total BFLOPS {sum(layer.operations for layer in lowered.layers) / 1e9:.3f}")
    print(f"Weights {weights_bytes} bytes")
