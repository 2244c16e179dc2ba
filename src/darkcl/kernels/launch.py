"""Sites, which a kernel variant is given, and the launches that it returns. Nothing here needs a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from darkcl.device.target import Family, Target
from darkcl.graph.core import Array, DType, Op, Shape
from darkcl.graph.expression import Expr
from darkcl.graph.precision import known_to_numpy
from darkcl.kernels.source import Source, make_source

OpT = TypeVar("OpT", bound=Op, covariant=True)

OUTPUT = -1  # The slot of a site's output.

_C_TYPES = {"float16": "half", "bfloat16": "bfloat", "uint8": "uchar"}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


@dataclass(frozen=True)
class Operand:
    """Where a tensor's values lie: channel c of pixel p is at `offset + p * pitch + c`."""

    slot: int | str  # An input's index, OUTPUT, or the name of a scratch buffer that lives as long as the site.
    shape: Shape
    pitch: int
    offset: int = 0
    dtype: DType = "float32"
    planar: bool = False
    packing: tuple[tuple[Callable[..., Array], tuple[Hashable, ...]], ...] = ()

    @property
    def half(self) -> bool:
        return self.dtype == "float16"

    @property
    def itemsize(self) -> int:
        return np.dtype(known_to_numpy(self.dtype)).itemsize

    @property
    def bytes(self) -> int:
        elements = self.shape.size if self.planar else self.offset + self.shape.pixels * self.pitch
        return elements * self.itemsize

    @property
    def strides(self) -> Shape:
        _, h, w, c = self.shape
        return (
            Shape(c * h * w, w, 1, h * w) if self.planar else Shape(h * w * self.pitch, w * self.pitch, self.pitch, 1)
        )

    def within(self, storage: Array) -> Array:
        """A view of these values in a flat array that stands for their buffer."""
        strides = [stride * storage.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(storage[self.offset :], self.shape, strides)

    def aligned(self, width: int) -> bool:
        return not self.planar and self.offset % width == 0 and self.pitch % width == 0

    def packed(
        self, shape: Shape, pack: Callable[..., Array], *options: Hashable, dtype: DType = "float32"
    ) -> "Operand":
        """This constant as `pack(values, *options)` lays it out, in `shape`."""
        return replace(self, shape=shape, pitch=shape.c, dtype=dtype, packing=(*self.packing, (pack, options)))

    def pack(self, values: Array) -> Array:
        for pack, options in self.packing:
            values = pack(values, *options)
        return np.ascontiguousarray(values, self.dtype).reshape(self.shape)


def dense(slot: int | str, shape: Shape, dtype: DType = "float32") -> Operand:
    return Operand(slot, shape, shape.c, dtype=dtype)


@dataclass(frozen=True)
class Table:
    """A small array of int32 that a variant computes, passed as a buffer."""

    values: tuple[int, ...]


@dataclass(frozen=True)
class Pointer:
    """An operand passed as its buffer alone, without offset and pitch."""

    operand: Operand


@dataclass(frozen=True)
class Scalar:
    """A number with an explicit type. It can be changed by name between runs of the launch."""

    name: str
    value: np.generic


class OverflowFlag:
    """The plan's two ints, by which kernels report an overflow or a time-out. See runtime/flags.py."""


OVERFLOW = OverflowFlag()

Argument = Operand | Pointer | Table | Scalar | OverflowFlag | int | float


@dataclass(frozen=True)
class Site(Generic[OpT]):
    """One op in a plan, with the layout and type of its inputs and output."""

    op: OpT
    inputs: tuple[Operand, ...]
    output: Operand

    @property
    def operations(self) -> int:
        return self.op.operations(*(operand.shape for operand in self.inputs))


@dataclass(frozen=True)
class Launch:
    source: Source
    arguments: tuple[Argument, ...]
    items: int
    group: int = 0  # The work-group size that the kernel needs; 0 if it is right at any.
    local_bytes: int = 0
    turns: int = 1  # The most loop iterations that one work-item runs.
    whole: bool = False  # Its work-groups wait for one another, so it is never split into several launches.

    @property
    def operands(self) -> list[Operand]:
        given = [each.operand if isinstance(each, Pointer) else each for each in self.arguments]
        return [each for each in given if isinstance(each, Operand)]


class Variant(ABC, Generic[OpT]):
    """One way to run an op. Variants are frozen dataclasses whose fields are their tuning parameters."""

    risky: ClassVar[bool] = False  # Whether a fault in it could kill the process.

    @abstractmethod
    def launches(self, site: Site[OpT], target: Target) -> list[Launch]:
        """The launches that compute the site, in order."""

    def stand_in(self, site: Site[OpT], target: Target) -> Site[OpT]:
        """The site that this variant's programs are checked on, after it has been made small."""
        return site


# The variants of one kind that apply to a site, best first.
Offer = Callable[[Site[Any], Target], Iterator[Variant[Any]]]


def launch(
    file: str,
    target: Target,
    arguments: Mapping[str, Argument],
    items: int,
    width: int = 1,
    defines: Mapping[str, int | str] | None = None,
    function: Expr | None = None,
    group: int = 0,
    local_bytes: int = 0,
    turns: int = 1,
) -> Launch:
    """A launch of `file` on `width`-wide vectors. The arguments are in the kernel's order, under its names.

    If `y` holds halves, or `defines` asks for ROUGH_MATHS, its maths need only be as exact as a half.
    """
    preamble: dict[str, int | str] = {"WIDTH": width, "ROW_PER_ITEM": target.family == Family.CPU}
    ordered: list[Argument] = []
    rough = bool(defines and defines.get("ROUGH_MATHS"))
    for name, value in arguments.items():
        ordered.append(value)
        if isinstance(value, Operand):
            element = _C_TYPES.get(value.dtype, "float")
            # A GPU moves a vector in one access only if its type says that it is aligned. A CPU always does.
            aligned = width > 1 and target.family == Family.GPU and value.aligned(width)
            preamble |= {f"{name}_type": element, f"{name}_access": f"aligned_{element}" if aligned else element}
            if name == "y" and value.half:
                ordered.append(OVERFLOW)
                rough = True
    functions, rough_maths = {"formula": function} if function else {}, rough and target.ptx > 0
    source = make_source(file, {**preamble, **(defines or {})}, functions, target, rough_maths)
    return Launch(source, tuple(ordered), items, group, local_bytes, turns)


def grid_items(target: Target, rows: int, columns: int, vectors: int) -> int:
    """The work-items of a kernel that loops with FOR_EACH."""
    return rows if target.family == Family.CPU else rows * columns * vectors


def vector_widths(target: Target, channels: int, *operands: Operand) -> list[int]:
    """The widths at which FOR_EACH can step through these channels, best first. The last is the baseline's 1."""
    if any(operand.planar for operand in operands):
        return [1]
    if target.family == Family.CPU:
        return [*[width for width in (16, 8, 4) if width <= min(channels, target.vector_width)][:1], 1]
    narrow = all(each.itemsize < 4 for each in operands)
    widths = {Family.VECTOR: (16, 8, 4), Family.GPU: (8, 4) if narrow else (4,)}
    return [*[width for width in widths.get(target.family, ()) if channels % width == 0][:1], 1]
