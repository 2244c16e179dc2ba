"""`darkcl.tune`."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from darkcl.errors import UsageError
from darkcl.formats.files import file_errors
from darkcl.inference.search import Search
from darkcl.inference.timing import resident_forward
from darkcl.network import Network, predictor_of
from darkcl.performance.benchmarking import batch_shape
from darkcl.runtime import tuning


@dataclass(frozen=True)
class Tuning:
    """What a search found. Times are milliseconds for one forward pass."""

    device: str
    default_ms: float
    tuned_ms: float
    tried: int
    """How many of the candidate kernels there was time for."""
    candidates: int
    file: Path
    """Where the choices are stored."""


def tune(
    net: Network, batch: int = 1, *, seconds: float = 120, on_progress: Callable[[float, float], object] | None = None
) -> Tuning:
    """Find the fastest kernels for a network on its device, and store them. This network and later ones use them.

    The result holds for this batch, size and precision. The search takes about `seconds` at most, and calls
    `on_progress` with the seconds spent and the seconds allowed.
    """
    runner, shape = predictor_of(net).runner, batch_shape(net, batch)
    if not isinstance(seconds, numbers.Real) or not seconds > 0:
        raise UsageError(f"seconds must be a number above 0, not {seconds!r}")
    target, report = runner.device.target, on_progress or (lambda spent, allowed: None)
    path = tuning.tuning_file(target)
    with file_errors("write", path):  # If the file cannot be written, fail before the search.
        tuning.store_choices(target, tuning.read_choices(target))
    shape = shape._replace(n=runner.largest_batch(shape))
    resident_forward(runner, shape)  # One pass shows whether FP16 overflows, and which kernels fail to launch.
    runner.release()
    report(0, seconds)
    outcome = Search(runner, shape).run(seconds, lambda spent: report(spent, seconds))
    with file_errors("write", path):
        tuning.store_choices(target, outcome.choices)
    return Tuning(net.device, outcome.default_ms, outcome.tuned_ms, outcome.tried, outcome.candidates, path)
