"""OrtValue and IOBinding. Their arrays live on the host, whatever device is named."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from darkcl.compat.onnxruntime.errors import InvalidArgument
from darkcl.frontends.onnx.reader import type_of
from darkcl.graph.core import Array


def type_name(dtype: np.dtype[Any] | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


def _numpy_type(element_type: Any) -> np.dtype[Any]:
    return type_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _at_address(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> Array:
    if device_type != "cpu":
        raise NotImplementedError(f"darkcl cannot reach {device_type} memory by its address; bind an array on the CPU")
    dtype = _numpy_type(element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls(np.zeros(shape, _numpy_type(element_type)))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        if (np_arr.shape, np_arr.dtype) != (self._array.shape, self._array.dtype):
            given = f"{type_name(np_arr.dtype)} of shape {list(np_arr.shape)}"
            raise InvalidArgument(f"a {given} does not fit a {self.data_type()} of shape {self.shape()}")
        self._array[...] = np_arr


class IOBinding:
    def __init__(self, session: object = None) -> None:
        self.inputs: dict[str, OrtValue] = {}
        self.outputs: dict[str, OrtValue | None] = {}  # None if each run makes a new array.
        self.results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.inputs[name] = OrtValue(_at_address(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] = (),
        buffer_ptr: int | None = None,
    ) -> None:
        self.outputs[name] = OrtValue(_at_address(device_type, element_type, shape, buffer_ptr)) if buffer_ptr else None

    def get_outputs(self) -> list[OrtValue]:
        return list(self.results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [each.numpy().copy() for each in self.results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()

    def synchronize_inputs(self) -> None:
        """A run reads its inputs itself, and returns when its outputs are on the host."""

    synchronize_outputs = synchronize_inputs
