"""One model on one device: its plans, and how to carry on when one of them cannot run."""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, TypeVar, get_args

from darkcl.device.device import Buffer, Device, LaunchError, OutOfMemoryError
from darkcl.device.target import MIB, Family
from darkcl.errors import DarkclWarning, UsageError
from darkcl.graph.core import Graph, Shape, Tensor
from darkcl.graph.fusion import fuse
from darkcl.inference.sequences import Sequences
from darkcl.layers.model import Model
from darkcl.runtime.engine import engine_for
from darkcl.runtime.placement import place
from darkcl.runtime.plan import MOST_ELEMENTS, Constants, Plan, footprint
from darkcl.runtime.tuning import stored_choices

T = TypeVar("T")

Precision = Literal["fp32", "fp16"]

_MOST_PLANS = 8
_CPU_ACTIVATIONS = 32 * MIB  # A larger batch would only push a CPU's work out of its cache.


class Runner:
    def __init__(self, model: Model, device: Device, precision: Precision = "fp32") -> None:
        if precision not in get_args(Precision):
            raise UsageError(f"precision must be 'fp32' or 'fp16', not {precision!r}")
        self.model, self.device = model, device
        self.half = precision == "fp16" and device.target.family == Family.GPU
        if precision == "fp16" and not self.half:
            warnings.warn(
                f"FP16 gains nothing on {device.target.name}, so this runs in FP32", DarkclWarning, stacklevel=3
            )
        self.sequences = Sequences()
        self._constants: Constants = Constants()
        self._prepared: OrderedDict[Hashable, Any] = OrderedDict()
        self._batches: dict[Shape, int] = {}
        self._lock = threading.RLock()

    def plan(self, graph: Graph, outputs: Sequence[Tensor], given: Mapping[Tensor, Buffer] | None = None) -> Plan:
        engine = engine_for(self.device)
        return Plan(engine, graph.nodes, outputs, self._constants, self.half, given, stored_choices(engine.target))

    def prepared(self, kind: Callable[..., T], *options: Hashable) -> T:
        """`kind(self, *options)`, made once. Call it inside `attempt`."""
        key = (kind, *options)
        if key not in self._prepared:
            self._prepared[key] = kind(self, *options)
            if len(self._prepared) > _MOST_PLANS:
                self._prepared.popitem(last=False)
        self._prepared.move_to_end(key)
        result: T = self._prepared[key]
        return result

    def attempt(self, work: Callable[[], T]) -> T:
        """Do the work alone, and again with new plans for as long as a failure has a remedy."""
        with self._lock:
            while True:
                had_plans = bool(self._prepared)
                try:
                    with self.sequences.step():
                        return work()
                except LaunchError as error:
                    engine_for(self.device).reject(error)
                except OutOfMemoryError:
                    if not had_plans:
                        raise
                except OverflowError:
                    if not self.half:
                        raise
                    self.half = False
                    message = f"{self.model.origin} has values too large for FP16, so it runs in FP32 from now on"
                    warnings.warn(message, DarkclWarning, stacklevel=3)
                self.device.finish()
                self.release()

    def release(self) -> None:
        """Free the plans, and with them all device memory."""
        with self._lock:
            self._prepared.clear()

    def reset(self) -> None:
        with self._lock:
            self.sequences.forget()

    def largest_batch(self, shape: Shape) -> int:
        """How many of `shape.n` pictures to run at once. A recurrent network sees them one after another."""
        return 1 if self.model.native.states else self.fitting_batch(shape)

    def fitting_batch(self, shape: Shape) -> int:
        """How many of `shape.n` independent rows to run at once."""
        if shape.n == 1:
            return 1
        single = shape._replace(n=1)
        if single not in self._batches:
            lowered, target = self.model.lower(single), self.device.target
            outputs = [lowered.planar(layer) for layer in lowered.results] + [each.after for each in lowered.states]
            total, largest = footprint(place(fuse(lowered.graph.nodes, outputs), outputs, self.half))
            # Half of what the weights leave; the rest is for variants' workspaces and wider layouts.
            room = (target.memory - 8 * lowered.parameter_count) // 2
            room = min(room, _CPU_ACTIVATIONS) if target.family == Family.CPU else room
            self._batches[single] = max(1, min(room // total, min(target.largest_buffer, 2 * MOST_ELEMENTS) // largest))
        return min(shape.n, self._batches[single])
