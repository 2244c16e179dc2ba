"""Check one call's arguments as clBLAS does, and describe its buffers as matrices."""

from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from darkcl.blas import views
from darkcl.compat.clblas.interface import ENUM_PARAMETERS, ENUMS, Routine, Status
from darkcl.kernels.blas.matrix import Matrix

_MOST_REALS = 2**31 - 2**20  # Kernels index with ints.

# clBLAS reports a fault in any other buffer as one in A, X or Y.
_REPORTED_AS = {
    **{name: f"Mat{name}" for name in "ABC"},
    "AP": "MatA",
    **dict.fromkeys(["Y", "Second", "Sine", "D2", "Y1", "Param"], "VecY"),
}


class RefusedError(Exception):
    def __init__(self, status: Status) -> None:
        super().__init__(f"clblas{status.name}")
        self.status = status


class Need(NamedTuple):
    """What a call needs of a buffer. The library checks later calls against it, without asking again."""

    element_size: int = 0
    span: int = 0  # In elements from the offset. 0 if the buffer is not used.
    most_elements: int = 0


@dataclass(frozen=True)
class Call:
    """Each tuple is in the order of the routine's parameters."""

    routine: Routine
    integers: tuple[int, ...]
    factors: tuple[int, ...]  # 0 or 1 for a factor with that value, and else 2.
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]  # Of the buffers, in bytes. -1 for a handle that is not a buffer.


def refuse(status: str) -> NoReturn:
    raise RefusedError(Status[status])


class Arguments:
    """Each method that gives a matrix first checks its buffer, and adds that to `needs`."""

    def __init__(self, call: Call) -> None:
        self._call, self.dtype = call, call.routine.dtype
        self.real_dtype, self.complex = np.finfo(self.dtype).dtype.name, self.dtype.startswith("complex")
        self._integers = dict(zip((each.name for each in call.routine.having("integer")), call.integers, strict=False))
        self._slots = {each.name: slot for slot, each in enumerate(call.routine.having("buffer"))}
        self.needs = [Need()] * len(call.sizes)
        for name, enum in ENUM_PARAMETERS.items():
            if not 0 <= self._integers.get(name, 0) < len(ENUMS[enum]):
                refuse("InvalidValue")

    def __contains__(self, name: str) -> bool:
        return name in self._integers or name in self._slots

    def __getitem__(self, name: str) -> int:
        value = self._integers[name]
        return value if name.startswith("inc") else value % 2**64  # The others are unsigned.

    def choice(self, name: str) -> str:
        return ENUMS[ENUM_PARAMETERS[name]][self[name]]

    def vector(self, name: str, length: int) -> Matrix:
        """With a negative increment, the first number is the last in the buffer."""
        if not length:
            refuse("InvalidDim")
        if not (increment := self[f"inc{name}"]):
            refuse(f"InvalidInc{name}")
        reach = (length - 1) * abs(increment)
        slot, offset = self.require(name, reach + 1, self.dtype)
        first = offset % views.OFFSET_PERIOD + (reach if increment < 0 else 0)
        return views.vector(slot, self.dtype, length, increment, offset)._replace(offset=first)

    def numbers(self, name: str, count: int = 1, dtype: str = "", reported_as: str = "") -> Matrix:
        slot, offset = self.require(name, count, dtype or self.dtype, reported_as)
        return views.vector(slot, dtype or self.dtype, count, 1, offset)

    def matrix(self, name: str, rows: int, columns: int) -> Matrix:
        if self._by_rows:
            return self._by_columns(name, columns, rows).transposed
        return self._by_columns(name, rows, columns)

    def band(self, rows: int, columns: int, below: int, above: int) -> Matrix:
        if not rows or not columns:
            refuse("InvalidDim")
        if self._by_rows:
            return views.band(self._by_columns("A", below + above + 1, rows), columns, above, below).transposed
        return views.band(self._by_columns("A", below + above + 1, columns), rows, below, above)

    def packed(self, n: int, lower: bool) -> Matrix:
        if not n:
            refuse("InvalidDim")
        stored = self.numbers("AP", n * (n + 1) // 2)
        return views.packed(stored, n, not lower).transposed if self._by_rows else views.packed(stored, n, lower)

    def require(self, name: str, span: int, dtype: str, reported_as: str = "") -> tuple[int, int]:
        """The slot and offset of a buffer that holds `span` elements from its offset."""
        slot, kind = self._slots[name], np.dtype(dtype)
        offset, size = self._call.offsets[slot], self._call.sizes[slot]
        label, most = reported_as or _REPORTED_AS.get(name, "VecX"), _MOST_REALS // (2 if kind.kind == "c" else 1)
        if size < 0:
            refuse(f"Invalid{label}")
        if offset + span > size // kind.itemsize:
            refuse(f"InsufficientMem{label}")
        if offset + span > most:
            refuse("NotImplemented")
        self.needs[slot] = Need(kind.itemsize, span, most)
        return slot, offset

    @property
    def _by_rows(self) -> bool:
        return self.choice("order") == "RowMajor"

    def _by_columns(self, name: str, rows: int, columns: int) -> Matrix:
        if not rows or not columns:
            refuse("InvalidDim")
        if (leading := self[f"ld{name}"]) < rows:
            refuse(f"InvalidLeadDim{name}")
        slot, offset = self.require(name, (columns - 1) * leading + rows, self.dtype)
        return views.matrix(slot, self.dtype, rows, columns, 1, leading, offset)
