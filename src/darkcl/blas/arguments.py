"""Check the types, shapes and options of one BLAS call. Only the arrays' layouts are used, so the result is cached."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from darkcl.blas import views
from darkcl.blas.steps import Routine, Step, clear, steps_of
from darkcl.errors import UsageError
from darkcl.kernels.blas.matrix import Matrix
from darkcl.runtime.plan import MOST_ELEMENTS

ONE_KIND = "give NumPy arrays or pyopencl arrays, all of one kind"

_TYPES = {np.dtype(name): name for name in ("float16", "float32", "float64", "complex64", "complex128")}
_CACHED = 1024

Transpose = bool | Literal["N", "T", "C"]
Description = tuple[Routine, tuple[Matrix, ...]]
Describe = Callable[..., Description]  # It takes the Arguments and then the call's options.


class Layout(NamedTuple):
    """Strides and offsets count bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    home: int  # Arrays in one allocation have the same.
    start: int  # The offset in that allocation, which is another if the buffer is a sub-buffer.


@dataclass(frozen=True, eq=False)
class Work:
    """Compared by identity, which is quick."""

    steps: list[Step]


class Checked(NamedTuple):
    """A call's arrays are named by their slots, which are their positions among the arguments."""

    work: Work
    offsets: tuple[int, ...]  # In numbers.
    written: tuple[int, ...]
    overwritten: tuple[int, ...]  # Those whose old values play no part.
    new: tuple[tuple[int, tuple[int, ...], np.dtype[Any]], ...]  # The outputs to create, with shapes and types.
    returned: tuple[int, ...]


class Arguments:
    """A routine asks this for a view of each of its arrays, by name."""

    def __init__(self, layouts: Mapping[str, Layout | None], beta_is_zero: bool) -> None:
        self.layouts, self._beta_is_zero = layouts, beta_is_zero
        given = {name: layout.dtype for name, layout in layouts.items() if layout}
        self.dtype = next(iter(given.values()))
        if self.dtype not in _TYPES or len(set(given.values())) > 1:
            types = ", ".join(f"{name} is {dtype}" for name, dtype in given.items())
            raise UsageError(f"the arrays must share one type, of {', '.join(_TYPES.values())}: {types}")
        self.updates: list[int] = []
        self.outputs: list[int] = []
        self.overwritten: list[int] = []
        self.new: list[tuple[int, tuple[int, ...], np.dtype[Any]]] = []
        self.cleared: list[Matrix] = []

    def shape(self, name: str, axes: int | None = None) -> tuple[int, ...]:
        shape = self._layout(name).shape
        if axes is not None and len(shape) != axes:
            raise UsageError(f"{name} must have {axes} {'axis' if axes == 1 else 'axes'}, not the shape {shape}")
        return shape

    def read(self, name: str, shape: tuple[int, ...] | None = None) -> Matrix:
        """An array with one axis becomes a row."""
        layout = self._layout(name)
        if shape is not None and layout.shape != shape:
            raise UsageError(f"{name} must have the shape {shape}, not {layout.shape}")
        reach = sum(max(0, stride) * (length - 1) for stride, length in zip(layout.strides, layout.shape, strict=True))
        require_addressable(layout.offset + reach, layout.dtype)
        return _view(self._slot(name), layout)

    def updated(self, name: str, shape: tuple[int, ...] | None = None) -> Matrix:
        """An array that is changed in place."""
        self.updates.append(self._slot(name))
        return self.read(name, shape)

    def output(self, name: str, shape: tuple[int, ...], dtype: Any = None, partly: bool = False) -> Matrix:
        """An array that is created if it is None. If it is only `partly` written, a new one starts from zeros."""
        self.outputs.append(slot := self._slot(name))
        if self._beta_is_zero and not (partly and self.layouts[name]):
            self.overwritten.append(slot)
        if self.layouts[name]:
            return self.read(name, shape)
        if not self._beta_is_zero:
            raise UsageError(f"beta is not 0, so {name} must be given")
        dtype = np.dtype(dtype or self.dtype)
        self.new.append((slot, shape, dtype))
        strides = tuple(dtype.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))
        view = _view(slot, Layout(dtype, shape, strides, 0, slot, 0))
        if partly and 0 not in shape:
            self.cleared.append(view)
        return view

    def _slot(self, name: str) -> int:
        return list(self.layouts).index(name)

    def _layout(self, name: str) -> Layout:
        if not (layout := self.layouts[name]):
            raise UsageError(f"{ONE_KIND}: {name} is builtins.NoneType")
        return layout


