"""Arithmetic at every position. Formulas grow until something needs their values, so a chain of them is one launch."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

import numpy as np

from darkcl.frontends.onnx.arrays.builder import MOST_FOLDED_VALUES, View, as_rows, constant_view, require_size
from darkcl.frontends.onnx.arrays.values import (
    Computed,
    Type,
    Value,
    add_strided,
    builder_of,
    fuse_activation,
    memory_order,
    view_of,
    written,
)
from darkcl.frontends.onnx.arrays.views import concat, expand, sliced
from darkcl.graph.activations import logistic, named
from darkcl.graph.core import Array
from darkcl.graph.expression import IDENTITY, Expr, apply, exp, maximum, operand, where_positive
from darkcl.graph.layout import Layout
from darkcl.graph.ops.strided import MOST_INPUTS
from darkcl.graph.primitives import LARGEST_INT
from darkcl.graph.stage import held_as

BOOL, FLOAT, INT32, INT64 = map(np.dtype, ("bool", "float32", "int32", "int64"))
INFINITY = float("inf")

_LARGEST_FORMULA = 160  # Terms.
_LARGEST_REPEATED = 16  # A formula with more terms is stored, if it would otherwise be computed several times.

# The numbers that exported activations are made of go into a kernel's source. Any other constant is an argument,
# since each layer or input size may have its own, and would then need a program of its own.
_LITERALS = {float(np.float16(x)) for x in (0, 1, -1, 0.5, 2, 3, 6, 1 / 6, 2**0.5, 0.5**0.5, 0.044715, 0.79788, 1.702)}


def softplus(x: Expr) -> Expr:
    return maximum(x, 0) + apply("log", 1 + exp(-maximum(x, -x)))


# Activations as exporters spell them, and the forms that convolution kernels know.
_KNOWN_FORMS = {
    logistic(IDENTITY) * IDENTITY: named("swish"),
    IDENTITY * apply("tanh", softplus(IDENTITY)): named("mish"),
    apply("tanh", softplus(IDENTITY)) * IDENTITY: named("mish"),
}


def is_wide(dtype: Type) -> bool:
    """Whether a formula sees values of this type as int32. It sees all others as floats."""
    return held_as(dtype) == "int32"


def _literal(x: Value) -> Expr | None:
    if isinstance(x, Computed) or x.size != 1 or is_wide(x.dtype) or not abs(number := float(x.item())) < 7:
        return None
    return (
        Expr("constant", value=number)
        if float(np.float16(number)) in _LITERALS and not 0 < abs(number) < 0.01
        else None
    )


def formula(function: Callable[..., Expr], *operands: Value | float, dtype: Type | None = None) -> Value:
    """`function` of the operands, broadcast together. The result has the first one's type, unless another is given.

    Numbers inside `function` become part of a program. A number that may depend on a size must be an operand.
    """
    values = [x if isinstance(x, Computed | np.ndarray) else np.asarray(x, FLOAT) for x in operands]
    shape, dtype = np.broadcast_shapes(*(x.shape for x in values)), dtype or values[0].dtype
    computed = [x for x in values if isinstance(x, Computed)]
    if 0 in shape:
        return np.empty(shape, dtype)
    if not computed:
        require_size(shape, MOST_FOLDED_VALUES)
        return _fold(function(*map(operand, range(len(values)))), [np.asarray(x) for x in values], dtype)
    joined = computed[0]
    alone = len(computed) == 1 and joined.shape == shape and not joined.shared
    if alone and joined.parts and not any(part.is_view for part in joined.parts):
        return _on_each_part(function, joined, values, dtype)
    for x in computed:
        if x.parts or ((x.shared or x.shape != shape) and not _is_cheap(x)):
            view_of(x)
    literals = [
        _literal(x) if isinstance(x, np.ndarray) and x is given else None
        for x, given in zip(values, operands, strict=True)
    ]
    arguments = sum(isinstance(x, np.ndarray) and not literal for x, literal in zip(values, literals, strict=True))
    if len({view for x in computed for view in x.views}) + arguments > 1:
        for x in computed:
            fuse_activation(x)
    while True:
        views: dict[View, int] = {}
        terms = [literal or _term(x, shape, views) for x, literal in zip(values, literals, strict=True)]
        expr, largest = function(*terms), max(computed, key=lambda x: x.expr.size)
        if largest.is_view or (len(views) <= MOST_INPUTS and expr.size <= _LARGEST_FORMULA):
            return Computed(joined.builder, shape, dtype, tuple(views), _KNOWN_FORMS.get(expr, expr))
        view_of(largest)


def _fold(expr: Expr, arrays: list[Array], dtype: Type) -> Array:
    """On the host, integers have all their 64 bits."""
    seen = [x.astype(INT64 if is_wide(x.dtype) else np.promote_types(x.dtype, FLOAT), copy=False) for x in arrays]
    result = np.asarray(expr.evaluate(seen)).astype(dtype, copy=False)
    return np.broadcast_to(result, np.broadcast_shapes(*(x.shape for x in arrays)))


def _is_cheap(x: Computed) -> bool:
    """A formula of a convolution's output is never repeated, since it could then not be that convolution's epilogue."""
    return x.expr.size <= _LARGEST_REPEATED and not any(view.tensor in x.builder.convolutions for view in x.views)


def _term(x: Value, shape: tuple[int, ...], views: dict[View, int]) -> Expr:
    """`x` as an expression of `views`, to which it adds its own."""
    own, expr = (x.views, x.expr) if isinstance(x, Computed) else ((constant_view(x),), IDENTITY)
    slots = [views.setdefault(View(tensor, layout.broadcast(shape)), len(views)) for tensor, layout in own]
    return expr if slots == list(range(len(slots))) else expr.of(*map(operand, slots))


def _on_each_part(function: Callable[..., Expr], joined: Computed, values: list[Value], dtype: Type) -> Value:
    """Each part of a concatenation of formulas needs a launch anyway, so this one joins them."""
    ends, results = accumulate(part.shape[joined.axis] for part in joined.parts), []
    for part, end in zip(joined.parts, ends, strict=True):
        span = joined.axis, end - part.shape[joined.axis], end
        own = [part if x is joined else x if x.size == 1 else sliced(expand(x, joined.shape), *span) for x in values]
        results.append(formula(function, *own, dtype=dtype))
    return concat(results, joined.axis)


def as_float(x: Expr, dtype: Type) -> Expr:
    return apply("to_float", x) if is_wide(dtype) else x


def as_int(x: Expr | float, dtype: Type = FLOAT) -> Expr:
    return x if isinstance(x, Expr) and is_wide(dtype) else apply("to_int", x)


def from_int(x: Expr, dtype: Type) -> Expr:
    """An int32 as a value of an integer type, into whose range it wraps around."""
    if dtype.itemsize < 4:
        lowest, mask = as_int(int(np.iinfo(dtype).min)), as_int((1 << 8 * dtype.itemsize) - 1)
        x = apply("int_add", apply("int_and", apply("int_subtract", x, lowest), mask), lowest)
    return x if is_wide(dtype) else apply("to_float", x)


def may_not_fit(dtype: Type) -> bool:
    """Whether the type has values that int32 has not."""
    return dtype.kind in "iu" and not np.can_cast(dtype, INT32)


def checked(exact: Value, estimate: Value) -> Value:
    """`exact`, a 64-bit or unsigned integer held in 32 bits. The run fails if `estimate` shows that it does not fit."""
    if not isinstance(exact, Computed):
        return exact

    def mark(value: Expr, rough: Expr) -> Expr:
        excess = maximum(rough, -rough if exact.dtype.kind == "i" else rough * -1e10) - (LARGEST_INT - 1000)
        return where_positive(excess, as_int(INFINITY), value)

    marked = formula(mark, exact, estimate)
    assert isinstance(marked, Computed)
    order, marked.builder.checked = memory_order(marked), True
    dims = [marked.shape[axis] for axis in order]
    layouts = [Layout((*dims, 1), (*each.transposed(order).strides, 0), each.offset) for _, each in marked.views]
    tensor = add_strided(marked, layouts, as_rows(dims), checked=True)
    return written(marked.builder, tensor, marked.shape, marked.dtype, order)


def require_same_type(*values: Value) -> None:
    """Floats of all widths are one type on the device."""
    if len({"f" if x.dtype.kind == "f" else x.dtype for x in values}) > 1:
        raise TypeError(f"its inputs have different types: {', '.join(str(x.dtype) for x in values)}")


def arithmetic(name: str, a: Value, b: Value) -> Value:
    """The primitive `name`, in the form that the operands' type calls for."""
    require_same_type(a, b)
    dtype = a.dtype
    if dtype.kind not in "iu":
        return formula(lambda x, y: apply("full_divide" if name == "divide" else name, x, y), a, b)
    result = formula(lambda x, y: from_int(apply(f"int_{name}", as_int(x, dtype), as_int(y, dtype)), dtype), a, b)
    if may_not_fit(dtype) and name in ("add", "subtract", "multiply"):
        return checked(result, arithmetic(name, cast(a, FLOAT), cast(b, FLOAT)))
    return result


