"""Pictures to boxes. The device resizes, runs and thresholds; the host suppresses the candidates that come back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from darkcl.device.device import Event
from darkcl.graph.core import Array, Shape, Tensor
from darkcl.graph.ops.decode import CANDIDATE, Decode
from darkcl.inference.executor import Job
from darkcl.inference.recurrent import StateBuffers
from darkcl.inference.runner import Runner
from darkcl.inference.upload import Crops, Uploader
from darkcl.runtime.flags import flagged_error
from darkcl.vision.geometry import Fit
from darkcl.vision.images import Pixels
from darkcl.vision.nms import suppress
from darkcl.vision.results import Detections

_CANDIDATES_PER_PICTURE = 8192  # The device's list of candidates starts this long, and grows if it overflows.
_READ_PER_PICTURE = 512  # This many are read back before their number is known. More need a second read.


@dataclass
class _Staging:
    """The host memory of one batch. With two, one batch is filled while the device works on the other."""

    uploader: Uploader
    readback: Array  # A row for the FP16 overflow flag, then the first rows of Decode's output.


@dataclass
class _Enqueued:
    """A batch that the device has been given."""

    staging: _Staging
    rows_read: int
    reads: list[Event]


class DetectionPass:
    """The plans that turn one batch of pictures into candidate boxes."""

    def __init__(self, runner: Runner, shape: Shape) -> None:
        self._device, self._shape, self._can_overflow = runner.device, shape, runner.precision.can_overflow
        self._make_plan(runner, _CANDIDATES_PER_PICTURE * shape.n, 0.5)

    def _make_plan(self, runner: Runner, capacity: int, hier: float) -> None:
        lowered, threshold = runner.model.lower(self._shape, hier), Tensor(Shape(1, 1, 1, 1))
        lowered.graph.label = "decode"
        decode = Decode(tuple(head.coding for head in lowered.heads), capacity)
        found = lowered.graph.add(decode, threshold, *(head.source for head in lowered.heads))
        plan = runner.plan(lowered.graph, [found, *(state.after for state in lowered.states)])
        states = StateBuffers(runner.states, runner.device, plan, lowered)
        # Nothing after this line allocates, so a lack of memory leaves the earlier plan whole.
        self.plan, self._states, self.distance_power = plan, states, lowered.heads[-1].distance_power
        self._hier, self._capacity = hier if lowered.uses_hier else None, capacity
        self._input, self._found, self._threshold_buffer = map(plan.buffer, (lowered.input, found, threshold))
        self._threshold: float | None = None
        self._latest: _Enqueued | None = None
        self._idle: list[_Staging] = []

    def reserve(self, runner: Runner) -> None:
        """Have staging memory ready for one more batch."""
        if not self._idle:
            uploader = Uploader(runner, self._shape, self._input)
            self._idle.append(_Staging(uploader, np.empty((0, len(CANDIDATE)), np.float32)))

    def enqueue(self, job: "DetectionJob", pictures: Sequence[Pixels] | Crops, fits: Sequence[Fit]) -> _Enqueued:
        """Enqueue all of a batch's work, and return without waiting."""
        if self._hier not in (None, job.hier):
            self._make_plan(job.runner, self._capacity, job.hier)
        if job.threshold != self._threshold:
            self._threshold = None  # Unknown, until the write has succeeded.
            self._device.write(self._threshold_buffer, np.array([job.threshold], np.float32))
            self._threshold, self._expected = job.threshold, _READ_PER_PICTURE * self._shape.n
        self.reserve(job.runner)
        staging, rows = self._idle.pop(), min(self._expected, self._capacity)
        if len(staging.readback) < 2 + rows:
            memory = self._device.staging((2 + rows) * 4 * len(CANDIDATE))
            staging.readback = memory.view(np.float32).reshape(2 + rows, -1)
        staging.uploader.send(job.runner, pictures, fits, self._latest is not None)
        self._states.upload()
        self.plan.run()
        reads = (
            [self._device.read(self.plan.overflow, staging.readback[0, :1], wait=False)] if self._can_overflow else []
        )
        reads.append(self._device.read(self._found, staging.readback[1 : 2 + rows], wait=False))
        self._device.flush()
        self._latest = _Enqueued(staging, rows, reads)
        return self._latest

    def collect(self, job: "DetectionJob", batch: _Enqueued) -> Array | None:
        """Rows of CANDIDATE, sorted by picture, box and class. None if some were lost, and the batch must run again."""
        self._device.wait(batch.reads[-1])
        is_latest, table = batch is self._latest, batch.staging.readback[1:]
        self._latest = None if is_latest else self._latest
        if batch.staging.uploader.into is not self._input:
            return None  # It ran in a plan that has since been replaced.
        overflowed, count = batch.staging.readback[:2, 0].view(np.int32).tolist()
        self._idle.append(batch.staging)
        if self._can_overflow and overflowed:
            raise flagged_error(self._device, self.plan)
        if count > self._capacity:
            self._make_plan(job.runner, count * 3 // 2, job.hier)
            return None
        if count > batch.rows_read:
            self._expected = 2 * count
            if not is_latest:
                return None  # A later batch has overwritten the rest on the device.
            self._device.read(self._found, table := np.empty((1 + count, len(CANDIDATE)), np.float32))
        self._states.download()
        rows = table[1 : 1 + count]
        ordered: Array = rows[np.lexsort(rows[:, 5:].T)]
        return ordered


@dataclass(frozen=True)
class DetectionJob(Job[Detections]):
    threshold: float
    nms: float
    hier: float
    class_ids: tuple[int, ...] | None  # None keeps every class.
    agnostic: bool

    def _pass(self) -> DetectionPass:
        return self.runner.prepared(DetectionPass, self.shape)

    def prepare(self) -> None:
        self.runner.attempt(lambda: self._pass().reserve(self.runner))

    def start(self, pictures: Sequence[Pixels], overlap: bool) -> Callable[[], list[Detections]]:
        return self.start_fitted(pictures, self.fits(pictures), overlap)

    def start_fitted(
        self, pictures: Sequence[Pixels] | Crops, fits: Sequence[Fit], overlap: bool
    ) -> Callable[[], list[Detections]]:
        started = [self.runner.attempt(lambda: self._pass().enqueue(self, pictures, fits))] if overlap else []

        def candidates() -> tuple[Array, float | None]:
            rows = None
            while rows is None:
                ready = self._pass()
                rows = ready.collect(self, started.pop() if started else ready.enqueue(self, pictures, fits))
            return rows, ready.distance_power

        return lambda: self._suppressed(fits, *self.runner.attempt(candidates))

    def _suppressed(self, fits: Sequence[Fit], rows: Array, distance_power: float | None) -> list[Detections]:
        if self.class_ids is not None:
            rows = rows[np.isin(rows[:, 5], self.class_ids)]
        bounds = np.searchsorted(rows[:, 7], np.arange(len(fits) + 1)).tolist()
        results = []
        for placed, start, stop in zip(fits, bounds, bounds[1:], strict=False):
            own = rows[start:stop]
            boxes, scores, classes = placed.to_picture(own[:, :4]), own[:, 4], own[:, 5].astype(np.int64)
            groups = np.zeros_like(classes) if self.agnostic else classes
            kept = suppress(boxes, scores, groups, self.nms, distance_power)
            labels = [self.names[class_id] for class_id in classes[kept].tolist()]
            results.append(Detections(boxes[kept], scores[kept], classes[kept], labels, placed.picture))
        return results
