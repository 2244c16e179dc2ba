"""The ops that make and apply plane rotations, and their NumPy definitions. Each writes several of its operands."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import ClassVar, Literal, Self

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape
from darkcl.kernels.blas.matrix import Matrix, Triple
from darkcl.kernels.blas.ops import BlasOp
from darkcl.kernels.launch import OUTPUT

_COLUMNS = 38  # Even, so that complex results can follow real ones in one buffer.
_GAMMA = 4096.0


@dataclass(frozen=True)
class InPlace(BlasOp):
    """It overwrites the `values` at the indices `written`.

    A check compares only one output. So with `apart`, the results go end to end into c instead.
    """

    written: ClassVar[tuple[int, ...]]

    values: tuple[Matrix, ...]
    apart: bool = False

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return self.values

    @property
    def c(self) -> Matrix:  # type: ignore[override]
        return Matrix.packed(OUTPUT, self.values[0].part, (1, 1, sum(self._real_sizes)))

    @property
    def _real_sizes(self) -> list[int]:
        return [prod(self.values[index].shape) * (1 + self.values[index].complex) for index in self.written]

    @property
    def results(self) -> list[Matrix]:
        own = [self.values[index] for index in self.written]
        if not self.apart:
            return own
        starts = [sum(self._real_sizes[:index]) // (1 + each.complex) for index, each in enumerate(own)]
        packed = [Matrix.packed(OUTPUT, each.dtype, each.shape) for each in own]
        return [each._replace(offset=start) for each, start in zip(packed, starts, strict=True)]

    @abstractmethod
    def compute(self, *values: Array) -> Sequence[Array]:
        """The new values of those that are written."""

    def evaluate(self, *inputs: Array) -> Array:
        results = self.compute(*(matrix.within(each) for matrix, each in zip(self.values, inputs, strict=True)))
        return np.concatenate([each.ravel().view(np.float64) for each in results]).reshape(1, 1, 1, -1)

    def _reshaped(self, *shapes: Triple) -> Self:
        values = (Matrix.packed(each.slot, each.dtype, shape) for each, shape in zip(self.values, shapes, strict=True))
        return replace(self, values=tuple(values), apart=True)


@dataclass(frozen=True)
class Rotation(InPlace):
    """swap, rot or rotm, of the values (x, y, h). For rot, alpha is the cosine and beta the sine. Only rotm reads h."""

    written = 0, 1

    kind: Literal["swap", "rot", "rotm"] = field(kw_only=True)

    def compute(self, *values: Array) -> Sequence[Array]:
        (x, y, h), (cosine, sine) = values, self._factors
        if self.kind == "swap":
            return y, x
        if self.kind == "rot":
            return cosine * x + sine * y, cosine * y - np.conj(sine) * x
        flag, h11, h21, h12, h22 = h.ravel()
        h11, h22 = (1, 1) if flag in (0, -2) else (h11, h22)
        h21, h12 = (0, 0) if flag == -2 else (-1, 1) if flag > 0 else (h21, h12)
        return h11 * x + h12 * y, h21 * x + h22 * y

    def shrunk(self) -> "Rotation":
        return self._reshaped((2, 3, _COLUMNS), (2, 3, _COLUMNS), (1, 5, 1))


@dataclass(frozen=True)
class Givens(InPlace):
    """rotg, for each column of the values (a, b, c, s). c is always real."""

    written = 0, 1, 2, 3

    def compute(self, *values: Array) -> Sequence[Array]:
        """For a and b that are not zero."""
        a, b = values[:2]
        norm, a_larger = np.hypot(abs(a), abs(b)), abs(a) > abs(b)
        if self.values[0].complex:
            return a / abs(a) * norm, b, abs(a) / norm, a / abs(a) * b.conj() / norm
        r = np.copysign(norm, np.where(a_larger, a, b))
        return r, np.where(a_larger, b / r, r / a), a / r, b / r

    def shrunk(self) -> "Givens":
        return self._reshaped(*[(1, 1, _COLUMNS)] * 4)


@dataclass(frozen=True)
class ModifiedGivens(InPlace):
    """rotmg, for each column of the real values (d1, d2, x1, y1, h). h has five rows: a flag, and H by columns."""

    written = 0, 1, 2, 4

    def compute(self, *values: Array) -> Sequence[Array]:
        columns = np.array([_modified_givens(*column) for column in np.concatenate(values, axis=1)[0].T])
        return np.split(columns.T, [1, 2, 3])

    def shrunk(self) -> "ModifiedGivens":
        return self._reshaped(*[(1, 1, _COLUMNS)] * 4, (1, 5, _COLUMNS))

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        """A negative d2 can make the answer very sensitive to rounding."""
        small, (d1, d2, *others) = super().sample(inputs, sampler)
        return small, [d1 + 1, abs(d2), *others]


def _modified_givens(d1: float, d2: float, x: float, y: float, *old: float) -> list[float]:
    """d1, d2, x, the flag and H."""
    q1, q2 = d1 * x * x, d2 * y * y
    if d1 >= 0 and d2 * y == 0:
        return [d1, d2, x, -2, *old[1:]]
    if d1 < 0 or (q2 < 0 and -q2 >= q1):
        return [0, 0, 0, -1, 0, 0, 0, 0]
    if q1 > abs(q2):
        u = 1 + q2 / q1
        flag, d, x, h = 0, np.array([d1, d2]) / u, x * u, np.array([[1, d2 * y / (d1 * x)], [-y / x, 1]])
    else:
        u = 1 + q1 / q2
        flag, d, x, h = 1, np.array([d2, d1]) / u, y * u, np.array([[d1 * x / (d2 * y), 1], [-1, x / y]])
    for row in range(2):
        while d[row] and not _GAMMA**-2 < abs(d[row]) < _GAMMA**2:
            step = _GAMMA if abs(d[row]) > 1 else 1 / _GAMMA
            flag, d[row], h[row], x = -1, d[row] / step**2, h[row] * step, x if row else x * step
    implied = {-1: [False] * 4, 0: [True, False, False, True], 1: [False, True, True, False]}[flag]
    return [*d, x, flag, *np.where(implied, old[1:], h.T.ravel())]
