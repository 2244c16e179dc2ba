"""Check the arrays of one BLAS call, and describe them as matrices in device buffers."""

import numbers
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from darkcl.blas.dispatch import Dispatcher, dispatcher_for
from darkcl.blas.repeats import Repeat
from darkcl.device import borrowed
from darkcl.device.device import Buffer, open_device
from darkcl.errors import DeviceError, UsageError
from darkcl.kernels.blas.common import sum_type
from darkcl.kernels.blas.ops import BlasOp, Matrix
from darkcl.kernels.launch import OUTPUT
from darkcl.runtime.plan import MOST_ELEMENTS

_TYPES = {np.dtype(name): name for name in ("float16", "float32", "float64", "complex64", "complex128")}
_ALIGNMENT = 16  # Offsets that are equal modulo this share a plan.


class Stored(NamedTuple):
    """Where an array lies on the device. Strides and the offset count elements, not bytes."""

    handle: Any
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def matrix(self, slot: int, conjugated: bool = False) -> Matrix:
        """This array as a batch of matrices. A vector becomes one row."""
        strides = tuple(0 if length == 1 else stride for length, stride in zip(self.shape, self.strides, strict=True))
        shape, strides = (1, 1, 1, *self.shape)[-3:], (0, 0, 0, *strides)[-3:]
        return Matrix(slot, self.dtype, shape, strides, self.offset % _ALIGNMENT, conjugated)  # type: ignore[arg-type]


def arrays_of(outputs: tuple[str, ...], optional: bool = False, **arrays: Any) -> "Arrays":
    """`outputs` names the arrays that are written. If they are `optional`, None means that one will be created."""
    arrays = {name: array for name, array in arrays.items() if array is not None or not (optional and name in outputs)}
    if all(map(borrowed.is_device_array, arrays.values())):
        return DeviceArrays(arrays, outputs)
    if all(isinstance(array, np.ndarray) for array in arrays.values()):
        return HostArrays(arrays, outputs)
    kinds = ", ".join(f"{name} is {type(array).__module__}.{type(array).__name__}" for name, array in arrays.items())
    raise UsageError(f"give NumPy arrays or pyopencl arrays, all of one kind: {kinds}")


