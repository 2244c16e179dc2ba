"""Run BLAS ops on one queue. Each op and layout is planned once; later calls only set buffers, alpha and beta."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from darkcl.device.borrowed import DeviceArray, Place, Replay, record
from darkcl.device.device import Buffer, Call, Device, Event
from darkcl.kernels.blas.ops import BlasOp
from darkcl.kernels.launch import OUTPUT, Pointer, Scalar
from darkcl.runtime.binding import bind
from darkcl.runtime.engine import Engine
from darkcl.runtime.retry import with_retries

_MOST_PLANS = 256


class Dispatcher:
    def __init__(self, device: Device, queue: Any = None) -> None:
        self.device, self._queue, self._engine = device, queue, Engine(device)
        self._plans: dict[BlasOp, tuple[Replay, dict[str, int]]] = {}
        self._scratch: dict[str, Buffer] = {}
        self._placeholder = device.allocate(4)
        self._scratch_free: list[Event] = []  # Events to wait for before the scratch buffers are reused.
        self._surely_before: Event = None  # Our last event on an in-order queue. Later work follows it anyway.
        self._lock = threading.Lock()

    def run(self, op: BlasOp, values: dict[int | str, Any], arrays: Sequence[DeviceArray] = ()) -> None:
        """`values` holds each slot's buffer and offset, alpha and beta, under the names that the launches use.

        The work waits for the events of `arrays`, and its own event is then recorded on them.
        """
        with self._lock:
            after = [event for array in arrays for event in array.events if event is not self._surely_before]

            def enqueue() -> tuple[Replay, dict[str, int], Event]:
                replay, scratch = self._plans.get(op) or self._plan(op)
                for name, size in scratch.items():
                    values[name] = self._scratch_of(name, size).handle
                return replay, scratch, replay.run(values, after + self._scratch_free if scratch else after)

            replay, scratch, event = with_retries(self._engine, enqueue, self._plans.clear)
            if replay.in_order:
                self._surely_before = event
            elif scratch:
                self._scratch_free = [event]
            for array in arrays:
                record(array, event)

    def _scratch_of(self, name: str, size: int) -> Buffer:
        if name not in self._scratch or self._scratch[name].size < size:
            self._scratch.pop(name, None)
            self._scratch[name] = self.device.allocate(size)
        return self._scratch[name]

    def _plan(self, op: BlasOp) -> tuple[Replay, dict[str, int]]:
        site, spare = op.site, self._placeholder
        choice = self._engine.choose([site], lambda site: None)[site]
        programs, single_items = choice.checked.programs, choice.checked.single_items
        calls: list[Call] = []
        buffers: list[Place] = []
        numbers: list[Place] = []
        scratch: dict[str, int] = {}
        names = {"alpha", "beta", *(f"offset {slot}" for slot in (*range(len(site.inputs)), OUTPUT))}
        for launch in choice.launches:
            own = bind(self.device, [launch], programs, lambda _: spare, spare, site.operations, choice, single_items)
            calls += own
            for position, argument in enumerate(launch.arguments):
                if isinstance(argument, Pointer):
                    buffers.append((own[0], position, slot := argument.operand.slot))
                    if isinstance(slot, str):
                        scratch[slot] = max(scratch.get(slot, 0), argument.operand.bytes)
                elif isinstance(argument, Scalar) and argument.name in names:
                    numbers.append((own[0], position, argument.name))
        if len(self._plans) >= _MOST_PLANS:
            del self._plans[next(iter(self._plans))]
        first_writer = next(call for call, _, slot in buffers if slot == OUTPUT)
        self._plans[op] = Replay(self.device, self._queue, calls, buffers, numbers, first_writer), scratch
        return self._plans[op]


dispatcher_for = cache(Dispatcher)  # Only for devices that darkcl opened, which are never closed.
