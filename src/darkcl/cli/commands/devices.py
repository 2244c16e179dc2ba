"""`devices`."""

import json

import click

from darkcl.cli.grammar import Command, json_flag
from darkcl.cli.terminal import table
from darkcl.device.discovery import find_devices, pick
from darkcl.device.profiles import profiled
from darkcl.device.target import MIB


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