def compare(name: str, a: Value, b: Value) -> Value:
    """`name` is "greater" or "equal"."""
    require_same_type(a, b)
    return formula(lambda x, y: apply(f"int_{name}" if is_wide(a.dtype) else name, x, y), a, b, dtype=BOOL)


def where(condition: Value, then: Value, otherwise: Value) -> Value:
    require_same_type(then, otherwise)
    return formula(where_positive, condition, then, otherwise, dtype=then.dtype)


def cast(x: Value, dtype: Type) -> Value:
    """Floats of every width are computed as float32, so a cast between them changes no value on the device."""
    source = x.dtype
    if source == dtype:
        return x
    if not builder_of(x):
        require_size(x.shape, MOST_FOLDED_VALUES)
        return np.asarray(x).astype(dtype)
    assert isinstance(x, Computed)
    if dtype == BOOL:
        return formula(lambda v: 1 - apply("equal", as_float(v, source), 0), x, dtype=dtype)
    if dtype.kind == "f" and is_wide(source):
        return formula(lambda v: as_float(v, source), x, dtype=dtype)
    if dtype.kind == "f" or (np.can_cast(source, dtype) and is_wide(source) == is_wide(dtype)):
        if x.shared:
            view_of(x)
        return concat([cast(part, dtype) for part in x.parts], x.axis) if x.parts else replace(x, dtype=dtype)
    result = formula(lambda v: from_int(as_int(v, source), dtype), x, dtype=dtype)
    might_overflow = source.kind == "f" or (source.kind, dtype.kind) == ("i", "u")
    return (
        checked(result, formula(lambda v: as_float(as_int(v, source), INT32), x, dtype=FLOAT))
        if might_overflow and may_not_fit(dtype)
        else result
    )
