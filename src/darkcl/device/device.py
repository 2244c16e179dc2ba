"""One opened device: a context and an in-order queue, with every driver error turned into one of ours."""

import gc
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from darkcl.device.discovery import DRIVER_ERRORS, find_devices, missing_linker, pick
from darkcl.device.profiles import forced_profile, profiled
from darkcl.device.target import HOPPER_MARK, MIB, Family, Quirk, Target
from darkcl.device.workarounds import memory_limits
from darkcl.device.workarounds.apple_clock import seconds_per_tick
from darkcl.device.workarounds.forks import require_driver_threads, require_same_process
from darkcl.device.workarounds.launch_events import direct_arguments, direct_enqueue
from darkcl.device.workarounds.nvidia import with_hopper_instructions
from darkcl.device.workarounds.pyopencl_internals import build_program, keep_invokers_in_memory, new_program
from darkcl.device.workarounds.shutdown import driver_call, finish_queue_at_exit
from darkcl.device.workarounds.wheel_cpu_target import target_options
from darkcl.errors import DeviceError

Program = Any
Event = Any

_PREFERRED_GROUP = {Family.CPU: 1, Family.GPU: 128, Family.VECTOR: 12, Family.PLAIN: 64}
_CALLS_PER_FLUSH = 8  # A watchdog times all the launches that a driver has gathered into one submission.
_NO_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


class BuildError(DeviceError):
    """The driver would not compile a source."""


class LaunchError(DeviceError):
    """A launch was refused before it ran, so the device is still usable."""

    def __init__(self, message: str, owner: object = None) -> None:
        super().__init__(message)
        self.owner = owner


class OutOfMemoryError(DeviceError):
    """The work needs more device memory than there is."""


@contextmanager
def unrepeatable() -> Iterator[None]:
    """For launches that add to their output. Some may have run before one is refused, so they must not be retried."""
    try:
        yield
    except LaunchError as error:
        raise DeviceError(str(error)) from None


@dataclass(eq=False)
class Buffer:
    handle: Any
    size: int


@dataclass(frozen=True, eq=False)
class Call:
    """A kernel with its arguments set, and the arguments of its enqueue."""

    enqueue: tuple[Any, ...]
    program: Program
    arguments: tuple[Buffer | np.generic, ...]
    owner: object
    direct: tuple[Any, ...] = ()  # The same for `direct_enqueue`, if the device uses it.


