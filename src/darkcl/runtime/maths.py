"""Measure the driver's built-in maths, so that our own versions can replace what is wrong."""

import json
from dataclasses import replace

import numpy as np

from darkcl.device import cache
from darkcl.device.device import Device
from darkcl.device.target import Family, Quirk
from darkcl.errors import DeviceError
from darkcl.graph.core import Shape
from darkcl.graph.expression import Pointwise, apply, operand, where_positive
from darkcl.kernels.launch import OUTPUT, Site, dense
from darkcl.kernels.pointwise import Elementwise
from darkcl.kernels.source import BUILT_INS, OWN_MATHS_FAMILIES
from darkcl.runtime.trial import Trial, sources
from darkcl.runtime.workers import NoWorkerError, Worker, WorkerDiedError

LARGEST_ERROR = 1e-5  # Relative. The embedded profile allows about 5e-7, and NVIDIA's exp drifts to 4e-6 near 87.

_FORMAT = 1
_POINTS = 512
_UNUSABLE = dict.fromkeys(BUILT_INS, 1.0)


def maths_errors(device: Device, own: bool = False) -> dict[str, float]:
    """The largest relative error of each of BUILT_INS: the driver's, or with `own`, ours. 1 if they cannot be run."""
    if Quirk.COMPILER_MAY_ABORT not in device.target.quirks:
        return _measure(device, own)
    worker = Worker(device)
    try:
        return worker.call(_measure, own)
    except WorkerDiedError:
        return _UNUSABLE
    except NoWorkerError:
        return _measure(device, own)
    finally:
        worker.stop()


def _measure(device: Device, own: bool) -> dict[str, float]:
    target = replace(device.target, family=Family.PLAIN, own_maths=frozenset(BUILT_INS if own else ()))
    # One program measures all three; its last input says which.
    power, positive, which = operand(0), operand(1), operand(2)
    not_exp = where_positive(which - 1.5, apply("sqrt", positive), apply("log", positive))
    op = Pointwise(where_positive(which - 0.5, not_exp, apply("exp", power)))
    exponents = np.concatenate([np.linspace(-80, 80, _POINTS // 2), np.linspace(-3, 3, _POINTS // 2)])
    arrays = [exponents, np.exp(exponents), np.arange(3)[:, None]]
    arrays = [np.array(array, np.float32, ndmin=4) for array in arrays]
    inputs = tuple(dense(slot, Shape(*array.shape)) for slot, array in enumerate(arrays))
    site = Site(op, inputs, dense(OUTPUT, Shape(1, 1, 3, _POINTS)))
    launches = Elementwise(1).launches(site, target)
    try:
        trial = Trial(device, site, arrays)
        programs = {digest: device.build(text) for digest, text in sources(launches).items()}
        got = trial.output(trial.calls(launches, programs, single_items=True))
    except DeviceError:
        return _UNUSABLE
    expected = op.evaluate(*(array.astype(np.float64) for array in arrays))
    errors = np.nan_to_num(abs(got / expected - 1), nan=1, posinf=1).max(axis=3).ravel()
    return dict(zip(BUILT_INS, errors.tolist(), strict=True))


def wrong_built_ins(device: Device) -> frozenset[str]:
    if device.target.family in OWN_MATHS_FAMILIES:
        return frozenset()  # Their kernels never call them.
    name = f"maths-{_FORMAT}/{cache.digest(*device.target.identity, *BUILT_INS)}"
    if (known := cache.recall(name)) is not None:
        errors = json.loads(known)
    elif (errors := maths_errors(device)) != _UNUSABLE:
        cache.remember(name, json.dumps(errors).encode())
    return frozenset(function for function, error in errors.items() if error > LARGEST_ERROR)
