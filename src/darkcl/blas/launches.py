"""Choose checked kernels for a routine's steps, and say where each argument of each launch comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkcl.blas.steps import Step
from darkcl.device.device import Call, Program
from darkcl.kernels.blas.rotation_ops import InPlace
from darkcl.kernels.launch import OUTPUT, Argument, Pointer, Scalar
from darkcl.kernels.source import Source
from darkcl.runtime.binding import bind
from darkcl.runtime.engine import Engine

_FACTORS = ("alpha", "beta")


@dataclass(frozen=True)
class Slot:
    """One of the caller's buffers."""

    index: int


@dataclass(frozen=True)
class Scratch:
    """A buffer that the launches of one call share by its name. This launch needs at least `bytes` of it."""

    name: str
    bytes: int


@dataclass(frozen=True)
class Offset:
    """An int32: the caller's offset in that slot, rounded down to a multiple of OFFSET_PERIOD, plus `extra`."""

    slot: int
    extra: int


@dataclass(frozen=True)
class Factor:
    """The caller's alpha, with the index 0, or beta."""

    index: int
    dtype: np.dtype[Any]


Value = Slot | Scratch | Offset | Factor | np.generic


@dataclass(frozen=True)
class Prepared:
    source: Source
    program: Program
    arguments: tuple[Value, ...]
    calls: list[Call]  # Several if the launch is split. They share one kernel object.
    writes: bool  # Whether it may write one of the caller's buffers.

    @property
    def parts(self) -> list[tuple[int, int, int]]:
        """The global offset, global size and work-group size of each call."""
        sizes = (call.enqueue[2:] for call in self.calls)
        return [(first[0] if first else 0, items, group) for (items,), (group,), first in sizes]


def prepare(engine: Engine, steps: Sequence[Step]) -> list[Prepared]:
    """The launches, in order. No scratch is allocated."""
    sites, device = [step.op.site for step in steps], engine.device
    chosen, spare = engine.choose(sites, lambda site: None), device.allocate(4)
    prepared = []
    for step, site in zip(steps, sites, strict=True):
        choice = chosen[site]
        programs, single_items = choice.checked.programs, choice.checked.single_items
        for launch in choice.launches:
            calls = bind(device, [launch], programs, lambda _: spare, spare, site.operations, choice, single_items)
            arguments = tuple(_value(step, argument) for argument in launch.arguments)
            has_output = any(each.slot == OUTPUT for each in launch.operands)
            writes = isinstance(step.op, InPlace) or (has_output and isinstance(step.matrices[OUTPUT].slot, int))
            prepared.append(Prepared(launch.source, programs[launch.source.digest], arguments, calls, writes))
    return prepared


def _value(step: Step, argument: Argument) -> Value:
    match argument:
        case Pointer(operand):
            slot = operand.slot if isinstance(operand.slot, str) else step.matrices[operand.slot].slot
            return Scratch(slot, operand.bytes) if isinstance(slot, str) else Slot(slot)
        case Scalar(name, value) if name in _FACTORS:
            factor = getattr(step, name)
            return Factor(_FACTORS.index(factor), value.dtype) if factor in _FACTORS else type(value)(factor)
        case Scalar(name, value):
            slot = next((matrix.slot for own, matrix in step.matrices.items() if name == f"offset {own}"), "")
            return value if isinstance(slot, str) else Offset(slot, int(value.item()))
    assert isinstance(argument, int)
    return np.int32(argument)
