"""Work of the kinds and sizes that real networks have, so that a device is offered each of its kernels."""

from dataclasses import replace
from typing import Any

from darkcl.diagnosis.training_cases import training_cases
from darkcl.graph.activations import ACTIVATIONS, named
from darkcl.graph.core import DType, Op, Sampler, Shape
from darkcl.graph.expression import Pointwise, operand
from darkcl.graph.layout import Layout
from darkcl.graph.ops.augment import Augment
from darkcl.graph.ops.conv import Bottleneck, Conv, PooledConv, SeparableConv
from darkcl.graph.ops.decode import BoxCoding, Decode
from darkcl.graph.ops.integer import IntegerConv, Recode, Rounding
from darkcl.graph.ops.movement import Gather, Upsample
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.quantized import Quantization
from darkcl.graph.ops.resize import Resize
from darkcl.graph.ops.selection import Suppress, TopK
from darkcl.graph.ops.softmax import Softmax
from darkcl.graph.ops.strided import Strided
from darkcl.graph.ops.suppression import SuppressCandidates
from darkcl.graph.ops.trees import SAMPLE_PARENTS, SAMPLE_STARTS, Descend, PathProducts
from darkcl.graph.ops.window import Window
from darkcl.graph.precision import Precision
from darkcl.kernels.blas.matrix import Kind, Matrix, Structure
from darkcl.kernels.blas.ops import Axpby, Product, Reduction
from darkcl.kernels.blas.rotation_ops import Givens, ModifiedGivens, Rotation
from darkcl.kernels.blas.structured_ops import Expansion, Substitution, TriangleUpdate
from darkcl.kernels.chain.probe import PROBE
from darkcl.kernels.launch import OUTPUT, Operand, Site, dense

# A model runs without these: merged layers run one by one, and the host suppresses.
OPTIONAL = (
    "pooled first convolution",
    "pooled 3x3 convolution",
    "separable convolution",
    "bottleneck",
    "chain of layers",
    "NMS",
)

_BF16_WORK = ("3x3 convolution", "depthwise convolution", "activation", "output layout")
_ONE = Shape(1, 1, 1, 1)  # Stands in for a shape that `sample` replaces.


