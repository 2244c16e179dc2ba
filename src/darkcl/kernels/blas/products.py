"""What all matrix products share, the baseline product, and matrix-vector products."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.kernels.blas.common import (
    blas_launch,
    matrix_arguments,
    result_arguments,
    structure_arguments,
    sum_type,
    vector_width,
)
from darkcl.kernels.blas.matrix import Matrix
from darkcl.kernels.blas.ops import OLD_OF_PRODUCT, Axpby, Product
from darkcl.kernels.blas.vectors import AxpbyKernel
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, round_up

_ITEMS_PER_UNIT = {Family.CPU: 4, Family.GPU: 2048}
_CPU_COLUMN_RUN = 256  # Vectors of sums, which stay in the first-level cache.


class ProductVariant(Variant[Product]):
    def launches(self, site: Site[Product], target: Target) -> list[Launch]:
        return self.multiply(site.op, target)

    @abstractmethod
    def multiply(self, op: Product, target: Target) -> list[Launch]:
        """Like `launches`, but the matrices may be scratch."""


def depth_per_split(op: Product, splits: int, multiple: int = 1) -> int:
    return round_up(ceil_div(op.sizes[3], splits), multiple)


def product_launches(
    file: str,
    op: Product,
    target: Target,
    per_split: int,
    items: int,
    width: int,
    defines: Mapping[str, int | str],
    first: tuple[Argument, ...] = (),
    **needs: int,
) -> list[Launch]:
    """A kernel whose parameters end in PRODUCT, with `items` work-items for each split of the depth.

    If there are several splits, a second launch adds them up.
    """
    batches, m, n, depth = op.sizes
    splits = ceil_div(depth, per_split)
    layers = Matrix.packed("partial", sum_type(op.c.dtype), (splits * batches, m, n))
    arguments: list[Argument] = [*first, *matrix_arguments(op.a), *matrix_arguments(op.b)]
    arguments += [batches, m, n, depth, per_split, splits]
    arguments += [Pointer((layers if splits > 1 else op.c).storage), *result_arguments(op)]
    matrices = {"a": op.a, "b": op.b, "c": op.c}
    if target.family == Family.VECTOR:
        defines = {**defines, "SPLIT": splits > 1}
    launches = [blas_launch(file, target, matrices, arguments, items * splits, width, defines, **needs)]
    if splits > 1:
        launches.append(
            AxpbyKernel().launch(Axpby(layers, op.c, splits, OLD_OF_PRODUCT), target, layer_size=batches * m * n)
        )
    return launches


@dataclass(frozen=True)
class PlainProduct(ProductVariant):
    splits: int

    def multiply(self, op: Product, target: Target) -> list[Launch]:
        (batches, m, n, _), per_split = op.sizes, depth_per_split(op, self.splits)
        conjugated = int(op.a.conjugated), int(op.b.conjugated)
        return product_launches(
            "product_plain", op, target, per_split, batches * m * n, 1, {}, conjugated, turns=per_split
        )

    def stand_in(self, site: Site[Product], target: Target) -> Site[Product]:
        """The Raspberry Pi's compiler may get any one step wrong, so there no axis is left with a length of 1."""
        if target.family != Family.VECTOR:
            return site
        a, b, c = site.op.a, site.op.b, site.op.c
        return Product(a.resized((2, 3, 75), 16), b.resized((2, 75, 5), 16), c.resized((2, 3, 5), 1)).site


@dataclass(frozen=True)
class StructuredProduct(ProductVariant):
    splits: int

    def multiply(self, op: Product, target: Target) -> list[Launch]:
        m, per_split = op.sizes[1], depth_per_split(op, self.splits)
        first = *structure_arguments(op.a), op.a.shape[2], int(op.b.conjugated)
        return product_launches("product_structured", op, target, per_split, m, 1, {}, first, turns=per_split)


@dataclass(frozen=True)
class RowDots(ProductVariant):
    width: int
    threads: int
    splits: int

    def multiply(self, op: Product, target: Target) -> list[Launch]:
        (batches, m, _, _), per_split = op.sizes, depth_per_split(op, self.splits, self.width)
        needs = {"group": self.threads, "local_bytes": 8 * self.threads * (self.threads > 1), "turns": per_split}
        items, defines = batches * m * self.threads, {"THREADS": self.threads}
        return product_launches("product_rows", op, target, per_split, items, self.width, defines, (), **needs)


@dataclass(frozen=True)
class ColumnSums(ProductVariant):
    width: int
    run: int
    splits: int

    def multiply(self, op: Product, target: Target) -> list[Launch]:
        (batches, m, _, _), per_split = op.sizes, depth_per_split(op, self.splits)
        items, turns = batches * ceil_div(m, self.run * self.width), per_split * (self.run + self.width)
        return product_launches(
            "product_columns", op, target, per_split, items, self.width, {"RUN": self.run}, turns=turns
        )


def _splits(items: int, depth: int, least_depth: int, target: Target) -> int:
    """Enough splits of the depth to fill the device. One work-item adds them up in a loop, so they are limited."""
    wanted = ceil_div(_ITEMS_PER_UNIT.get(target.family, 64) * target.compute_units, items)
    return max(1, min(wanted, depth // least_depth, 1024))


def offer_matrix_vector(site: Site[Product], target: Target) -> Iterator[Variant[Product]]:
    a, b, (batches, m, n, depth) = site.op.a, site.op.b, site.op.sizes
    if n > 1 or a.complex or a.structure or target.family not in _ITEMS_PER_UNIT:
        return
    on_gpu, width = target.family == Family.GPU, vector_width(a, target)
    if a.strides[2] == 1 == b.strides[1] and not b.by_rows:
        width = width if not on_gpu or (a.aligned(width) and b.aligned(width)) else 1
        threads = min(256 if depth >= 4096 else 32, 1 << target.largest_group.bit_length() - 1) if on_gpu else 1
        yield RowDots(width, threads, _splits(batches * m * threads, depth, 8192, target))
    elif a.strides[1] == 1 and not a.by_rows:
        width, run = (width if a.aligned(width) else 1, 1) if on_gpu else (width, _CPU_COLUMN_RUN)
        yield ColumnSums(width, run, _splits(batches * ceil_div(m, run * width), depth, 32, target))


def offer_plain(site: Site[Product], target: Target) -> Iterator[Variant[Product]]:
    batches, m, n, depth = site.op.sizes
    splits = max(_splits(batches * m * n, depth, 256, target), ceil_div(depth, target.loop_turns))
    yield StructuredProduct(splits) if site.op.a.structure else PlainProduct(splits)
