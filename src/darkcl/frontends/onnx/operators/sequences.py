"""Attention, Einsum, and the recurrent layers of text recognisers. Those are unrolled over time."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from darkcl.frontends.onnx.arrays.builder import MOST_FOLDED_VALUES, require_size
from darkcl.frontends.onnx.arrays.formulas import BOOL, INFINITY, arithmetic, compare, formula, where
from darkcl.frontends.onnx.arrays.layers import matmul, pad
from darkcl.frontends.onnx.arrays.reductions import lookup, reduce
from darkcl.frontends.onnx.arrays.values import Value, stored
from darkcl.frontends.onnx.arrays.views import (
    along,
    concat,
    move_axis,
    positions,
    reshape,
    sliced,
    split,
    transpose,
    unsqueeze,
    unstack,
)
from darkcl.frontends.onnx.operators.elementwise import add, divide, tanh
from darkcl.frontends.onnx.operators.reduction import softmax
from darkcl.frontends.onnx.operators.registry import operator
from darkcl.frontends.onnx.operators.shapes import gather
from darkcl.graph.activations import logistic
from darkcl.graph.core import Array
from darkcl.graph.expression import maximum

Direction = Literal["forward", "reverse", "bidirectional"]

_MOST_STEPS = 4096


def _heads(x: Value, count: int) -> Value:
    """(batch, tokens, heads * size) as (batch, heads, tokens, size)."""
    return x if x.ndim == 4 else move_axis(reshape(x, [*x.shape[:2], count, -1]), 2, 1)


@operator("Attention")
def attention(
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Value]:
    q, k, v = _heads(queries, q_num_heads), _heads(keys, kv_num_heads), _heads(values, kv_num_heads)
    past = 0 if past_keys is None else past_keys.shape[2]
    if past_keys is not None and past_values is not None:
        k, v = stored(concat([past_keys, k], 2)), stored(concat([past_values, v], 2))
    (batch, heads, tokens, size), (groups, length) = q.shape, k.shape[1:3]
    products = matmul(reshape(q, [batch, groups, -1, tokens, size]), unsqueeze(move_axis(k, 2, 3), 2))
    scaled = formula(lambda s, f: s * f, reshape(products, [batch, heads, tokens, length]), scale or size**-0.5)
    masked = capped = formula(lambda s: tanh(divide(s, softcap)) * softcap, scaled) if softcap else scaled
    nothing = np.asarray(-INFINITY, q.dtype)
    if mask is not None:
        mask = pad(
            mask,
            [*[(0, 0)] * (mask.ndim - 1), (0, length - mask.shape[-1])],
            fill=None if mask.dtype == BOOL else nothing,
        )
        masked = where(mask, masked, nothing) if mask.dtype == BOOL else arithmetic("add", masked, mask)
    if is_causal:
        require_size([tokens, length], MOST_FOLDED_VALUES)
        masked = where(positions(length) <= positions(tokens, 0, 2) + past, masked, nothing)
    shares = softmax(masked, [3])
    if mask is not None:  # A query that may see no key gives zeros.
        shares = where(compare("greater", reduce("maximum", masked, [3]), nothing), shares, np.zeros((), q.dtype))
    y = reshape(
        matmul(reshape(shares, [batch, groups, -1, tokens, length]), unsqueeze(v, 2)), [batch, heads, tokens, -1]
    )
    y = y if queries.ndim == 4 else reshape(move_axis(y, 1, 2), [batch, tokens, -1])
    return [y, k, v, (scaled, capped, masked, shares)[qk_matmul_output_mode]]


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cosines: Value,
    sines: Value,
    places: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = _heads(stored(x), num_heads)
    length, outer = rotary_embedding_dim or heads.shape[3], heads.shape[:3]
    turned, kept = split(heads, 3, [length, heads.shape[3] - length])
    pair_axis = 4 if interleaved else 3
    a, b = unstack(reshape(turned, [*outer, -1, 2] if interleaved else [*outer, 2, -1]), pair_axis)
    cos, sin = (unsqueeze(each if places is None else gather(each, places), 1) for each in (cosines, sines))
    pair = (
        formula(lambda a, b, c, s: a * c - b * s, a, b, cos, sin),
        formula(lambda a, b, c, s: a * s + b * c, a, b, cos, sin),
    )
    y = concat([reshape(concat([unsqueeze(each, pair_axis) for each in pair], pair_axis), [*outer, length]), kept], 3)
    return y if x.ndim == 4 else reshape(move_axis(y, 1, 2), x.shape)


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    step, length = positions(x.shape[time_axis], time_axis, x.ndim), np.asarray(along(lengths, batch_axis, x.ndim))
    return lookup(x, {time_axis: np.where(step < length, length - 1 - step, step)})


@operator("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    unnamed = max(x.ndim - len(term) + 3 if "..." in term else 0 for x, term in zip(operands, terms, strict=True))
    batch = "".join(chr(0x100 + axis) for axis in range(unnamed))  # Letters for the axes of an ellipsis.
    result = (
        right.replace("...", batch)
        if arrow
        else batch + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    )
    letters = result + "".join(dict.fromkeys(c for c in batch + left if c.isalpha() and c not in result))
    product = None
    for x, term in zip(operands, terms, strict=True):
        term = term.replace("...", batch[unnamed - (x.ndim - len(term) + 3) :])
        while repeated := next((c for c in term if term.count(c) > 1), None):
            first, last = term.index(repeated), term.rindex(repeated)
            square = move_axis(move_axis(x, last, -1), first, -2)
            x = sliced(reshape(square, [*square.shape[:-2], -1]), -1, 0, None, x.shape[first] + 1)
            term = term[:first] + term[first + 1 : last] + term[last + 1 :] + repeated
        lengths = dict(zip(term, x.shape, strict=True))
        x = reshape(transpose(x, [term.index(c) for c in letters if c in term]), [lengths.get(c, 1) for c in letters])
        product = x if product is None else arithmetic("multiply", product, x)
    assert product is not None
    return reduce("add", product, range(len(result), len(letters)), keep=False)


# Takes one step's projected input, the states, and which direction it is. Gives the new states, the output first.
Cell = Callable[[Value, list[Value], int], list[Value]]


def _unrolled(
    cell: Cell,
    x: Value,
    weights: Value,
    bias: Value | None,
    lengths: Array | None,
    initial: Sequence[Value | None],
    hidden: int,
    direction: Direction,
    layout: int,
) -> list[Value]:
    """The outputs of all the steps, then the last of each state. `bias` is added to the projected inputs."""
    x = stored(move_axis(x, 0, 1) if layout else x)
    (steps, batch, _), outputs, finals = x.shape, [], []
    if steps > _MOST_STEPS:
        raise NotImplementedError(f"sequences of more than {_MOST_STEPS} steps")
    for way, own in enumerate(unstack(weights, 0)):
        projected = matmul(x, move_axis(own, 0, 1))
        inputs = unstack(projected if bias is None else add(projected, unstack(bias, 0)[way]), 0)
        zeros: Value = np.zeros((batch, hidden), x.dtype)
        states, each_step = [zeros if each is None else unstack(each, layout)[way] for each in initial], [zeros] * steps
        for step in range(steps)[:: -1 if way or direction == "reverse" else 1]:
            new = [stored(each) for each in cell(inputs[step], states, way)]
            each_step[step] = new[0]
            if lengths is not None and not (running := step < lengths[:, None]).all():
                each_step[step] = where(running, new[0], zeros)
                new = [stored(where(running, a, b)) for a, b in zip(new, states, strict=True)]
            states = new
        outputs.append(concat([reshape(each, [1, 1, batch, hidden]) for each in each_step], 0))
        finals.append([unsqueeze(each, layout) for each in states])
    y = concat(outputs, 1)
    return [move_axis(y, 2, 0) if layout else y, *(concat(each, layout) for each in zip(*finals, strict=True))]


def _require_usual(activations: Sequence[str] | None, usual: Sequence[str]) -> None:
    if activations and [name.lower() for name in activations] not in ([*usual], [*usual, *usual]):
        raise NotImplementedError(f"the activations {', '.join(activations)}")


def _both_biases(bias: Value | None) -> Value | None:
    return None if bias is None else arithmetic("add", *split(bias, 1, [bias.shape[1] // 2] * 2))


def _recurrences(weights: Value) -> list[Value]:
    return [move_axis(each, 0, 1) for each in unstack(weights, 0)]


@operator("RNN")
def simple_recurrent(
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Array | None = None,
    initial: Value | None = None,
    *,
    activations: Sequence[str] | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    rectified, matrices = bool(activations and activations[0] == "Relu"), _recurrences(recurrent)
    _require_usual(activations, ["relu" if rectified else "tanh"])

    def cell(projected: Value, states: list[Value], way: int) -> list[Value]:
        total = arithmetic("add", projected, matmul(states[0], matrices[way]))
        return [formula(lambda v: maximum(v, 0) if rectified else tanh(v), total)]

    return _unrolled(cell, x, weights, _both_biases(bias), lengths, [initial], recurrent.shape[2], direction, layout)


@operator("LSTM")
def long_short_term_memory(
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Array | None = None,
    initial: Value | None = None,
    initial_cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    activations: Sequence[str] | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    _require_usual(activations, ["sigmoid", "tanh", "tanh"])
    hidden, matrices = recurrent.shape[2], _recurrences(recurrent)

    def cell(projected: Value, states: list[Value], way: int) -> list[Value]:
        def gate(total: Value, index: int, memory: Value) -> Value:
            if peepholes is not None:
                peephole = sliced(unstack(peepholes, 0)[way], 0, index * hidden, (index + 1) * hidden)
                total = formula(lambda v, p, c: v + p * c, total, peephole, memory)
            return formula(logistic, total)

        i, o, f, new = split(arithmetic("add", matmul(states[0], matrices[way]), projected), 1, [hidden] * 4)
        memory = stored(
            formula(
                lambda i, f, c, n: f * c + i * tanh(n), gate(i, 0, states[1]), gate(f, 2, states[1]), states[1], new
            )
        )
        return [formula(lambda o, c: o * tanh(c), gate(o, 1, memory), memory), memory]

    return _unrolled(cell, x, weights, _both_biases(bias), lengths, [initial, initial_cell], hidden, direction, layout)


@operator("GRU")
def gated_recurrent(
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Array | None = None,
    initial: Value | None = None,
    *,
    activations: Sequence[str] | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    _require_usual(activations, ["sigmoid", "tanh"])
    hidden, matrices = recurrent.shape[2], _recurrences(recurrent)
    biases = [None] * 2 if bias is None else split(bias, 1, [3 * hidden] * 2)

    def cell(projected: Value, states: list[Value], way: int) -> list[Value]:
        def recalled(state: Value, start: int, stop: int) -> Value:
            y, both = matmul(state, sliced(matrices[way], 1, start * hidden, stop * hidden)), biases[1]
            return y if both is None else add(y, sliced(unstack(both, 0)[way], 0, start * hidden, stop * hidden))

        (state,), (gates, fresh) = states, split(projected, 1, [2 * hidden, hidden])
        keep, reset = split(formula(lambda a, b: logistic(a + b), gates, recalled(state, 0, 2)), 1, [hidden] * 2)
        if linear_before_reset:
            old = arithmetic("multiply", reset, recalled(state, 2, 3))
        else:
            old = recalled(arithmetic("multiply", reset, state), 2, 3)
        return [formula(lambda z, h, a, b: z * h + (1 - z) * tanh(a + b), keep, state, fresh, old)]

    return _unrolled(cell, x, weights, biases[0], lengths, [initial], hidden, direction, layout)