@lru_cache(maxsize=_CACHED)
def check(
    describe: Describe,
    options: tuple[Any, ...],
    names: tuple[str, ...],
    layouts: tuple[Layout | None, ...],
    alpha_is_zero: bool,
    beta_is_zero: bool,
    beta_is_one: bool,
) -> Checked:
    given = Arguments(dict(zip(names, layouts, strict=True)), beta_is_zero)
    routine, operands = describe(given, *options)
    written = (*given.updates, *given.outputs)
    require_apart(given.layouts, written, _layouts_overlap)
    work = _work(routine, operands, alpha_is_zero, beta_is_one, tuple(given.cleared))
    offsets = tuple(layout.offset // layout.dtype.itemsize if layout else 0 for layout in layouts)
    returned = tuple(given.outputs or given.updates)
    return Checked(work, offsets, written, tuple(given.overwritten), tuple(given.new), returned)


@lru_cache(maxsize=_CACHED)
def _work(
    routine: Routine, operands: tuple[Matrix, ...], alpha_is_zero: bool, beta_is_one: bool, cleared: tuple[Matrix, ...]
) -> Work:
    return Work([*map(clear, cleared), *steps_of(routine, operands, alpha_is_zero, beta_is_one)])


def _view(slot: int, layout: Layout) -> Matrix:
    dtype, shape, strides, offset, *_ = layout
    size = dtype.itemsize
    if offset % size or any(stride % size for stride in strides):
        raise UsageError("an array's offset and strides must be whole numbers of its elements")
    steps = tuple(int(stride) // size for stride in strides)
    return views.strided(slot, _TYPES.get(dtype, "int32"), tuple(map(int, shape)), steps, int(offset) // size)


def require_addressable(byte: int, dtype: np.dtype[Any]) -> None:
    """`byte` is where an array's last number lies in its buffer. Kernels index with ints."""
    if byte >= MOST_ELEMENTS * (dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize):
        raise UsageError(f"an array must lie within the first {MOST_ELEMENTS} real numbers of its buffer")


def require_apart(arrays: Mapping[str, Any], written: tuple[int, ...], overlap: Callable[[Any, Any], bool]) -> None:
    """`arrays` are NumPy's or layouts, or None."""
    filled = {name: array for name, array in arrays.items() if array is not None and 0 not in array.shape}
    for name in (name for slot, name in enumerate(arrays) if slot in written and name in filled):
        output = filled[name]
        reach = output.dtype.itemsize
        for stride, length in sorted(zip(map(abs, output.strides), output.shape, strict=True)):
            if length > 1 and stride < reach:
                raise UsageError(f"{name} is written, so its numbers must not overlap one another")
            reach += stride * (length - 1)
        for other, array in filled.items():
            if other != name and overlap(output, array):
                raise UsageError(f"{name} is written, so it must not overlap {other}")


def _layouts_overlap(a: Layout, b: Layout) -> bool:
    return a.home == b.home and bool(np.shares_memory(_address_view(a), _address_view(b)))


_ORIGIN = np.empty(1, np.uint8)


def _address_view(layout: Layout) -> Any:
    """A NumPy array of the same layout, as far from _ORIGIN, for np.shares_memory. It must never be read."""
    shape, strides = (2, *layout.shape, layout.dtype.itemsize), (layout.start, *layout.strides, 1)
    return np.lib.stride_tricks.as_strided(_ORIGIN, shape, strides, writeable=False)[1]


def factor(name: str, value: Any, may_be_complex: bool = False) -> complex:
    """`value` as a Python number."""
    if isinstance(value, float | int | numbers.Real):
        return float(value)
    if may_be_complex and isinstance(value, numbers.Complex):
        return complex(value)
    raise UsageError(f"{name} must be a {'complex' if may_be_complex else 'real'} number, not {value!r}")


def flag(name: str, value: object) -> bool:
    """BLAS's letters are refused, since "U" and "N" would both be true."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (False, True):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def oriented(matrix: Matrix, name: str, trans: object) -> Matrix:
    if not isinstance(trans, bool | int | np.bool_ | str) or trans not in (False, True, "N", "T", "C"):
        raise UsageError(f'{name} must be False, True, "N", "T" or "C", not {trans!r}')
    return matrix if trans in (False, "N") else matrix.adjoint if trans == "C" else matrix.transposed