class Arrays(ABC):
    """The arrays of one call, checked for a common type and for overlap."""

    dispatcher: Dispatcher

    def __init__(self, arrays: dict[str, Any], outputs: tuple[str, ...]) -> None:
        self._arrays = arrays
        self._used: list[Any] = []  # The pyopencl arrays. The work waits for their events, and records its own.
        self.dtype = next(iter(arrays.values())).dtype
        if self.dtype not in _TYPES or any(array.dtype != self.dtype for array in arrays.values()):
            types = ", ".join(f"{name} is {array.dtype}" for name, array in arrays.items())
            raise UsageError(f"the arrays must share one type, of {', '.join(_TYPES.values())}: {types}")
        self._type = _TYPES[self.dtype]
        for name in outputs:
            if name in arrays and arrays[name].size:
                self._require_no_overlap(name)

    def _require_no_overlap(self, name: str) -> None:
        output = self._arrays[name]
        reach = output.dtype.itemsize
        for stride, length in sorted(zip(map(abs, output.strides), output.shape, strict=True)):
            if length > 1 and stride < reach:
                raise UsageError(f"{name} is written, so its numbers must not overlap one another")
            reach += stride * (length - 1)
        for other, array in self._arrays.items():
            if other != name and array.size and self._overlap(output, array):
                raise UsageError(f"{name} is written, so it must not overlap {other}")

    def _require_doubles(self) -> None:
        target = self.dispatcher.device.target
        if not target.doubles and self._type in ("float64", "complex128"):
            raise DeviceError(f"{target.name} has no double precision, which {self._type} needs")

    def factor(self, name: str, value: object) -> np.generic:
        is_complex = self.dtype.kind == "c"
        if type(value) not in (float, int) and not isinstance(value, numbers.Complex if is_complex else numbers.Real):
            raise UsageError(f"{name} must be a {'complex' if is_complex else 'real'} number, not {value!r}")
        number: np.generic = np.dtype(sum_type(self._type)).type(value)
        return number

    def run(self, op: BlasOp, inputs: tuple[Stored, ...], output: Stored, alpha: object = 1, beta: object = 0) -> None:
        """Run `op`. Its input slots are numbered through `inputs`, and the next holds the output's old values."""
        values: dict[int | str, Any] = {"alpha": self.factor("alpha", alpha), "beta": self.factor("beta", beta)}
        for slot, stored in (*enumerate((*inputs, output)), (OUTPUT, output)):
            values[slot], values[f"offset {slot}"] = stored.handle, stored.offset
        self.dispatcher.run(op, values, self._used)
        self._last = op, values

    def _stored(self, handle: Any, array: Any, offset: int) -> Stored:
        size = array.dtype.itemsize
        last = offset + sum(
            stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True) if stride > 0
        )
        if last >= MOST_ELEMENTS * (size // 2 if array.dtype.kind == "c" else size):
            raise UsageError(f"an array must lie within the first {MOST_ELEMENTS} real numbers of its buffer")
        if offset % size or any(stride % size for stride in array.strides):
            raise UsageError("an array's offset and strides must be whole numbers of its elements")
        name = _TYPES.get(array.dtype, "int32")
        return Stored(
            handle, name, array.shape, tuple(int(stride) // size for stride in array.strides), int(offset) // size
        )

    @abstractmethod
    def _overlap(self, a: Any, b: Any) -> bool: ...

    @abstractmethod
    def remember(self, options: Hashable, left: Any, right: Any, output: Any) -> None:
        """Record the product that has just run, so that `repeated` can run it again without these checks."""

    @abstractmethod
    def new(self, shape: tuple[int, ...], dtype: Any = None) -> Any:
        """An uninitialised NumPy or pyopencl array, whichever the others are."""

    @abstractmethod
    def read(self, array: Any) -> Stored: ...

    @abstractmethod
    def written(self, array: Any, keep: bool) -> Stored:
        """Prepare an output. With `keep`, its present values are read too."""

    @abstractmethod
    def done(self, result: Any) -> Any:
        """Copy any outputs back to the host, and give what the routine should return."""


class HostArrays(Arrays):
    """NumPy arrays are copied to the default device, and the outputs are copied back."""

    def __init__(self, arrays: dict[str, Any], outputs: tuple[str, ...]) -> None:
        super().__init__(arrays, outputs)
        for name in outputs:
            if name in arrays and not arrays[name].flags.writeable:
                raise UsageError(f"{name} is read-only")
        self.dispatcher = dispatcher_for(open_device())
        self._require_doubles()
        self._buffers: list[Buffer] = []
        self._copies_back: list[tuple[Buffer, Any, Any]] = []

    def _overlap(self, a: Any, b: Any) -> bool:
        return bool(np.shares_memory(a, b))

    def remember(self, options: Hashable, left: Any, right: Any, output: Any) -> None:
        """Nothing is recorded: the checks take little time compared with copying the arrays."""

    def new(self, shape: tuple[int, ...], dtype: Any = None) -> Any:
        return np.empty(shape, dtype or self.dtype)

    def read(self, array: Any) -> Stored:
        return self._on_device(_contiguous(array), True)

    def written(self, array: Any, keep: bool) -> Stored:
        stored = self._on_device(contiguous := _contiguous(array), keep)
        self._copies_back.append((self._buffers[-1], contiguous, array))
        return stored

    def _on_device(self, array: Any, with_values: bool) -> Stored:
        self._buffers.append(buffer := self.dispatcher.device.allocate(array.nbytes))
        stored = self._stored(buffer.handle, array, 0)
        if with_values:
            self.dispatcher.device.write(buffer, array.ravel("K"))
        return stored

    def done(self, result: Any) -> Any:
        for buffer, contiguous, array in self._copies_back:
            self.dispatcher.device.read(buffer, contiguous.ravel("K"))
            if contiguous is not array:
                array[...] = contiguous
        return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


def _contiguous(array: Any) -> Any:
    return array if array.flags.forc and type(array) is np.ndarray else np.array(array, order="K")


class DeviceArrays(Arrays):
    """pyopencl arrays, used in place.

    The work waits for their events. It runs on the output's queue, or else on the first queue among the arrays.
    """

    def __init__(self, arrays: dict[str, Any], outputs: tuple[str, ...]) -> None:
        self._memory = {id(array): borrowed.memory_of(array) for array in arrays.values() if array.size}
        super().__init__(arrays, outputs)
        self._used = list(arrays.values())
        first = next((arrays[name] for name in (*outputs, *arrays) if name in arrays and arrays[name].queue), None)
        if first is None:
            raise UsageError("at least one of the arrays must have a queue")
        if any(array.context != first.context for array in self._used):
            raise UsageError(f"{' and '.join(arrays)} must all belong to one OpenCL context")
        self._first, self._queue = first, first.queue
        # Stored on the caller's queue, the dispatcher is freed with that queue, so no kernel outlives its context.
        if not hasattr(self._queue, "darkcl_dispatcher"):
            device, handle = borrowed.device_on(self._queue), borrowed.second_handle(self._queue)
            self._queue.darkcl_dispatcher = Dispatcher(device, handle)
        self.dispatcher = self._queue.darkcl_dispatcher
        self._require_doubles()

    def _overlap(self, a: Any, b: Any) -> bool:
        (home, start), (other_home, other_start) = self._memory[id(a)], self._memory[id(b)]
        return home == other_home and bool(np.shares_memory(_address_view(a, start), _address_view(b, other_start)))

    def remember(self, options: Hashable, left: Any, right: Any, output: Any) -> None:
        op, values = self._last
        offsets = {name: value for name, value in values.items() if str(name).startswith("offset")}
        sides = weakref.ref(left), weakref.ref(right)
        output.darkcl_repeat = Repeat(options, *sides, self.dispatcher, op, offsets, type(values["alpha"]))

    def new(self, shape: tuple[int, ...], dtype: Any = None) -> Any:
        self._used.append(borrowed.new_array(self._queue, shape, dtype or self.dtype, self._first))
        return self._used[-1]

    def read(self, array: Any) -> Stored:
        return self._stored(array.base_data, array, array.offset)

    def written(self, array: Any, keep: bool) -> Stored:
        return self.read(array)

    def done(self, result: Any) -> Any:
        return result


_ORIGIN = np.empty(1, np.uint8)


def _address_view(array: Any, start: int) -> Any:
    """A NumPy array of the same layout, `start` bytes from _ORIGIN, for np.shares_memory. It must never be read."""
    shape, strides = (2, *array.shape, array.dtype.itemsize), (start, *array.strides, 1)
    return np.lib.stride_tricks.as_strided(_ORIGIN, shape, strides, writeable=False)[1]
