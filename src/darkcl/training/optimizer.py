"""SGD and Adam, batch norm's rolling statistics and the weights' moving average, all updated in place on the device."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from darkcl.device.device import Buffer, Event, unrepeatable
from darkcl.graph.core import Array, Graph, Shape, Tensor
from darkcl.graph.expression import Expr, Pointwise, apply, operand, where_positive
from darkcl.graph.ops.batch_norm import Moments
from darkcl.graph.ops.flat import Join, Part
from darkcl.runtime.engine import Engine
from darkcl.runtime.plan import Constants, Plan
from darkcl.training.hyperparameters import Hyperparameters
from darkcl.training.layout import BLOCK, Layout

_EMA_APPLIED_BEFORE_END = 1000

# Darknet multiplies the whole momentum by the current learning rate. When a short burn-in raises the rate steeply, the
# huge gradients of a detector's first batches are still in the momentum, and the weights overshoot and then explode.
# So until a stock burn-in would have ended, the momentum is clipped to keep each update's Euclidean norm in bounds.
_STOCK_BURN_IN = 1000
_MAX_EARLY_UPDATE = 1.0


class InPlace:
    """`target = function(target, *others)`, on the whole buffer or on a `span` of it."""

    def __init__(
        self,
        engine: Engine,
        function: Callable[..., Expr],
        target: Buffer,
        *others: Buffer | int,
        span: range | None = None,
    ) -> None:
        """An int among `others` stands for an argument of `run`, and is its length: 1, or the number of blocks."""
        whole = Shape(1, target.size // (4 * BLOCK), 1, BLOCK)
        span = span or range(whole.size)
        tensors = {Tensor(Shape(1, each, 1, 1) if isinstance(each, int) else whole): each for each in (target, *others)}
        given = {tensor: each for tensor, each in tensors.items() if isinstance(each, Buffer)}
        graph, part = Graph(label="the update"), Part(span.start, whole._replace(h=len(span) // BLOCK))
        inputs = [graph.add(part, tensor) if tensor in given else tensor for tensor in tensors]
        values = graph.add(Pointwise(function(*map(operand, range(len(tensors))))), *inputs)
        output = graph.add(Join((span.start,), whole), values)
        self._device = engine.device
        self._plan = Plan(engine, graph.nodes, [output], Constants(), given=given | {output: target})
        self._numbers = [self._plan.buffer(tensor) for tensor in tensors if tensor not in given]
        self._sent: list[tuple[Array, Event] | None] = [None] * len(self._numbers)

    def run(self, *numbers: Array | float) -> None:
        for index, (buffer, sent) in enumerate(zip(self._numbers, self._sent, strict=True)):
            values = np.array(numbers[index], np.float32, ndmin=1)
            if not sent or not np.array_equal(sent[0], values):
                self._sent[index] = values, self._device.write(buffer, values, wait=False)
        with unrepeatable():
            self._plan.run()


class NormClipper:
    """Scales a buffer down whenever its Euclidean norm is past a limit."""

    def __init__(self, engine: Engine, target: Buffer) -> None:
        self._device, self._blocks = engine.device, target.size // (4 * BLOCK)
        graph, values = Graph(label="the update"), Tensor(Shape(1, self._blocks, 1, BLOCK))
        self._moments = graph.add(Moments(), values)
        self._plan = Plan(engine, graph.nodes, [self._moments], Constants(), given={values: target})
        self._scale = InPlace(engine, lambda value, factor: value * factor, target, 1)

    def clip(self, limit: float) -> bool:
        """Returns whether it was past the limit."""
        self._plan.run()
        self._device.read(self._plan.buffer(self._moments), moments := np.empty((2, BLOCK), np.float32))
        mean, variance = moments.astype(np.float64)
        norm = float(np.sqrt((self._blocks * mean**2 + (self._blocks - 1) * variance).sum()))
        if norm > limit:
            self._scale.run(limit / norm)
        return norm > limit


def toward(old: Expr, new: Expr, share: Expr) -> Expr:
    return old + (new - old) * share


def _summed(total: Expr, part: Expr, keep: Expr, scale: Expr) -> Expr:
    return where_positive(keep, total, 0) + part * scale


def _layer_rates(layout: Layout, hyper: Hyperparameters) -> Iterator[tuple[float, float]]:
    """For each entry, its factor on the learning rate and the first iteration that updates it."""
    # These two keys hold back the layers before theirs too.
    holds = [np.inf if each.flag("train_only_bn") else each.integer("stopbackward", 0, 0) for each in layout.sections]
    for entry in layout.trainable.entries:
        section = layout.sections[layer := entry.blobs[0].layer]
        waits = section.integer("burnin_update", 0, 0) * hyper.burn_in, section.integer("dont_update", 0, 0) + 1
        yield section.number("learning_rate", 1), max(*holds[layer:], *waits)


class Optimizer:
    def __init__(
        self,
        engine: Engine,
        layout: Layout,
        hyper: Hyperparameters,
        stored: Array,
        accumulates: bool,
        spans: Sequence[range] = (),
    ) -> None:
        """If it `accumulates`, the subdivisions' deltas are scaled and summed, all at once or span by span."""
        self._device, self._layout, self._hyper = engine.device, layout, hyper
        self.updates = 0  # Since the momentum was zero.
        self.is_averaging = self.has_clipped = False
        trainable, blocks = layout.trainable, layout.trainable.blocks
        self.trainable = self._device.upload(trainable.taken_from(stored))
        self.statistics = self._device.upload(layout.statistics.taken_from(stored))
        # The statistics move with each subdivision. A checkpoint takes this copy, which moves only with the weights.
        self._committed = self._device.upload(layout.statistics.taken_from(stored))
        self._commit = InPlace(engine, lambda _, new: new, self._committed, self.statistics)
        self.part_deltas, self.part_moments = self._zeros(self.trainable), self._zeros(self.statistics)
        # Adam's decay changes the deltas in place, so it needs a copy.
        accumulates |= bool(hyper.adam and not hyper.decoupled_decay)
        self.deltas = self._zeros(self.trainable) if accumulates else self.part_deltas  # The whole batch's.
        self._accumulate = {
            span: InPlace(engine, _summed, self.deltas, self.part_deltas, 1, 1, span=span)
            for span in ([None, *spans] if accumulates else [])
        }
        self._move_statistics = InPlace(engine, toward, self.statistics, self.part_moments, layout.statistics.blocks)
        layers = [layout.sections[entry.blobs[0].layer].name for entry in layout.statistics.entries]
        self._statistics_rates = layout.statistics.by_block(
            [0.05 if name.startswith("conn") else 0.1 for name in layers]
        )
        decay = hyper.decoupled_decay or hyper.decay * hyper.batch
        self._decays = trainable.by_block([decay * entry.is_weights for entry in trainable.entries])
        self._layer_rates = list(_layer_rates(layout, hyper))
        self._state = {"velocity": self._zeros(self.trainable)}
        self._prepare_update(engine, blocks)
        clips = layout.is_detector and not hyper.adam and 0 < hyper.burn_in < _STOCK_BURN_IN
        self._clipper = NormClipper(engine, self._state["velocity"]) if clips else None
        if hyper.ema_alpha:
            self._state["average"] = self._zeros(self.trainable)
            self._move_average = InPlace(engine, toward, self._state["average"], self.trainable, 1)

    def _zeros(self, like: Buffer) -> Buffer:
        return self._device.upload(np.zeros(like.size // 4, np.float32))

    def _prepare_update(self, engine: Engine, blocks: int) -> None:
        velocity, adam = self._state["velocity"], self._hyper.adam
        momentum, common = self._hyper.momentum, (self.deltas, self.trainable, blocks)
        if not adam:
            self._push = InPlace(engine, lambda v, d, w, decay: v * momentum + d - w * decay, velocity, *common)
            self._step = InPlace(engine, lambda w, v, rate: w + v * rate, self.trainable, velocity, blocks)
            return
        squares = self._state["squares"] = self._zeros(self.trainable)
        if self._hyper.decoupled_decay:
            self._decay = InPlace(engine, lambda w, decay: w - w * decay, self.trainable, blocks)
        else:
            self._decay = InPlace(engine, lambda d, w, decay: d - w * decay, *common)
        self._push = InPlace(engine, toward, velocity, self.deltas, 1)
        self._square = InPlace(engine, lambda s, d, share: toward(s, d * d, share), squares, self.deltas, 1)
        self._step = InPlace(
            engine,
            lambda w, v, s, rate: w + v * rate / (apply("sqrt", s) + adam.epsilon),
            *(self.trainable, velocity, squares, blocks),
        )

    def accumulate(self, first: bool, scale: float, span: range | None = None) -> None:
        """Add one subdivision's deltas to the batch's."""
        if self._accumulate:
            self._accumulate[span].run(not first, scale)

    def update_statistics(self) -> None:
        """Move the rolling statistics toward one subdivision's moments."""
        self._move_statistics.run(self._statistics_rates)

    def commit_statistics(self) -> None:
        self._commit.run()

    def revert_statistics(self) -> None:
        self._device.write(self.statistics, self.read(self._committed))

    def update(self, iteration: int) -> None:
        hyper, adam = self._hyper, self._hyper.adam
        self.updates += 1
        shares = [share * (iteration >= first) for share, first in self._layer_rates]
        rates = hyper.learning_rate(iteration) * self._layout.trainable.by_block(shares)
        if adam:  # Both moving averages are stored with Adam's bias correction already applied.
            self._decay.run(rates * self._decays if hyper.decoupled_decay else self._decays)
            self._push.run((1 - adam.beta1) / (1 - adam.beta1**self.updates))
            self._square.run((1 - adam.beta2) / (1 - adam.beta2**self.updates))
            self._step.run(rates)
        else:
            self._push.run(self._decays)
            if self._clipper and iteration < _STOCK_BURN_IN and (rate := hyper.learning_rate(iteration)) > 0:
                self.has_clipped |= self._clipper.clip(_MAX_EARLY_UPDATE * hyper.batch / rate)
            self._step.run(rates / hyper.batch)

    def update_average(self, iteration: int) -> None:
        """As in Darknet, the average starts half way, and replaces the weights 1,000 iterations before the end."""
        hyper, start = self._hyper, self._hyper.iterations // 2
        if hyper.ema_alpha and iteration >= start:
            self._move_average.run(1 - hyper.ema_alpha if self.is_averaging else 1)
            self.is_averaging = True
            if iteration == hyper.iterations - _EMA_APPLIED_BEFORE_END:
                self._device.write(self.trainable, self.read(self._state["average"]))

    def store(self, stored: Array, averaged: bool = False) -> None:
        """Copy the current values into `stored`, which holds a weights file's numbers."""
        self._layout.trainable.put_into(stored, self.read(self._state["average"] if averaged else self.trainable))
        self._layout.statistics.put_into(stored, self.read(self._committed))

    def state(self) -> dict[str, Array]:
        """What a weights file lacks."""
        counts = {"updates": np.array(self.updates), "is_averaging": np.array(self.is_averaging)}
        return counts | {name: self.read(buffer) for name, buffer in self._state.items()}

    def restore(self, state: Mapping[str, Array]) -> bool:
        """Returns False, and changes nothing, if the state is of other layers or of another optimizer."""
        if ("squares" in state) != ("squares" in self._state) or state["velocity"].nbytes != self.trainable.size:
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