def cases(precision: Precision = Precision.FP32) -> dict[str, Site[Op]]:
    """Sample work, by name. For FP16, work that always runs in FP32 is left out."""
    stored = precision.dtype
    features, picture = dense(0, Shape(1, 26, 26, 64), stored), Operand(0, Shape(1, 64, 64, 3), 3, planar=True)

    def site(op: Op, *inputs: Operand, planar: bool = False) -> Site[Op]:
        shape = op.shape(*(each.shape for each in inputs))
        return Site(op, inputs, Operand(OUTPUT, shape, shape.c, dtype="float32" if planar else stored, planar=planar))

    def conv(x: Operand, filters: int, size: int, groups: int = 1, kind: type[Conv] = Conv) -> Site[Op]:
        op = kind(Window((size, size), padding=(size - 1, size - 1)), groups, named("leaky"))
        return site(op, x, dense(1, Shape(filters, size, size, x.shape.c // groups)), dense(2, Shape(1, 1, 1, filters)))

    activations = ACTIVATIONS["mish"](operand(0)) + ACTIVATIONS["logistic"](operand(0))
    depthwise = Conv(Window((3, 3), padding=(2, 2)), 64, named("leaky"))
    bias = Shape(1, 1, 1, 64)
    separable = SeparableConv(depthwise, Conv(Window((1, 1))))
    constants = (Shape(64, 1, 1, 64), bias, Shape(64, 3, 3, 1), bias, Shape(64, 1, 1, 64), bias)
    deep = dense(0, Shape(16, 26, 26, 256), stored)
    table = Shape(1, 13, 13, 256)
    layers = {
        "first convolution": conv(picture, 32, 3),
        "3x3 convolution": conv(deep, 256, 3),
        "narrow 3x3 convolution": conv(features, 64, 3),
        "pooled first convolution": conv(picture, 32, 3, kind=PooledConv),
        "pooled 3x3 convolution": conv(deep, 256, 3, kind=PooledConv),
        "1x1 convolution": conv(dense(0, Shape(1, 4, 4, 1024), stored), 64, 1),
        "depthwise convolution": conv(features, 64, 3, groups=64),
        "activation": site(Pointwise(activations), features),
        "output layout": site(Pointwise(operand(0)), features, planar=True),
        "maxpool": site(Pool(Window((2, 2), (2, 2), (1, 1))), features),
        "upsample": site(Upsample(2), features),
        "rearrangement": site(Gather(), features, dense(1, table, "int32"), dense(2, table, "int32")),
        "softmax": site(Softmax(((0, 64),)), features),
        "long softmax": site(Softmax(((0, 1000),)), dense(0, Shape(1, 1, 1, 1000), stored)),
        "class tree": site(PathProducts(SAMPLE_PARENTS, SAMPLE_STARTS), dense(0, Shape(1, 13, 13, 11), stored)),
        "class tree descent": site(Descend(SAMPLE_PARENTS, 0.5, False), dense(0, Shape(1, 13, 13, 32), stored)),
    }
    if precision is Precision.BF16:  # Training and BLAS have no BF16, and only its convolutions have their own kernels.
        return {name: layers[name] for name in _BF16_WORK}
    layers |= training_cases(precision) | _blas_cases(stored) | _array_cases(stored)
    if precision is Precision.FP16:
        return layers | {"chain of layers": PROBE}
    return layers | {
        "separable convolution": site(separable, features, *map(dense, range(1, 5), constants[2:])),
        "bottleneck": site(
            Bottleneck(Conv(Window((1, 1)), 1, named("leaky")), separable),
            dense(0, Shape(1, 104, 104, 64)),
            *map(dense, range(1, 7), constants),
        ),
        "resize": site(Resize(picture.shape), dense(0, Shape(1, 1, 1, 1 << 16), "uint8"), planar=True),
        "augmentation": site(
            Augment(picture.shape), *(dense(slot, Shape(1, 1, 1, 1 << 12), "int32") for slot in (0, 1)), planar=True
        ),
        "NMS": site(SuppressCandidates(1, 0.6), dense(0, Shape(1, 1, 1025, 8)), dense(1, Shape(1, 1, 1, 2))),
        "boxes": site(
            Decode((BoxCoding(((0.1, 0.2), (0.3, 0.4)), 3),), 1024),
            dense(0, Shape(1, 1, 1, 1)),
            dense(1, Shape(1, 13, 13, 16)),
        ),
    }


def integer_cases() -> dict[str, Site[Op]]:
    """The work of a quantised model."""
    x, per_filter, levels = Shape(1, 26, 26, 64), Shape(1, 1, 1, 64), Quantization(0.05, 30)
    conv = IntegerConv(Window((3, 3), padding=(2, 2)), zero=30, small_parts=2, rounding=Rounding(900, 0, 4095))

    def site(op: Op, *inputs: tuple[Shape, DType]) -> Site[Op]:
        return Site(op, tuple(dense(slot, *each) for slot, each in enumerate(inputs)), dense(OUTPUT, x, "uint8"))

    def layer(groups: int) -> Site[Op]:
        constants = [(each, "float32") for each in (Shape(64, 3, 3, 64 // groups), per_filter, per_filter)]
        inputs: list[Any] = [(x, "uint8"), *constants, (Shape(1, 1, 1, 4096), "uint8")]
        return site(replace(conv, groups=groups, looks_up=True), *inputs)

    return {
        "3x3 convolution": layer(1),
        "depthwise convolution": layer(64),
        "quantisation": site(Recode(levels), (x, "float32")),
    }


def _array_cases(stored: DType) -> dict[str, Site[Op]]:
    """The ops that only ONNX models use."""

    def site(op: Op, types: tuple[DType, ...], result: DType = "float32") -> Site[Op]:
        op, arrays = op.sample((_ONE,) * len(types), Sampler(1))
        inputs = tuple(dense(slot, Shape(*array.shape), types[slot]) for slot, array in enumerate(arrays))
        return Site(op, inputs, dense(OUTPUT, op.shape(*(each.shape for each in inputs)), result))

    product = Strided(operand(0) * operand(1), (Layout.dense([1]),) * 2, (False, False), _ONE, "add")
    formula = {"strided formula": site(Strided(named("logistic"), (), (False,), _ONE), (stored,), stored)}
    if stored != "float32":
        return formula
    return formula | {
        "strided maximum": site(Strided(operand(0), (), (False,), _ONE, combine="maximum"), ("float32",)),
        "matrix product": site(product, ("float32", "float32")),
        "top-k": site(TopK(1), ("int32",), "int32"),
        "suppression": site(Suppress(1), ("float32", "int32", "float32"), "int32"),
    }


def _blas_cases(dtype: DType) -> dict[str, Site[Op]]:
    def matrix(slot: int, rows: int, columns: int, by_rows: bool = True) -> Matrix:
        return Matrix.packed(slot, dtype, (1, rows, columns), by_rows)

    square, vector, column = matrix(0, 64, 64), matrix(1, 64, 1, by_rows=False), matrix(OUTPUT, 64, 1)
    whole, numbers = matrix(OUTPUT, 64, 64), [matrix(slot, 1, 1) for slot in range(4)]
    triangle, symmetric = Structure(63, 0), Structure(63, 0, kind=Kind.SYMMETRIC)
    ops = {
        "BLAS gemm": Product(square, matrix(1, 64, 64), matrix(OUTPUT, 64, 64)),
        "BLAS gemv": Product(square, vector, column),
        "BLAS gemv, transposed": Product(square.transposed, vector, column),
        "BLAS axpy": Axpby(matrix(0, 1, 64), matrix(OUTPUT, 1, 64)),
        "BLAS nrm2": Reduction("norm", matrix(0, 1, 1000), matrix(OUTPUT, 1, 1)),
        "BLAS iamax": Reduction("largest", matrix(0, 1, 1000), Matrix.packed(OUTPUT, "int32", (1, 1, 1)), True, 1),
        "BLAS symv": Product(square._replace(structure=symmetric), vector, column),
        "BLAS symm": Expansion(square._replace(structure=symmetric), whole),
        "BLAS syr2": TriangleUpdate(square, matrix(1, 64, 64), whole._replace(structure=symmetric), 2, True),
        "BLAS trsm": Substitution(square._replace(structure=triangle), whole),
        "BLAS rot": Rotation((matrix(0, 1, 64), matrix(1, 1, 64), matrix(2, 5, 1)), kind="rot"),
        "BLAS rotg": Givens(tuple(numbers)),
        "BLAS rotmg": ModifiedGivens((*numbers, matrix(4, 5, 1))),
    }
    return {name: op.site for name, op in ops.items()}
