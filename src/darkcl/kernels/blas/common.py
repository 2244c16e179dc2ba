"""What the BLAS variants share: the arguments of blas.h, result.h and structure.h."""

from collections.abc import Mapping

import numpy as np

from darkcl.device.target import Family, Target
from darkcl.kernels.blas.matrix import Matrix
from darkcl.kernels.blas.ops import ALPHA, BETA, Axpby, Product
from darkcl.kernels.blas.structured_ops import Substitution, TriangleUpdate
from darkcl.kernels.launch import OUTPUT, Argument, Launch, Pointer, Scalar
from darkcl.kernels.source import make_source

_C_TYPES = {"float16": "half", "float32": "float", "float64": "double", "int32": "int"}


def sum_type(dtype: str) -> str:
    """Halves are added up as floats."""
    return "float32" if dtype == "float16" else dtype


def vector_width(matrix: Matrix, target: Target) -> int:
    """How many numbers one of the device's loads takes."""
    if matrix.complex or target.family not in (Family.CPU, Family.GPU):
        return 1
    if target.family == Family.CPU:
        return target.vector_width // (2 if matrix.dtype == "float64" else 1)
    return 16 // np.dtype(matrix.dtype).itemsize


def layout_arguments(matrix: Matrix) -> list[Argument]:
    return [Scalar(f"offset {matrix.slot}", np.int32(matrix.offset)), *matrix.strides]


def matrix_arguments(matrix: Matrix) -> list[Argument]:
    """The arguments of MATRIX."""
    return [Pointer(matrix.storage), *layout_arguments(matrix)]


def structure_arguments(matrix: Matrix) -> list[Argument]:
    """The arguments of STRUCTURE."""
    return [*map(int, matrix.form), int(matrix.conjugated)]


def factor_arguments(matrix: Matrix, **factors: complex) -> list[Argument]:
    """Numbers of the type in which `matrix` is summed."""
    number = np.dtype(sum_type(matrix.dtype)).type
    return [Scalar(name, number(value if matrix.complex else value.real)) for name, value in factors.items()]


def result_arguments(op: Product | Axpby | TriangleUpdate | Substitution, factor: complex = 1) -> list[Argument]:
    """The arguments of RESULT. The user's alpha and beta apply only to OUTPUT; scratch gets `factor` and 0."""
    named = {"alpha": ALPHA, "beta": BETA} if op.c.slot == OUTPUT else {"factor": complex(factor), "zero": 0j}
    return [Pointer(op.c.storage), Pointer(op.old.storage), *layout_arguments(op.c), *factor_arguments(op.c, **named)]


def blas_launch(
    file: str,
    target: Target,
    matrices: Mapping[str, Matrix],
    arguments: list[Argument],
    items: int,
    width: int = 1,
    defines: Mapping[str, int | str] | None = None,
    **needs: int,
) -> Launch:
    """The first of `matrices` sets the type of the arithmetic. On a GPU, vectors are loaded only where aligned."""
    first = next(iter(matrices.values()))
    preamble: dict[str, int | str] = {"WIDTH": width, "ROW_PER_ITEM": False, "COMPLEX": first.complex}
    for name, matrix in matrices.items():
        element = _C_TYPES[matrix.part]
        aligned = width > 1 and target.family == Family.GPU
        preamble |= {f"{name}_type": element, f"{name}_access": f"aligned_{element}" if aligned else element}
    source = make_source(f"blas/{file}", {**preamble, **(defines or {})}, {}, target, rough_maths=False)
    return Launch(
        source, tuple(arguments), items, needs.get("group", 0), needs.get("local_bytes", 0), needs.get("turns", 1)
    )
