"""Time a model, as a whole and launch by launch."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from darkcl.device.device import Device
from darkcl.graph.core import Array, Shape
from darkcl.inference.forward import ForwardPass
from darkcl.inference.runner import Runner
from darkcl.runtime.plan import Stage


@dataclass(frozen=True)
class StageTiming:
    layer: str
    variant: str
    launches: int
    ms: float
    gflop_per_s: float
    gb_per_s: float


def median_ms(work: Callable[[], object], seconds: float = 1.0) -> float:
    """The median time of `work`. It runs once to warm up, and then at least three times, for about `seconds`."""
    work()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times)) * 1e3


def resident_forward(runner: Runner, shape: Shape, x: Array | None = None) -> Callable[[], None]:
    """A function that runs a whole batch and waits for it, with the input and outputs staying on the device.

    The input is noise, unless `x` gives it.
    """
    step = runner.largest_batch(shape)
    parts = [_ready_pass(runner, shape._replace(n=min(step, shape.n - start)), x) for start in range(0, shape.n, step)]

    def run() -> None:
        for part in parts:
            part.plan.run()
        runner.device.finish()

    return run


def _ready_pass(runner: Runner, shape: Shape, x: Array | None = None) -> ForwardPass:
    def prepare() -> ForwardPass:
        ready = runner.prepared(ForwardPass, shape, None)
        values = np.random.default_rng(0).random(shape.size, np.float32) if x is None else x[: shape.n]
        runner.device.write(ready.input, values)
        ready.plan.run()
        ready.read()
        return ready

    return runner.attempt(prepare)


def stage_timings(runner: Runner, shape: Shape) -> list[StageTiming]:
    stages = _ready_pass(runner, shape._replace(n=runner.largest_batch(shape))).plan.stages
    return list(map(_timing, stages, stage_seconds(runner.device, stages)))


def stage_seconds(device: Device, stages: Sequence[Stage], repeats: int = 5) -> list[float]:
    """Each stage's time by the device's clock. The whole network runs, so that caches behave as in real use."""
    seconds = iter(device.time([call for stage in stages for call in stage.calls], repeats))
    return [sum(next(seconds) for _ in stage.calls) for stage in stages]


def _timing(stage: Stage, seconds: float) -> StageTiming:
    site, per_nanosecond = stage.step.site, 1e-9 / max(seconds, 1e-9)
    moved = sum(each.shape.size * np.dtype(each.dtype).itemsize for each in (*site.inputs, site.output))
    variant = repr(stage.choice.job.variant)
    rates = site.operations * per_nanosecond, moved * per_nanosecond
    return StageTiming(stage.step.label, variant, len(stage.calls), seconds * 1e3, *rates)
