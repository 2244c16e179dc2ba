"""The learnt values on the device, and the formulas that update them in place."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from darkcl.device.device import Buffer, Event, unrepeatable
from darkcl.graph.core import Array, Graph, Shape, Tensor
from darkcl.graph.expression import Expr, Pointwise, apply, operand, where_positive
from darkcl.graph.ops.flat import Join, Part
from darkcl.runtime.engine import Engine
from darkcl.runtime.plan import Constants, Plan
from darkcl.training.layout import BLOCK, Layout
from darkcl.training.recipe import Recipe

_EMA_APPLIED_BEFORE_END = 1000


class InPlace:
    """`target = function(target, *others)`. The others are buffers as large, or numbers that are given to `run`."""

    def __init__(
        self,
        engine: Engine,
        function: Callable[..., Expr],
        target: Buffer,
        *others: Buffer | int,
        span: range | None = None,
    ) -> None:
        """In place of a buffer, an int says how many numbers there are: 1, or one for each block of the `span`."""
        whole = Shape(1, target.size // (4 * BLOCK), 1, BLOCK)
        span = span or range(whole.size)
        tensors = {Tensor(Shape(1, each, 1, 1) if isinstance(each, int) else whole): each for each in (target, *others)}
        given = {tensor: each for tensor, each in tensors.items() if isinstance(each, Buffer)}
        graph, part = Graph(label="the update"), Part(span.start, whole._replace(h=len(span) // BLOCK))
        inputs = [graph.add(part, tensor) if tensor in given else tensor for tensor in tensors]
        values = graph.add(Pointwise(function(*map(operand, range(len(tensors))))), *inputs)
        output = graph.add(Join((span.start,), whole), values)
        self._device, self._plan = (
            engine.device,
            Plan(engine, graph.nodes, [output], Constants(), given=given | {output: target}),
        )
        self._numbers = [self._plan.buffer(tensor) for tensor in tensors if tensor not in given]
        self._sent: list[tuple[Array, Event] | None] = [None] * len(self._numbers)

    def run(self, *numbers: Array | float) -> None:
        for index, (buffer, sent) in enumerate(zip(self._numbers, self._sent, strict=True)):
            values = np.array(numbers[index], np.float32, ndmin=1)
            if not sent or not np.array_equal(sent[0], values):
                self._sent[index] = values, self._device.write(buffer, values, wait=False)
        with unrepeatable():
            self._plan.run()


def _toward(old: Expr, new: Expr, share: Expr) -> Expr:
    return old + (new - old) * share


def _summed(total: Expr, part: Expr, keep: Expr, scale: Expr) -> Expr:
    return where_positive(keep, total, 0) + part * scale


def _layer_rates(layout: Layout, recipe: Recipe) -> Iterator[tuple[float, float]]:
    """For each entry, its share of the learning rate and the first iteration that updates it."""
    # These two keys hold back the layers before theirs too.
    holds = [np.inf if each.flag("train_only_bn") else each.integer("stopbackward", 0, 0) for each in layout.sections]
    for entry in layout.learnt.entries:
        section = layout.sections[layer := entry.blobs[0].layer]
        waits = section.integer("burnin_update", 0, 0) * recipe.burn_in, section.integer("dont_update", 0, 0) + 1
        yield section.number("learning_rate", 1), max(*holds[layer:], *waits)


class Optimizer:
    def __init__(
        self, engine: Engine, layout: Layout, recipe: Recipe, stored: Array, summing: bool, spans: Sequence[range] = ()
    ) -> None:
        """With `summing`, a batch's deltas are gathered from its parts, and scaled: all at once, or by `spans`."""
        self._device, self._layout, self._recipe = engine.device, layout, recipe
        self.updates = 0  # Since the velocities were zero.
        self.is_averaging = False
        learnt, blocks = layout.learnt, layout.learnt.blocks
        self.learnt = self._device.upload(learnt.taken_from(stored))
        self.statistics = self._device.upload(layout.statistics.taken_from(stored))
        self.part_deltas, self.part_moments = self._zeros(self.learnt), self._zeros(self.statistics)
        summing = summing or bool(recipe.adam)  # It changes the deltas, and the passes do not write every one anew.
        self.deltas = self._zeros(self.learnt) if summing else self.part_deltas  # The whole batch's, for `update`.
        self._summing = {
            span: InPlace(engine, _summed, self.deltas, self.part_deltas, 1, 1, span=span)
            for span in ([None, *spans] if summing else [])
        }
        self._rolling = InPlace(engine, _toward, self.statistics, self.part_moments, layout.statistics.blocks)
        layers = [layout.sections[entry.blobs[0].layer].name for entry in layout.statistics.entries]
        self._rolling_shares = layout.statistics.by_block([0.05 if name.startswith("conn") else 0.1 for name in layers])
        self._decays = learnt.by_block([recipe.decay * recipe.batch * entry.is_weights for entry in learnt.entries])
        self._layer_rates = list(_layer_rates(layout, recipe))
        self._state = {"velocity": self._zeros(self.learnt)}
        self._prepare_update(engine, blocks)
        if recipe.ema_alpha:
            self._state["average"] = self._zeros(self.learnt)
            self._averaging = InPlace(engine, _toward, self._state["average"], self.learnt, 1)

    def _zeros(self, like: Buffer) -> Buffer:
        return self._device.upload(np.zeros(like.size // 4, np.float32))

    def _prepare_update(self, engine: Engine, blocks: int) -> None:
        velocity, adam = self._state["velocity"], self._recipe.adam
        momentum, common = self._recipe.momentum, (self.deltas, self.learnt, blocks)
        if not adam:
            self._pushing = InPlace(engine, lambda v, d, w, decay: v * momentum + d - w * decay, velocity, *common)
            self._moving = InPlace(engine, lambda w, v, rate: w + v * rate, self.learnt, velocity, blocks)
            return
        squares = self._state["squares"] = self._zeros(self.learnt)
        self._decaying = InPlace(engine, lambda d, w, decay: d - w * decay, *common)
        self._pushing = InPlace(engine, _toward, velocity, self.deltas, 1)
        self._squaring = InPlace(engine, lambda s, d, share: _toward(s, d * d, share), squares, self.deltas, 1)
        self._moving = InPlace(
            engine,
            lambda w, v, s, rate: w + v * rate / (apply("sqrt", s) + adam.epsilon),
            *(self.learnt, velocity, squares, blocks),
        )

    def gather(self, first: bool, scale: float, span: range | None = None) -> None:
        """Take in one part's deltas."""
        if self._summing:
            self._summing[span].run(not first, scale)

    def roll(self) -> None:
        """Take in one part's moments."""
        self._rolling.run(self._rolling_shares)

    def update(self, iteration: int) -> None:
        recipe, adam = self._recipe, self._recipe.adam
        self.updates += 1
        shares = [share * (iteration >= first) for share, first in self._layer_rates]
        rates = recipe.rate(iteration) * self._layout.learnt.by_block(shares)
        if adam:  # Both means are kept with their start from zero already allowed for.
            self._decaying.run(self._decays)
            self._pushing.run((1 - adam.first) / (1 - adam.first**self.updates))
            self._squaring.run((1 - adam.second) / (1 - adam.second**self.updates))
            self._moving.run(rates)
        else:
            self._pushing.run(self._decays)
            self._moving.run(rates / recipe.batch)

    def average(self, iteration: int) -> None:
        """As in Darknet, the average starts half way, and takes the weights' place some time before the end."""
        recipe, start = self._recipe, self._recipe.iterations // 2
        if recipe.ema_alpha and iteration >= start:
            self._averaging.run(1 - recipe.ema_alpha if self.is_averaging else 1)
            self.is_averaging = True
            if iteration == recipe.iterations - _EMA_APPLIED_BEFORE_END:
                self._device.write(self.learnt, self.read(self._state["average"]))

    def store(self, stored: Array, averaged: bool = False) -> None:
        """Bring a weights file's numbers up to date."""
        self._layout.learnt.put_into(stored, self.read(self._state["average"] if averaged else self.learnt))
        self._layout.statistics.put_into(stored, self.read(self.statistics))

    def state(self) -> dict[str, Array]:
        """What a weights file lacks."""
        counts = {"updates": np.array(self.updates), "is_averaging": np.array(self.is_averaging)}
        return counts | {name: self.read(buffer) for name, buffer in self._state.items()}

    def restore(self, state: Mapping[str, Array]) -> bool:
        """False, with nothing changed, if it is the state of other layers or another kind of update."""
        if ("squares" in state) != ("squares" in self._state) or state["velocity"].nbytes != self.learnt.size:
            return False
        for name in self._state.keys() & state.keys():
            self._device.write(self._state[name], state[name])
        self.updates, self.is_averaging = (
            int(state["updates"]),
            bool(state["is_averaging"]) and "average" in self._state,
        )
        return True

    def read(self, buffer: Buffer) -> Array:
        values = np.empty(buffer.size // 4, np.float32)
        self._device.read(buffer, values)
        return values
