"""One model learning on one device, a part of a batch at a time."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from darkcl.device.device import Buffer, Device, Event, LaunchError, OutOfMemoryError
from darkcl.device.target import Family
from darkcl.errors import DarkclWarning
from darkcl.formats.weights import Header
from darkcl.graph.core import Array, Shape, Tensor
from darkcl.layers.model import Model
from darkcl.runtime.engine import engine_for
from darkcl.runtime.plan import Constants, Plan
from darkcl.training.layout import Layout
from darkcl.training.optimizer import Optimizer
from darkcl.training.passes import Passes
from darkcl.training.recipe import Recipe

T = TypeVar("T")

_EARLY_PICTURES = 12800  # Until it has seen these, [region] draws every box toward its anchor.
_FIRST_LOSS_SCALE = 64.0
_MOST_LOSS_SCALE = 4096.0
_LEAST_LOSS_SCALE = 2.0**-8
_CALM_ITERATIONS = 500  # Then the loss scale doubles.


@dataclass(frozen=True)
class Prepared:
    passes: Passes
    plan: Plan


class Learner:
    """For each part: fill `input`, `begin`, and `finish`. Then `update`. Before that, `optimizer.deltas` is whole."""

    def __init__(
        self, model: Model, device: Device, largest: Shape, most_boxes: int = 0, half: bool = False, seed: int = 0
    ) -> None:
        assert model.weights
        self.model, self.device, self.recipe = model, device, Recipe(model.sections[0], seed)
        self.half = half and device.target.family == Family.GPU
        if half and not self.half:
            warnings.warn(f"FP16 gains nothing on {device.target.name}, so this trains in FP32", DarkclWarning, 2)
        self.seen, self.loss_scale = model.weights.header.seen, _FIRST_LOSS_SCALE if self.half else 1.0
        self._engine, self._layout = engine_for(device), Layout(model)
        self._seed, self._most_boxes, self._largest = seed, most_boxes, largest
        self._stored = model.weights.read(0, model.native.parameter_count).copy()
        self._constants, self._prepared = Constants(), dict[Shape, Prepared]()
        self._workspace: list[Buffer] = []  # Every size's plan works in these.
        self._part, self._overflowed = 0, False
        self._events: list[Event] = []
        passes = self._passes(largest)  # Whatever is wrong with the cfg shows before anything is compiled.
        try:
            self.input = device.allocate(4 * largest.size)
            self.optimizer = Optimizer(
                self._engine, self._layout, self.recipe, self._stored, self.half or self.recipe.parts > 1
            )
            self._prepared[largest] = self._plan(passes)
        except OutOfMemoryError as error:
            size = f"{largest.n} pictures of {largest.w}x{largest.h} at once"
            raise OutOfMemoryError(f"training on {size}: {error}. Raise subdivisions= in {model.origin}.") from None

    @property
    def iteration(self) -> int:
        """How many batches are done."""
        return self.seen // self.recipe.batch

    def _passes(self, shape: Shape) -> Passes:
        return Passes(self.model, self._layout, shape, self._most_boxes, self.half)

    def _plan(self, passes: Passes) -> Prepared:
        optimizer = self.optimizer
        given = {passes.input: self.input, passes.learnt: optimizer.learnt, passes.deltas: optimizer.part_deltas}
        given |= {passes.moments: optimizer.part_moments} if passes.moments else {}
        nodes = passes.graph.nodes
        return Prepared(
            passes, Plan(self._engine, nodes, passes.outputs, self._constants, given=given, workspace=self._workspace)
        )

    def prepared(self, shape: Shape) -> Prepared:
        if shape not in self._prepared:
            try:
                self._prepared[shape] = self._plan(self._passes(shape))
            except OutOfMemoryError:
                if not self._prepared:
                    raise
                self.release()
                return self.prepared(shape)
        return self._prepared[shape]

    def release(self) -> None:
        """Free all that the next `begin` can make again."""
        self.device.finish()
        self._prepared.clear()
        self._workspace.clear()

    def attempt(self, enqueue: Callable[[], T]) -> T:
        """Again with other kernels, for as long as the device refuses a launch."""
        while True:
            try:
                return enqueue()
            except LaunchError as error:
                self._engine.reject(error)
                self.release()

    def begin(self, shape: Shape, truths: Array) -> None:
        """Enqueue the passes over the pictures in `input`, which may be filled anew at once."""
        self.seen += shape.n
        self.attempt(lambda: self._enqueue(self.prepared(shape), truths))

    def _enqueue(self, prepared: Prepared, truths: Array) -> None:
        passes, plan = prepared.passes, prepared.plan
        inputs: dict[Tensor, Array | float] = {
            passes.objectives.truth: passes.objectives.truths(truths),
            passes.objectives.early: self.seen < _EARLY_PICTURES,
            passes.seed: int(np.random.default_rng([self._seed, self.seen]).integers(1 << 24)),
            passes.loss_scale: self.loss_scale,
        }
        self._events = [
            self.device.write(plan.buffer(tensor), np.array(values, np.float32, ndmin=1), wait=False)
            for tensor, values in inputs.items()
            if plan.uses(tensor)
        ]
        plan.run()
        self._report, self._overflow = np.empty(passes.report.shape.size, np.float32), np.zeros(1, np.int32)
        if self.half:
            self._events.append(self.device.read(plan.overflow, self._overflow, wait=False))
        self._events.append(self.device.read(plan.buffer(passes.report), self._report, wait=False))
        self._objectives, self._overflow_flag = passes.objectives.each, plan.overflow
        self.device.flush()

    def finish(self) -> float:
        """Wait for the part. Gives its share of the batch's loss, which is not finite if training has diverged."""
        self.device.wait(self._events[-1])
        costs, start = [], 0
        for each in self._objectives:
            totals = self._report[start:][: each.means.shape.c].astype(np.float64) * each.pixels
            costs.append(each.cost(totals) if np.isfinite(totals).all() else np.nan)
            start += each.means.shape.size
        if self._overflow[0]:
            self._overflowed = True
            self.device.write(self._overflow_flag, np.zeros(1, np.int32))
        elif np.isfinite(costs).all():
            self.optimizer.gather(self._part == 0, 1 / self.loss_scale)
        self._part += 1
        return np.nan if self.loss_scale < _LEAST_LOSS_SCALE else float(np.mean(costs)) / self.recipe.batch

    def update(self) -> None:
        """A batch in which a value overflowed half precision changes nothing but the loss scale."""
        if self._overflowed:
            self.loss_scale /= 2
        else:
            self.optimizer.update(self.iteration)
            if self.half and self.iteration % _CALM_ITERATIONS == 0:
                self.loss_scale = min(2 * self.loss_scale, _MOST_LOSS_SCALE)
        self.optimizer.average(self.iteration)
        self._part, self._overflowed = 0, False

    def weights(self, averaged: bool = False) -> bytes:
        """A whole weights file."""
        assert self.model.weights
        self.optimizer.store(self._stored, averaged)
        header = self.model.weights.header if self.model.weights.header.transposed else Header()
        return replace(header, seen=self.seen).pack() + self._stored.astype("<f4", copy=False).tobytes()

    def state(self) -> dict[str, Array]:
        """All that a run needs besides its weights. Whatever is random follows from the seed."""
        return self.optimizer.state() | {
            "seed": np.array(self._seed, np.int64),
            "loss_scale": np.array(self.loss_scale),
        }

    def restore(self, state: Mapping[str, Array]) -> bool:
        self.loss_scale = float(state["loss_scale"]) if self.half else 1.0
        return self.optimizer.restore(state)