class Device:
    def __init__(self, handle: Any, target: Target, index: int = 0, queue: Any = None) -> None:
        """With a pyopencl `queue`, work goes into that, and its context is shared."""
        if missing_linker(target):
            raise DeviceError(
                f"{target.name} needs the linker `ld` on the PATH. Install binutils (`apt install binutils`)."
            )
        require_driver_threads(target)
        self.target, self.index, self._handle = target, index, handle
        self._sizes: dict[int, int] = {}  # The size of each live buffer, by its id.
        # Whether a display's watchdog may time our launches. NVIDIA's GPUs interrupt long work by themselves.
        self.watched = target.launch_operations < 1 << 62 and not target.ptx
        self.preferred_group = min(target.largest_group, _PREFERRED_GROUP[target.family])
        keep_invokers_in_memory()
        with self._errors("cannot be opened"):
            self._context = cl.Context([handle]) if queue is None else queue.context
            self._queue = cl.CommandQueue(self._context) if queue is None else queue
        finish_queue_at_exit(self, self._queue)

    @contextmanager
    def _errors(self, what: str = "failed, and may need a new process or a reset") -> Iterator[None]:
        try:
            with driver_call:
                yield
        except DRIVER_ERRORS as error:
            self._raise_if_memory(error)
            raise DeviceError(f"{self.target.name} {what}: {error}") from None

    def _raise_if_memory(self, error: Exception) -> None:
        """Most drivers allocate a buffer only at its first use, so any call may be the one that finds no room."""
        if _code(error) in _NO_MEMORY:
            raise OutOfMemoryError(f"{self.target.name} ran out of memory: {error}") from None

    def build(self, source: str) -> Program:
        _require_host_memory(memory_limits.TO_COMPILE, "compile a kernel")
        program = self._finish_build(source)
        return self.load(with_hopper_instructions(self.binary(program))) if HOPPER_MARK in source else program

    def load(self, binary: bytes) -> Program:
        _require_host_memory(memory_limits.TO_RUN, "load a kernel")
        return self._finish_build([self._handle], [binary])

    def _finish_build(self, *content: Any) -> Program:
        program = None
        try:
            with driver_call:
                program = new_program(self._context, *content)
                build_program(program, build_options(self.target), self._handle)
        except cl.Error as error:
            self._raise_if_memory(error)
            raise BuildError(f"the build failed: {error}\n{self._log(program)}".strip()) from None
        return program

    def _log(self, program: Program) -> str:
        try:
            return str(program.get_build_info(self._handle, cl.program_build_info.LOG)) if program else ""
        except (cl.Error, UnicodeError):
            return ""

    def binary(self, program: Program) -> bytes:
        """Empty if the driver gives none."""
        try:
            with driver_call:  # A caller's context may hold other devices too, each with its own binary.
                position = program.get_info(cl.program_info.DEVICES).index(self._handle)
                return bytes(program.get_info(cl.program_info.BINARIES)[position])
        except (cl.Error, ValueError, IndexError):
            return b""

    def allocate(self, size: int, flags: int = 0) -> Buffer:
        if size > self.target.largest_buffer:
            raise OutOfMemoryError(
                f"a buffer of {size / MIB:.1f} MiB is needed, "
                f"but the largest on {self.target.name} is {self.target.largest_buffer / MIB:.0f} MiB"
            )
        if size > self.free_memory:
            gc.collect()  # A network that was dropped may wait in a reference cycle.
            if size > (free := self.free_memory):
                raise OutOfMemoryError(
                    f"a buffer of {size / MIB:.1f} MiB is needed, but {self.target.name} has {free / MIB:.1f} MiB free"
                )
        if self.target.kind == "CPU" and memory_limits.memory_limit():
            _require_host_memory(size + memory_limits.TO_RUN, "make a buffer")
            flags |= cl.mem_flags.ALLOC_HOST_PTR  # Allocates now, where a failure is reported, not at first use.
        with self._errors(f"has no room for {size / MIB:.1f} MiB more"):
            buffer = Buffer(cl.Buffer(self._context, cl.mem_flags.READ_WRITE | flags, max(size, 4)), size)
        self._sizes[id(buffer)] = size
        weakref.finalize(buffer, self._sizes.pop, id(buffer)).atexit = False
        return buffer

    @property
    def free_memory(self) -> int:
        return self.target.memory - sum(self._sizes.copy().values())

    def upload(self, values: NDArray[Any]) -> Buffer:
        buffer = self.allocate(values.nbytes)
        self.write(buffer, values)
        return buffer

    def staging(self, size: int) -> NDArray[np.uint8]:
        """Host memory for transfers. On NVIDIA's GPUs it is pinned, which saves the driver a copy."""
        if not self.target.ptx:
            return np.empty(size, np.uint8)
        buffer = self.allocate(size, cl.mem_flags.ALLOC_HOST_PTR)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        with self._errors():
            pinned, _ = cl.enqueue_map_buffer(self._queue, buffer.handle, access, 0, (size,), np.dtype(np.uint8))
        return np.asarray(pinned)

    def write(self, buffer: Buffer, values: NDArray[Any], wait: bool = True, offset: int = 0) -> Event:
        """Without `wait`, keep the result and leave `values` alone until a later wait has returned."""
        with self._errors():
            values = np.ascontiguousarray(values)
            return cl.enqueue_copy(self._queue, buffer.handle, values, dst_offset=offset, is_blocking=wait)

    def write_parts(self, buffer: Buffer, parts: Sequence[NDArray[Any]], beside: bool) -> list[Event]:
        """Like `write` without `wait`, for contiguous arrays that go end to end.

        With `beside`, they are written while earlier launches still run. None of those may use `buffer`.
        """
        with self._errors():
            queue, offsets = self._copying_queue if beside else self._queue, accumulate(each.nbytes for each in parts)
            events = [
                cl.enqueue_copy(queue, buffer.handle, values, dst_offset=end - values.nbytes, is_blocking=False)
                for values, end in zip(parts, offsets, strict=True)
            ]
            if beside:
                queue.flush()  # Another queue may wait only for what has been submitted.
                cl.enqueue_barrier(self._queue, wait_for=events[-1:])
        return events

    @cached_property
    def _copying_queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self._context)

    def read(self, buffer: Buffer, into: NDArray[Any], offset: int = 0, wait: bool = True) -> Event:
        with self._errors():
            return cl.enqueue_copy(self._queue, into, buffer.handle, src_offset=offset, is_blocking=wait)

    def read_all(self, buffers: Sequence[Buffer], arrays: Sequence[NDArray[Any]]) -> None:
        """It waits only once, since waking this thread takes longer than a small read does."""
        reads = [self.read(buffer, into, wait=False) for buffer, into in zip(buffers, arrays, strict=True)]
        for event in reversed(reads):
            self.wait(event)

    def bind(
        self,
        program: Program,
        name: str,
        arguments: Sequence[Buffer | np.generic],
        items: int,
        group: int,
        parts: int,
        owner: object,
    ) -> list[Call]:
        """A one-dimensional launch, in `parts` calls. A `group` of 0 leaves the work-group size to the device."""
        require_same_process()
        size = sum(value.nbytes if isinstance(value, np.generic) else 8 for value in arguments)
        try:
            kernel = cl.Kernel(program, name)
            for index, value in enumerate(arguments):
                kernel.set_arg(index, value.handle if isinstance(value, Buffer) else value)
        except cl.Error as error:
            self._raise_if_memory(error)
            raise LaunchError(f"{name} cannot be set up: {error}", owner) from None
        limit = min(self.target.largest_group, self._kernel_group_limit(kernel, group))
        group = group or min(limit, self.preferred_group)
        if group > limit:
            raise LaunchError(f"{name} needs groups of {group}, and the limit is {limit}", owner)
        if size > self.target.argument_bytes:
            raise LaunchError(f"{name} has {size} bytes of arguments; the limit is {self.target.argument_bytes}", owner)
        if self.target.profile != "native":
            self._require_local_memory(kernel, name, owner)
        groups = -(-items // group)
        step = max(1, -(-groups // parts))
        calls = []
        for first in range(0, groups, step):
            sizes = (min(step, groups - first) * group,), (group,), (first * group,) if first else None
            direct = direct_arguments(self._queue, kernel, *sizes) if self.launches_directly else ()
            calls.append(Call((self._queue, kernel, *sizes), program, tuple(arguments), owner, direct))
        return calls

    @property
    def launches_directly(self) -> bool:
        """Only NVIDIA's driver has been seen to gain by it."""
        return self.target.ptx > 0 and direct_enqueue() is not None

    def _kernel_group_limit(self, kernel: Any, wanted: int) -> int:
        if wanted and Quirk.GROUP_LIMIT_UNDERSTATED in self.target.quirks:
            return wanted  # The launch is refused if it really is too large.
        return max(1, self._ask_kernel(kernel, cl.kernel_work_group_info.WORK_GROUP_SIZE))

    def _require_local_memory(self, kernel: Any, name: str, owner: object) -> None:
        """A driver checks this itself, but not against a profile's limits."""
        size, limit = self._ask_kernel(kernel, cl.kernel_work_group_info.LOCAL_MEM_SIZE), self.target.local_bytes
        if size > limit:
            raise LaunchError(f"{name} needs {size} bytes of local memory; the limit is {limit}", owner)

    def _ask_kernel(self, kernel: Any, query: Any) -> int:
        try:
            return int(kernel.get_work_group_info(query, self._handle))
        except cl.Error:
            return 0

    def run(self, calls: Sequence[Call]) -> None:
        """Enqueue and return."""
        if not self.watched:
            self._enqueue(calls)
            return
        for first in range(0, len(calls), _CALLS_PER_FLUSH):
            self._enqueue(calls[first : first + _CALLS_PER_FLUSH])
            self.flush()

    def _enqueue(self, calls: Sequence[Call]) -> None:
        """This loop is the cost of a small network on a fast GPU, so it does nothing else."""
        enqueue, direct = cl.enqueue_nd_range_kernel, direct_enqueue() if self.launches_directly else None
        try:
            with driver_call:
                for call in calls:
                    # `direct` returns 0 on success. Otherwise pyopencl repeats the launch, to raise the error.
                    if not direct or direct(*call.direct):
                        enqueue(*call.enqueue)
        except cl.Error as error:
            self.raise_refusal(error, call)

    def raise_refusal(self, error: cl.Error, call: Call) -> NoReturn:
        self._raise_if_memory(error)
        raise LaunchError(f"{self.target.name} refused a launch: {error}", call.owner) from None

    def wait(self, event: Event) -> None:
        with self._errors():
            event.wait()

    def flush(self) -> None:
        with self._errors():
            self._queue.flush()

    def finish(self) -> None:
        with self._errors():
            self._queue.finish()

    def time(self, calls: Sequence[Call], repeats: int) -> list[float]:
        """The median seconds that each of `calls` takes, by the device's own clock."""
        with self._errors():
            self._queue.finish()
            queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            runs = [[cl.enqueue_nd_range_kernel(queue, *call.enqueue[1:]) for call in calls] for _ in range(repeats)]
            queue.finish()
            spans = [[each.profile.end - each.profile.start for each in run] for run in runs]
        tick = seconds_per_tick(self.target)
        return [float(span) * tick for span in np.median(spans, axis=0)]


def build_options(target: Target) -> list[str]:
    """Standard options only: no vendor flags, and no fast maths."""
    # By the standard, a driver's default is its newest OpenCL C 1.x.
    language = ["-cl-std=CL1.2"] if Quirk.DEFAULTS_TO_C3 in target.quirks else []
    # Without -w, compilers built on clang print "2 warnings generated." to the user's stderr.
    return ["-w", *language, *target_options(target)]


def _require_host_memory(needed: int, purpose: str) -> None:
    if shortage := memory_limits.memory_shortage(needed, purpose):
        raise OutOfMemoryError(shortage)


def _code(error: Exception) -> int | None:
    """None for the errors that pyopencl raises with a plain message."""
    return getattr(error, "code", None)


_opened: dict[tuple[int, Target], Device] = {}
_opening = threading.Lock()


def open_device(wanted: int | str | None = None) -> Device:
    """The device that `wanted` or DARKCL_DEVICE names, else the fastest. Networks on one device share its context."""
    require_same_process()  # A forked child may have inherited the lock while it was held.
    with _opening:
        devices = find_devices()
        index = pick(devices, wanted)
        target = profiled(devices[index].target, forced_profile())
        if (index, target) not in _opened:
            _opened[index, target] = Device(devices[index].handle, target, index)
        return _opened[index, target]


def reopen_device(index: int, target: Target) -> Device:
    """The device that another process has open, with the same limits."""
    found = find_devices()[index]
    if found.target.identity != target.identity:
        raise DeviceError(f"device {index} is no longer {target.title}")
    return Device(found.handle, target, index)
