"""Layers with a state: `[rnn]`, `[crnn]`, `[gru]`, `[lstm]`, `[conv_lstm]` and `[history]`. A pass is one time step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from darkcl.formats.options import Options
from darkcl.frontends.darknet.builder import MOST_CHANNELS, Builder, Layer
from darkcl.frontends.darknet.layers.activation import activated, activation_name
from darkcl.frontends.darknet.layers.convolutional import (
    convolve,
    group_count,
    padded_window,
    take_connected,
    take_filters,
)
from darkcl.graph.activations import logistic
from darkcl.graph.core import Shape, Tensor, deferred
from darkcl.graph.expression import COPY, maximum, minimum
from darkcl.graph.ops.movement import Concat, Slice
from darkcl.graph.ops.window import Window

Transform = Callable[[Tensor], Tensor]

_WRITERS = {(0, 2, 0): "pjreddie", (0, 2, 5): "alexeyab"}  # By the version in a weights file's header.


@dataclass
class _InnerLayers:
    """Makes a recurrent layer's inner layers, in the file's order. With no window they are fully connected."""

    section: Options
    net: Builder
    activation: str = "linear"
    window: Window | None = None
    operations: int = 0

    def take(self, x: Shape, outputs: int, activation: str | None = None) -> Transform:
        section, net, name = self.section, self.net, activation or self.activation
        if self.window is None:
            window, groups, filters = Window((x.h, x.w)), 1, take_connected(section, net, x, outputs)
        else:
            window, groups = self.window, group_count(section, net, x.c, outputs)
            filters = take_filters(section, net, Shape(outputs, *window.size, x.c // groups))
            filters = replace(filters, binary=section.flag("xnor"))
            self.operations += 2 * filters.shape.size * x.h * x.w
        return lambda tensor: activated(net, name, convolve(net, tensor, filters, window, groups))

    def state(self, channels: int) -> Tensor:
        shape = self.net.x.shape._replace(c=channels)
        return Tensor(shape if self.window else shape._replace(h=1, w=1))

    def layer(self, y: Tensor) -> Layer:
        return Layer(y, self.operations, flat=self.window is None)


def rnn(section: Options, net: Builder) -> Layer:
    outputs = section.integer("output", 1, most=MOST_CHANNELS)
    hidden = section.integer("hidden", outputs, most=MOST_CHANNELS)
    feedback = {1: "logistic", 2: "loggy"}.get(section.integer("logistic", 0, least=0))
    return _elman(_InnerLayers(section, net, activation_name(section, "logistic")), hidden, outputs, feedback)


def crnn(section: Options, net: Builder) -> Layer:
    def filters(key: str) -> int:
        """The forks have their own names for the key. If both are there, the dialect's counts."""
        other, own = (key, f"{key}_filters") if net.dialect == "pjreddie" else (f"{key}_filters", key)
        return section.integer(own, section.integer(other, 1, most=MOST_CHANNELS), most=MOST_CHANNELS)

    inner = _InnerLayers(section, net, activation_name(section, "logistic"), _same_size_window(section))
    return _elman(inner, filters("hidden"), filters("output"))


def _elman(inner: _InnerLayers, hidden: int, outputs: int, feedback: str | None = None) -> Layer:
    net, before = inner.net, inner.state(hidden)
    from_input, from_state = inner.take(net.x.shape, hidden), inner.take(before.shape, hidden, feedback)
    to_output = inner.take(before.shape, outputs)
    after = _sum(net, from_input(net.x), from_state(before), *[before] * inner.section.flag("shortcut"))
    net.carry(before, after)
    return inner.layer(to_output(after))


def gru(section: Options, net: Builder) -> Layer:
    _warn_of_other_fork(section, net)
    x, inner, outputs = net.x, _InnerLayers(section, net), section.integer("output", 1, most=MOST_CHANNELS)
    before = inner.state(outputs)
    in_file = (before, x) if net.dialect == "pjreddie" else (x, before)
    gates = {source: {gate: inner.take(source.shape, outputs) for gate in "zrh"} for source in in_file}
    update, reset = (_sum(net, gates[x][gate](x), gates[before][gate](before)) for gate in "zr")
    kept = net.formula(lambda state, gate: state * logistic(gate), before, reset)
    total = _sum(net, gates[x]["h"](x), gates[before]["h"](kept))
    candidate = activated(net, "tanh" if section.flag("tanh") else "logistic", total)
    after = net.formula(lambda old, new, gate: new + logistic(gate) * (old - new), before, candidate, update)
    net.carry(before, after)
    return inner.layer(after)


def lstm(section: Options, net: Builder) -> Layer:
    _warn_of_other_fork(section, net)
    inner, outputs = _InnerLayers(section, net), section.integer("output", 1, most=MOST_CHANNELS)
    hidden, cell = inner.state(outputs), inner.state(outputs)
    gates = _gate_sums(inner, "ifog" if net.dialect == "pjreddie" else "figo", outputs, hidden, net.x)
    next_cell = _next_cell(net, cell, gates, "tanh")
    y = _gated(net, next_cell, gates["o"], "tanh")
    net.carry(cell, next_cell)
    net.carry(hidden, y)
    return inner.layer(y)


