"""The kernels that make and apply plane rotations."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.kernels.blas.common import blas_launch, factor_arguments, layout_arguments, matrix_arguments
from darkcl.kernels.blas.matrix import Matrix
from darkcl.kernels.blas.ops import ALPHA, BETA
from darkcl.kernels.blas.rotation_ops import Givens, InPlace, Rotation
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div

_KINDS = {"SWAP": 0, "ROT": 1, "ROTM": 2}
_CPU_RUN = 1 << 14


def _matrices(op: InPlace, inputs: str, results: str) -> tuple[dict[str, Matrix], list[Argument]]:
    """The op's first values and all its results under the kernel's names for them, and their arguments."""
    read = dict(zip(inputs.split(), op.values, strict=False))
    arguments = [argument for each in read.values() for argument in matrix_arguments(each)]
    for each in op.results:
        arguments += [Pointer((op.c if op.apart else each).storage), *layout_arguments(each)]
    return read | dict(zip(results.split(), op.results, strict=True)), arguments


@dataclass(frozen=True)
class RotationKernel(Variant[Rotation]):
    def launches(self, site: Site[Rotation], target: Target) -> list[Launch]:
        op, run = site.op, _CPU_RUN if target.family == Family.CPU else 1
        (matrices, arguments), (batches, rows, columns) = _matrices(op, "x y h", "new_x new_y"), op.values[0].shape
        arguments += [_KINDS[op.kind.upper()], batches, rows, columns, run]
        arguments += factor_arguments(op.values[0], alpha=ALPHA, beta=BETA)
        items = batches * rows * ceil_div(columns, run)
        return [blas_launch("rotate_pairs", target, matrices, arguments, items, 1, _KINDS, turns=min(run, columns))]


@dataclass(frozen=True)
class GeneratorKernel(Variant[InPlace]):
    def launches(self, site: Site[InPlace], target: Target) -> list[Launch]:
        op, count = site.op, site.op.values[0].shape[2]
        if isinstance(op, Givens):
            file, (matrices, arguments) = "givens", _matrices(op, "a b", "r z c s")
        else:
            file, (matrices, arguments) = (
                "modified_givens",
                _matrices(op, "d1 d2 x1 y1 h", "new_d1 new_d2 new_x1 new_h"),
            )
        return [blas_launch(file, target, matrices, [*arguments, count], count)]


def offer_rotation(site: Site[Rotation], target: Target) -> Iterator[Variant[Rotation]]:
    yield RotationKernel()


def offer_generator(site: Site[InPlace], target: Target) -> Iterator[Variant[InPlace]]:
    yield GeneratorKernel()
