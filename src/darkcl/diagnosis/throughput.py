"""Measure how fast a device multiplies, so that a driver that compiles for the wrong processor shows."""

from time import perf_counter

import numpy as np

from darkcl.device.device import Call, Device
from darkcl.graph.core import Shape
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.window import Window
from darkcl.kernels.launch import OUTPUT, Site, dense
from darkcl.runtime.engine import engine_for
from darkcl.runtime.trial import Trial

_SIZES = ((8, 64), (16, 128), (32, 256), (64, 512), (128, 1024))  # The side of the picture, and its channels.
_LONG_ENOUGH_SECONDS = 0.005
_REPEATS = 5


def gflops(device: Device) -> float:
    """The FP32 rate of a 1x1 convolution, which is a plain matrix product. Faster devices get larger ones."""
    engine, rng, rate = engine_for(device), np.random.default_rng(0), 0.0
    for side, channels in _SIZES:
        shapes = Shape(1, side, side, channels), Shape(channels, 1, 1, channels), Shape(1, 1, 1, channels)
        if rate and 4 * shapes[0].size > min(device.target.largest_buffer, device.free_memory // 4) // 2:
            break
        inputs = tuple(dense(slot, shape) for slot, shape in enumerate(shapes))
        site = Site(Conv(Window((1, 1))), inputs, dense(OUTPUT, shapes[0]))
        choice = engine.choose([site], lambda site: None)[site]
        trial = Trial(device, site, [rng.random(shape, np.float32) for shape in shapes])
        calls = trial.calls(choice.launches, choice.checked.programs, choice.checked.single_items)
        seconds = _least_seconds(device, calls)
        rate = site.operations / seconds / 1e9
        if seconds >= _LONG_ENOUGH_SECONDS:
            break
    return rate


def _least_seconds(device: Device, calls: list[Call]) -> float:
    """By the host's clock, because some drivers do not really time their events."""
    times = []
    for _ in range(_REPEATS):
        start = perf_counter()
        device.run(calls)
        device.finish()
        times.append(perf_counter() - start)
    return min(times)