def conv_lstm(section: Options, net: Builder) -> Layer:
    section.accept("time_normalizer shortcut")
    x, outputs = net.x, section.integer("output", 1, most=MOST_CHANNELS)
    inner = _InnerLayers(section, net, activation_name(section, "linear"), _same_size_window(section))
    squash, limit = activation_name(section, "tanh", "lstm_activation"), section.integer("state_constrain", 32, least=0)
    hidden, cell = inner.state(outputs), inner.state(outputs)
    peepholes = {gate: inner.take(cell.shape, outputs) for gate in "fio"} if section.flag("peephole") else {}
    narrowed = None
    if section.flag("bottleneck"):
        net.require_channels(section, outputs, "as many as its output=, for bottleneck=1")
        both = net.add(Concat(), hidden, x)
        narrowed = activated(net, squash, inner.take(both.shape, outputs)(both))
    gates = _gate_sums(inner, "figo", outputs, *([narrowed] if narrowed else [hidden, x]))

    def with_peephole(gate: str, into: Tensor) -> Tensor:
        return _sum(net, gates[gate], peepholes[gate](into)) if peepholes else gates[gate]

    next_cell = _next_cell(net, cell, gates | {gate: with_peephole(gate, cell) for gate in "fi"}, squash)
    y = _gated(net, next_cell, with_peephole("o", next_cell), squash)
    net.carry(
        cell, net.formula(lambda value: minimum(maximum(value, -limit), limit), next_cell) if limit else next_cell
    )
    net.carry(hidden, y)
    inner.operations += (12 if peepholes else 9) * y.shape.size // y.shape.n
    return inner.layer(_with_first_half(net, y, narrowed) if narrowed and section.flag("shortcut") else y)


def history(section: Options, net: Builder) -> Layer:
    """This step's input, and then those of the steps before, newest first."""
    x, steps = net.x, section.integer("history_size", 4, most=1024)
    if steps == 1:
        return Layer(x)
    before = Tensor(x.shape._replace(c=x.shape.c * (steps - 1)))
    y = net.add(Concat(), x, before)
    net.carry(before, net.add(COPY, net.add(Slice(0, before.shape.c), y)))
    return Layer(y)


def _gate_sums(inner: _InnerLayers, order: str, outputs: int, *sources: Tensor) -> dict[str, Tensor]:
    """What goes into each gate. The file has every gate's weights for one source, and then for the next."""
    terms = [{gate: inner.take(source.shape, outputs)(source) for gate in order} for source in sources]
    return {gate: _sum(inner.net, *(each[gate] for each in terms)) for gate in order}


def _next_cell(net: Builder, cell: Tensor, gates: dict[str, Tensor], squash: str) -> Tensor:
    candidate = activated(net, squash, gates["g"])
    return net.formula(
        lambda old, forget, new, admit: old * logistic(forget) + new * logistic(admit),
        *(cell, gates["f"], candidate, gates["i"]),
    )


def _gated(net: Builder, cell: Tensor, gate: Tensor, squash: str) -> Tensor:
    return net.formula(lambda value, opening: value * logistic(opening), activated(net, squash, cell), gate)


def _sum(net: Builder, *terms: Tensor) -> Tensor:
    return net.formula(lambda *values: reduce(add, values), *terms)


def _with_first_half(net: Builder, x: Tensor, added: Tensor) -> Tensor:
    """`x` plus the first half of the values of `added`, in Darknet's order."""
    _, h, w, c = shape = x.shape._replace(n=1)
    mask = deferred(
        "first half", shape, lambda: (np.arange(shape.size) < shape.size // 2).reshape(c, h, w).transpose(1, 2, 0)
    )
    return net.formula(lambda value, other, inside: value + other * inside, x, added, mask)


def _same_size_window(section: Options) -> Window:
    """A state is fed back through the same window, so that must keep the picture's size."""
    window = padded_window(section, 3, same=True)
    if section.integer("stride", 1) != 1 or window.padding[0] != window.reach[0] - 1:
        raise section.error(f"[{section.name}] must keep its input's size: it needs stride=1, pad=1 and an odd size=")
    return window


def _warn_of_other_fork(section: Options, net: Builder) -> None:
    file = net.parameters.file
    if file is None or any(layer.type in ("gru", "lstm") for layer in net.layers):
        return
    writer = _WRITERS.get((file.header.major, file.header.minor, file.header.revision), net.dialect)
    if writer != net.dialect:
        section.warn(
            f"the forks store [{section.name}] weights in different orders, and the header of {file.origin} "
            f"looks like {writer}'s; if that fork trained it, choose the dialect {writer}"
        )
