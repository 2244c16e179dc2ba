"""Decide where each tensor lies and in what precision, so that slices and concatenations cost nothing."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from darkcl.graph.core import DType, Node, Tensor
from darkcl.graph.expression import COPY
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.flat import Join, Part
from darkcl.graph.ops.movement import Concat, Slice
from darkcl.graph.precision import Precision
from darkcl.kernels.launch import OUTPUT, Operand, Site, round_up


@dataclass(frozen=True)
class Step:
    """A node that needs launches. `homes` maps each of the site's slots to the tensor whose buffer holds it."""

    site: Site[Any]
    homes: dict[int | str, Tensor]
    label: str
    parts: tuple["Step", ...] = ()  # The steps that this one merges.


def count_uses(steps: Sequence[Step], outputs: Collection[Tensor] = ()) -> Counter[Tensor]:
    """How many operands lie in each buffer. Being one of `outputs` counts as one more."""
    return Counter([*outputs, *(home for step in steps for home in step.homes.values())])


def place(nodes: Sequence[Node], outputs: Collection[Tensor], precision: Precision) -> list[Step]:
    dtypes = storage_types(nodes, outputs, precision)
    inside: dict[Tensor, tuple[Tensor, int]] = {}  # The wider tensor that holds this one, and from which channel.
    packed: set[Tensor] = set()  # Those that lie whole in a flat one, with no gap between their pixels.
    working: list[Node] = []
    for node in nodes:
        if isinstance(node.op, Slice):
            inside[node.output] = node.inputs[0], node.op.start
        elif isinstance(node.op, Part):
            inside[node.output] = node.inputs[0], node.op.start
            packed.add(node.output)
        elif isinstance(node.op, Join):
            inside |= {part: (node.output, start) for part, start in zip(node.inputs, node.op.starts, strict=True)}
            packed.update(node.inputs)
        elif isinstance(node.op, Concat):
            start = 0
            for part in node.inputs:
                movable = part in dtypes and part not in inside and part not in outputs and not part.planar
                if not movable or dtypes[part] != dtypes[node.output]:
                    working.append(Node(COPY, (part,), Tensor(part.shape), node.label))
                    part = working[-1].output
                    dtypes[part] = dtypes[node.output]
                inside[part] = node.output, start
                start += part.shape.c
        else:
            working.append(node)

    def locate(slot: int, tensor: Tensor) -> tuple[Operand, Tensor]:
        home, offset = tensor, 0
        while home in inside:
            home, start = inside[home]
            offset += start
        dtype, pitch = dtypes.get(home, home.dtype), home.shape.c
        if tensor in packed:
            pitch = tensor.shape.c
        elif home in dtypes and home not in outputs:
            pitch = round_up(pitch, 8 if dtype == "float16" else 4)  # Every pixel starts on 16 bytes.
        return Operand(slot, tensor.shape, pitch, offset, dtype, home.planar), home

    steps = []
    for node in working:
        located = [locate(slot, tensor) for slot, tensor in [*enumerate(node.inputs), (OUTPUT, node.output)]]
        operands = [operand for operand, _ in located]
        homes = {operand.slot: home for operand, home in located}
        steps.append(Step(Site(node.op, tuple(operands[:-1]), operands[-1]), homes, node.label))
    return steps


def storage_types(nodes: Sequence[Node], outputs: Collection[Tensor], precision: Precision) -> dict[Tensor, DType]:
    """In half precision, everything from the last convolutions onward stays in float."""
    exact = set(outputs)
    for node in reversed(nodes):
        if node.output in exact and not isinstance(node.op, Conv):
            exact.update(node.inputs)
    dtypes: dict[Tensor, DType] = {}
    for node in nodes:
        narrow = precision is not Precision.FP32 and node.output not in exact and not node.output.planar
        dtypes[node.output] = precision.dtype if narrow else node.output.dtype
        if isinstance(node.op, Slice):
            dtypes[node.output] = dtypes.get(node.inputs[0], "float32")
    return dtypes
