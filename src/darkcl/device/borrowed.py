"""Work on a caller's own pyopencl queue and arrays."""

from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, TypeGuard

import pyopencl as cl
import pyopencl.array

from darkcl.device.device import Call, Device, Event, OutOfMemoryError, unrepeatable
from darkcl.device.discovery import describe, find_devices
from darkcl.device.profiles import forced_profile, profiled
from darkcl.device.workarounds.shutdown import driver_call, finish_events_at_exit, is_running
from darkcl.errors import UsageError

DeviceArray = pyopencl.array.Array
Change = tuple[Call, int, Any]  # A new value for an argument: its call, its position there, and the value.


def is_device_array(value: object) -> TypeGuard[DeviceArray]:
    return isinstance(value, DeviceArray)


def device_on(queue: Any) -> Device:
    """A Device that shares the queue's context. It checks kernels on a new queue, apart from the caller's work."""
    handle = queue.device
    target = describe(handle, handle.platform).target
    # A worker process checks kernels on the whole device, even if this is a sub-device.
    index = next((i for i, found in enumerate(find_devices()) if found.target.identity == target.identity), 0)
    target = profiled(target, forced_profile())
    return Device(handle, target, index, cl.CommandQueue(queue.context, handle))


def second_handle(queue: Any) -> Any:
    """Another Python object for the same queue, so that the caller's own can still be freed."""
    return cl.CommandQueue.from_int_ptr(queue.int_ptr)


def new_array(queue: Any, shape: tuple[int, ...], dtype: Any, like: DeviceArray) -> DeviceArray:
    try:
        return DeviceArray(queue, shape, dtype, allocator=like.allocator)
    except cl.Error as error:
        raise OutOfMemoryError(f"{queue.device.name} has no room for a result of shape {shape}: {error}") from None


def memory_of(array: DeviceArray) -> tuple[int, int]:
    """Which allocation holds the array, and the byte at which its first number lies there."""
    data: Any = array.base_data
    if not isinstance(array.base_data, cl.MemoryObjectHolder):
        raise UsageError("a pyopencl array must lie in a buffer, not in shared virtual memory")
    if parent := data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT):
        return parent.int_ptr, data.get_info(cl.mem_info.OFFSET) + array.offset
    return data.int_ptr, array.offset


def record(array: DeviceArray, event: Event) -> None:
    """Replace the array's events with `event`, which waited for them all. pyopencl's add_event may block."""
    events = array.events
    if len(events) == 1 and type(events[0]) is cl.Event:
        events[0] = event
    else:
        events[:] = [*filter(_is_unfinished_transfer, events), event]


def _is_unfinished_transfer(event: Event) -> bool:
    """Dropping such an event would wait for it."""
    return isinstance(event, cl.NannyEvent) and is_running(event)


class Replay:
    """Calls that run again and again, with some of their arguments changed each time."""

    def __init__(self, device: Device, queue: Any, calls: Sequence[Call], first_writer: Call) -> None:
        """With no `queue`, they run on the device's own. The calls before `first_writer` leave the output alone."""
        self._after_writing = calls[calls.index(first_writer) + 1 :]
        self._device, self._queue, self._calls = device, queue or calls[0].enqueue[0], calls
        self.in_order = not self._queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._unfinished: deque[Event] = deque(maxlen=1 if self.in_order else None)
        finish_events_at_exit(self, self._unfinished)

    def run(self, changes: Sequence[Change], after: list[Event]) -> Event:
        """It returns without waiting."""
        with driver_call:
            for call, position, value in changes:
                call.enqueue[1].set_arg(position, value)
            try:
                for call in self._calls:
                    _, kernel, items, group, offset = call.enqueue
                    event = cl.enqueue_nd_range_kernel(self._queue, kernel, items, group, offset, after or None)
                    after = [] if self.in_order else [event]
                    if self._device.watched:
                        self._queue.flush()
            except cl.Error as error:
                with unrepeatable() if call in self._after_writing else nullcontext():
                    self._device.raise_refusal(error, call)
            while not self.in_order and self._unfinished and not is_running(self._unfinished[0]):
                self._unfinished.popleft()
            self._unfinished.append(event)
        return event
