"""The bytes that the library and the planner send to each other. c/messages.h must agree with this file."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import BinaryIO, NamedTuple

from darkcl.compat.clblas.arguments import Call, Need
from darkcl.compat.clblas.interface import ROUTINES, Status
from darkcl.kernels.launch import round_up

GREETING = struct.pack("q", 1)  # The protocol's version.
_MOST_BUFFERS = 5
_MOST_SCRATCH = 8

_REQUEST = struct.Struct("8s 9q 2q 5q 5Q 5q 512s 512s 512s q")
_PLAN = struct.Struct(f"5q {3 * _MOST_BUFFERS}Q {_MOST_SCRATCH}Q")
_LAUNCH = struct.Struct("5Q")
_ARGUMENT = struct.Struct("2i q 16s")
_PROGRAM = struct.Struct("3Q")


@dataclass(frozen=True)
class Request:
    call: Call
    device: tuple[str, ...]  # The names of its platform, itself and its driver.
    loaded: frozenset[int]  # The ids of the kernels that the caller's context has.


class Kind(IntEnum):
    CONSTANT = 0
    BUFFER = 1
    SCRATCH = 2
    OFFSET = 3
    FLOATS = 4
    DOUBLES = 5


class Argument(NamedTuple):
    kind: Kind
    which: int = 0
    size: int = 0
    value: bytes = b""


def read_request(stream: BinaryIO) -> Request | None:
    """None when the caller has gone."""
    if len(head := stream.read(_REQUEST.size)) < _REQUEST.size:
        return None
    routine, *numbers, platform, device, driver, count = _REQUEST.unpack(head)
    integers, factors, offsets, sizes = map(tuple, (numbers[:9], numbers[9:11], numbers[16:21], numbers[21:]))
    loaded = frozenset(memoryview(stream.read(8 * count)).cast("Q"))
    call = Call(ROUTINES[_text(routine)], integers, factors, offsets, sizes)
    return Request(call, (_text(platform), _text(device), _text(driver)), loaded)


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace").strip()


def launch(kernel_id: int, first: int, items: int, group: int, arguments: Sequence[Argument]) -> bytes:
    head = _LAUNCH.pack(kernel_id, items, group, first, len(arguments))
    return head + b"".join(_ARGUMENT.pack(*each) for each in arguments)


def program(kernel_id: int, name: str, options: str, source: str, binary: bytes) -> bytes:
    text = f"{name}\0{options}\0{source}\0".encode() + binary
    size = round_up(_PROGRAM.size + len(text), 8)
    return (_PROGRAM.pack(kernel_id, size, len(binary)) + text).ljust(size, b"\0")


def plan(
    launches: Sequence[bytes], programs: Sequence[bytes], needs: Sequence[Need], scratch: Sequence[int], flushes: bool
) -> bytes:
    kept = _PLAN.size + sum(map(len, launches))
    head = Status.Success, kept + sum(map(len, programs)), kept, len(launches), flushes
    sizes = *(number for need in needs for number in need), *scratch, *[0] * (_MOST_SCRATCH - len(scratch))
    return b"".join([_PLAN.pack(*head, *sizes), *launches, *programs])


def refusal(status: Status) -> bytes:
    return struct.pack("2q", status, _PLAN.size).ljust(_PLAN.size, b"\0")
