"""Turn a variant's launches into calls on real buffers."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from darkcl.device.device import Buffer, Call, Device, Program
from darkcl.kernels.launch import Launch, Operand, OverflowFlag, Pointer, Scalar, Table, ceil_div

Programs = Mapping[str, Program]  # By the digest of their source.


def bind(
    device: Device,
    launches: Sequence[Launch],
    programs: Programs,
    buffer_of: Callable[[Operand], Buffer],
    overflow: Buffer,
    operations: int = 0,
    owner: object = None,
    single_items: bool = False,
) -> list[Call]:
    """With `single_items`, kernels that are right at any work-group size get groups of one."""
    calls: list[Call] = []
    tables: dict[Table, Buffer] = {}
    parts = max(1, ceil_div(operations, device.target.launch_operations))
    for launch in launches:
        values: list[Buffer | np.generic] = []
        for argument in launch.arguments:
            match argument:
                case Operand():
                    values += [buffer_of(argument), np.int32(argument.offset), np.int32(argument.pitch)]
                case Pointer():
                    values.append(buffer_of(argument.operand))
                case Table():
                    if argument not in tables:
                        tables[argument] = device.upload(np.array(argument.values, np.int32))
                    values.append(tables[argument])
                case Scalar():
                    values.append(argument.value)
                case OverflowFlag():
                    values.append(overflow)
                case float():
                    values.append(np.float32(argument))
                case _:
                    values.append(np.int32(argument))
        group = launch.group or int(single_items)
        calls += device.bind(
            programs[launch.source.digest],
            launch.source.name,
            values,
            launch.items,
            group,
            1 if launch.whole else parts,
            owner,
        )
    return calls
