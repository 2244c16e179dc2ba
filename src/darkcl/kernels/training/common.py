"""What the training kernels share."""

from collections.abc import Iterable

import numpy as np

from darkcl.device.target import Target
from darkcl.graph.core import Shape
from darkcl.kernels.launch import Argument, Launch, Operand, Table, ceil_div, grid_items, launch, round_up


def float_table(values: Iterable[float]) -> Table:
    """For a kernel that reads the table as floats."""
    return Table(tuple(np.fromiter(values, np.float32).view(np.int32).tolist()))


def layered(name: str, layers: int, depth: int, channels: int, multiple: int = 16) -> Operand:
    """Scratch for `layers` partial results of `depth` rows each."""
    return Operand(name, Shape(layers, 1, depth, channels), round_up(channels, multiple))


def add_layers(partial: Operand, into: Operand, fan: int, width: int, target: Target) -> Launch:
    """Adds each `fan` layers together. No sum is atomic, so a result is the same on every run."""
    layers, _, depth, channels = partial.shape
    rows = ceil_div(layers, fan) * depth
    arguments: dict[str, Argument] = {"x": partial, "y": into, "layers": layers, "fan": fan, "depth": depth}
    arguments |= {"rows": rows, "channels": channels}
    items = grid_items(target, rows, 1, channels // width)
    return launch("training/add_layers", target, arguments, items, width, turns=fan)
