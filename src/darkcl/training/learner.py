"""One model learning on one device, a part of a batch at a time."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from darkcl.device.device import Buffer, Device, Event, OutOfMemoryError, unrepeatable
from darkcl.device.target import Family
from darkcl.errors import DarkclWarning
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header
from darkcl.graph.core import Array, Shape, Tensor
from darkcl.ranks.team import ALONE, Team
from darkcl.runtime.engine import engine_for
from darkcl.runtime.plan import Constants, Plan
from darkcl.runtime.retry import with_retries
from darkcl.training.buckets import Buckets, spans_of
from darkcl.training.layout import Layout
from darkcl.training.optimizer import Optimizer
from darkcl.training.passes import Passes
from darkcl.training.recipe import Recipe
from darkcl.training.shares import share_of

T = TypeVar("T")

_EARLY_PICTURES = 12800  # Until it has seen these, [region] draws every box toward its anchor.
_FIRST_LOSS_SCALE = 64.0
_MOST_LOSS_SCALE = 4096.0
_LEAST_LOSS_SCALE = 2.0**-8
_CALM_ITERATIONS = 500  # Then the loss scale doubles.
_ITERATIONS_APART = 100  # Then all take rank 0's weights, since unlike devices round an update differently.


@dataclass(frozen=True)
class Prepared:
    passes: Passes
    plan: Plan


class Learner:
    """For each part of its share: fill `input`, `begin`, and `finish`. Then `conclude`, and `update`."""

    def __init__(
        self,
        model: DarknetModel,
        device: Device,
        largest: Shape,
        most_boxes: int = 0,
        half: bool = False,
        seed: int = 0,
        team: Team = ALONE,
    ) -> None:
        assert model.weights
        self.model, self.device, self.recipe = model, device, Recipe(model.sections[0], seed)
        self.team, self.share = team, share_of(self.recipe.parts, self.recipe.at_once, team.rank, team.size)
        self.half = half and device.target.family == Family.GPU
        if half and not self.half:
            warnings.warn(f"FP16 gains nothing on {device.target.name}, so this trains in FP32", DarkclWarning, 2)
        self.seen, self.loss_scale = model.weights.header.seen, _FIRST_LOSS_SCALE if self.half else 1.0
        self._engine, self._layout = engine_for(device), Layout(model)
        self._seed, self._most_boxes = seed, most_boxes
        self._stored = model.weights.read(0, model.native.parameter_count).copy()
        self._constants, self._prepared = Constants(), dict[Shape, Prepared]()
        self._workspace: list[Buffer] = []  # Every size's plan works in these.
        self._parts_done, self._overflowed = 0, False
        self._totals: dict[int, Array] = {}  # What each part's loss is made of.
        self._events: list[Event] = []
        passes = self._passes(largest)  # Whatever is wrong with the cfg shows before anything is compiled.
        try:
            self.input = device.allocate(4 * largest.size)
            summing, spans = self.half or len(self.share.parts) > 1, spans_of(self._layout.learnt) * (team.size > 1)
            self.optimizer = Optimizer(self._engine, self._layout, self.recipe, self._stored, summing, spans)
            self._buckets = Buckets(team, device, spans, self.optimizer.deltas) if spans else None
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
        return with_retries(self._engine, enqueue, self.release)

    def begin(self, shape: Shape, truths: Array) -> None:
        """Enqueue the passes over the pictures in `input`, which may be filled anew at once."""
        self.attempt(lambda: self._enqueue(self.prepared(shape), truths))

    @property
    def _is_last_part(self) -> bool:
        return self._parts_done == len(self.share.parts) - 1

    def _enqueue(self, prepared: Prepared, truths: Array) -> None:
        passes, plan, at_once = prepared.passes, prepared.plan, self.recipe.at_once
        seen = self.seen + (self.share.parts[self._parts_done] + 1) * at_once
        inputs: dict[Tensor, Array | float] = {
            passes.objectives.truth: passes.objectives.truths(truths),
            passes.objectives.early: seen < _EARLY_PICTURES,
            passes.seed: np.random.default_rng([self._seed, seen]).integers(0, 1 << 24, at_once)[self.share.cut],
            passes.loss_scale: self.loss_scale,
        }
        self._events = [
            self.device.write(plan.buffer(tensor), np.array(values, np.float32, ndmin=1), wait=False)
            for tensor, values in inputs.items()
            if plan.uses(tensor)
        ]
        gather = partial(self.optimizer.gather, self._parts_done == 0, 1 / self.loss_scale)
        if self._buckets and self._is_last_part:
            with unrepeatable() if self._parts_done else nullcontext():  # Buckets add to the earlier parts' deltas.
                self._buckets.run(plan, passes.deltas, gather)
        else:
            plan.run()
            gather()
        self._report, self._overflow = np.empty(passes.report.shape.size, np.float32), np.zeros(1, np.int32)
        if self.half:
            self._events.append(self.device.read(plan.overflow, self._overflow, wait=False))
        self._events.append(self.device.read(plan.buffer(passes.report), self._report, wait=False))
        self._objectives, self._overflow_flag = passes.objectives.each, plan.overflow
        self.device.flush()

    def finish(self) -> None:
        """Wait for the part."""
        if self._buckets and self._is_last_part:
            self._buckets.add_up()
        self.device.wait(self._events[-1])
        totals, start = [], 0
        for each in self._objectives:
            totals.append(self._report[start:][: each.means.shape.c].astype(np.float64) * each.pixels)
            start += each.means.shape.size
        self._totals[self.share.parts[self._parts_done]] = np.concatenate(totals)
        if self._overflow[0]:
            self._overflowed = True
            self.device.write(self._overflow_flag, np.zeros(1, np.int32))
        elif np.isfinite(np.concatenate(totals)).all():
            self.optimizer.roll()
        self._parts_done += 1

    def conclude(self, wish_to_stop: bool = False) -> tuple[float, bool]:
        """The batch's loss, which is not finite if training has diverged, and whether any rank wishes to stop."""
        widths = [each.means.shape.c for each in self._objectives]
        totals, flags = np.zeros((self.recipe.parts, sum(widths))), np.array([self._overflowed, wish_to_stop], float)
        totals[list(self._totals)] = list(self._totals.values())
        if self.team.size > 1:
            totals, flags = self._pooled(totals, flags)
        self.seen += self.recipe.batch
        self._overflowed, stopping = (flags > 0).tolist()
        if self.loss_scale < _LEAST_LOSS_SCALE or not np.isfinite(totals).all():
            return np.nan, stopping
        by_objective = zip(self._objectives, np.split(totals, np.cumsum(widths[:-1], dtype=int), axis=1), strict=True)
        costs = [sum(map(each.cost, parts)) for each, parts in by_objective]
        return float(np.mean(costs)) / self.recipe.batch, stopping

    def _pooled(self, totals: Array, flags: Array) -> tuple[Array, Array]:
        """Their sums over the ranks. In the same message, the rolling statistics become the ranks' mean."""
        statistics = self.optimizer.read(self.optimizer.statistics).astype(np.float64)
        message = np.concatenate([totals.ravel(), flags, statistics * (self.share.size / self.recipe.batch)])
        self.team.add_up(message)
        sums, flags, statistics = np.split(message, [totals.size, totals.size + flags.size])
        self.device.write(self.optimizer.statistics, statistics.astype(np.float32))
        return sums.reshape(totals.shape), flags

    def update(self) -> None:
        """A batch in which a value overflowed half precision changes nothing but the loss scale."""
        if not self._overflowed:
            self.optimizer.update(self.iteration)
        if self.half and self._overflowed:
            self.loss_scale /= 2
        elif self.half and self.iteration % _CALM_ITERATIONS == 0:
            self.loss_scale = min(2 * self.loss_scale, _MOST_LOSS_SCALE)
        self.optimizer.average(self.iteration)
        if self.team.size > 1 and self.iteration % _ITERATIONS_APART == 0:
            learnt = self.optimizer.learnt
            self.device.write(learnt, self.team.from_leader(lambda: self.optimizer.read(learnt)))
        self._parts_done, self._overflowed = 0, False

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
