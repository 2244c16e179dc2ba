"""Add up the ranks' deltas a bucket at a time, while the device works out those of earlier layers."""

from collections.abc import Callable

import numpy as np

from darkcl.device.device import Buffer, Device, Event
from darkcl.graph.core import Array, Tensor
from darkcl.ranks.team import Team
from darkcl.runtime.plan import Plan
from darkcl.training.layout import Store

_MOST_BUCKETS = 16
_LEAST_VALUES = 1 << 18  # A smaller message costs little less.


def spans_of(learnt: Store) -> list[range]:
    """Whole arrays, from the last layer to the first. Ranks with unlike kernels still agree on these."""
    stop = learnt.shape.size
    least, spans = max(_LEAST_VALUES, stop // _MOST_BUCKETS), []
    for entry in reversed(learnt.entries):
        if stop - entry.part.start >= least or entry is learnt.entries[0]:
            spans.append(range(entry.part.start, stop))
            stop = entry.part.start
    return spans


class Buckets:
    def __init__(self, team: Team, device: Device, spans: list[range], deltas: Buffer) -> None:
        self._team, self._device, self._spans, self._deltas = team, device, spans, deltas
        self._host = device.staging(deltas.size).view(np.float32)
        self._reads: list[Event] = []
        self._writes: list[Event] = []

    def run(self, plan: Plan, made: Tensor, gather: Callable[[range], None]) -> None:
        """Enqueue a plan, with each bucket's way to the host as soon as the plan has done with that span of `made`."""
        done, self._reads = 0, []
        for span in self._spans:
            ready = max(done, plan.stages_until_done(made, span))
            plan.run_stages(done, ready)
            gather(span)
            self._reads.append(self._device.read(self._deltas, self._values(span), 4 * span.start, wait=False))
            self._device.flush()
            done = ready
        plan.run_stages(done, len(plan.stages))

    def add_up(self) -> None:
        """The device's next work finds the sums in place."""
        # Ranks that share a CPU would add on the very cores that compute, each waiting for the others' time slices.
        if self._device.target.kind == "CPU" and self._team.sharing_device > 1:
            self._device.wait(self._reads[-1])
        self._writes = []
        for span, read in zip(self._spans, self._reads, strict=True):
            self._device.wait(read)
            self._team.add_up(values := self._values(span))
            self._writes.append(self._device.write(self._deltas, values, wait=False, offset=4 * span.start))
            self._device.flush()

    def _values(self, span: range) -> Array:
        return self._host[span.start : span.stop]
