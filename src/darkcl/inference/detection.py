"""Pictures to boxes. The device resizes, runs and thresholds; only the candidates come back to be suppressed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from darkcl.device.device import Event
from darkcl.device.target import Family
from darkcl.graph.core import Array, Shape, Tensor
from darkcl.graph.pictures import CANDIDATE, Decode
from darkcl.inference.runner import Runner
from darkcl.inference.sequences import StateBuffers
from darkcl.inference.upload import Uploader
from darkcl.vision.geometry import Fit, Mode, fit
from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections
from darkcl.vision.suppression import suppress

_ROOM_FOR_EACH_PICTURE = 8192  # Candidates. The list grows if a low threshold fills it.
_READ_AT_FIRST = 512


@dataclass(frozen=True)
class Request:
    mode: Mode
    threshold: float
    nms: float
    hier: float
    names: Sequence[str]


@dataclass
class _Lane:
    """The memory of one batch on its way through the device, so that the next can be made ready beside it."""

    uploader: Uploader
    host: Array  # A row for the overflow flag, then the start of Decode's output.


@dataclass
class _Flight:
    lane: _Lane
    rows_read: int
    reads: list[Event]


class DetectionPass:
    def __init__(self, runner: Runner, shape: Shape) -> None:
        self._device, self._shape, self._half = runner.device, shape, runner.half
        self._make_plan(runner, _ROOM_FOR_EACH_PICTURE * shape.n, runner.model.settings.hier)

    def _make_plan(self, runner: Runner, capacity: int, hier: float) -> None:
        lowered, threshold = runner.model.lower(self._shape, hier), Tensor(Shape(1, 1, 1, 1))
        lowered.graph.label = "decode"
        decode = Decode(tuple(head.coding for head in lowered.heads), capacity)
        found = lowered.graph.add(decode, threshold, *(head.source for head in lowered.heads))
        self.plan = runner.plan(lowered.graph, [found, *(state.after for state in lowered.states)])
        self._states = StateBuffers(runner.sequences, runner.device, self.plan, lowered)
        self._hier, self._capacity = hier if lowered.tree else None, capacity
        self._input, self._found, self._threshold_buffer = map(self.plan.buffer, (lowered.input, found, threshold))
        self._threshold: float | None = None
        self._latest: _Flight | None = None
        self._idle = [self._new_lane(runner)]

    def _new_lane(self, runner: Runner) -> _Lane:
        return _Lane(Uploader(runner, self._shape, self._input), np.empty((0, len(CANDIDATE)), np.float32))

    def start(self, runner: Runner, pictures: Sequence[Pixels], fits: Sequence[Fit], request: Request) -> _Flight:
        """Enqueue all of a batch's work, and return without waiting."""
        if self._hier not in (None, request.hier):
            self._make_plan(runner, self._capacity, request.hier)
        if request.threshold != self._threshold:
            self._device.write(self._threshold_buffer, np.array([request.threshold], np.float32))
            self._threshold, self._expected = request.threshold, _READ_AT_FIRST * self._shape.n
        lane, rows = self._idle.pop() if self._idle else self._new_lane(runner), min(self._expected, self._capacity)
        if len(lane.host) < 2 + rows:
            lane.host = self._device.staging((2 + rows) * 4 * len(CANDIDATE)).view(np.float32).reshape(2 + rows, -1)
        lane.uploader.send(runner, pictures, fits, self._latest is not None)
        self._states.recall()
        self.plan.run()
        reads = [self._device.read(self.plan.overflow, lane.host[0, :1], wait=False)] if self._half else []
        reads.append(self._device.read(self._found, lane.host[1 : 2 + rows], wait=False))
        self._device.flush()
        self._latest = _Flight(lane, rows, reads)
        return self._latest

    def finish(self, runner: Runner, flight: _Flight, request: Request) -> Array | None:
        """Rows of CANDIDATE, by picture, box and class. None if some were lost, and the batch must run again."""
        self._device.wait(flight.reads[-1])
        is_latest, table = flight is self._latest, flight.lane.host[1:]
        self._latest = None if is_latest else self._latest
        if flight.lane.uploader.into is not self._input:
            return None  # It ran in a plan that has been given up since.
        self._idle.append(flight.lane)
        overflowed, count = flight.lane.host[:2, 0].view(np.int32).tolist()
        if self._half and overflowed:
            raise OverflowError
        if count > self._capacity:
            self._make_plan(runner, count * 3 // 2, request.hier)
            return None
        if count > flight.rows_read:
            self._expected = 2 * count
            if not is_latest:
                return None
            self._device.read(self._found, table := np.empty((1 + count, len(CANDIDATE)), np.float32))
        self._states.keep()
        rows = table[1 : 1 + count]
        ordered: Array = rows[np.lexsort(rows[:, 5:].T)]
        return ordered


class _Batch:
    """At most `shape.n` pictures, which go through the device in one pass."""

    def __init__(self, runner: Runner, shape: Shape, pictures: Sequence[Pixels], request: Request) -> None:
        self._runner, self._shape, self._pictures, self._request = runner, shape, pictures, request
        self._fits = [fit((each.shape[1], each.shape[0]), (shape.w, shape.h), request.mode) for each in pictures]
        self._flight: _Flight | None = None

    def start(self) -> None:
        ready = self._runner.prepared(DetectionPass, self._shape)
        self._flight = ready.start(self._runner, self._pictures, self._fits, self._request)

    def _candidates(self) -> Array:
        while True:
            if not self._flight:
                self.start()
            flight, self._flight = self._flight, None
            assert flight
            ready = self._runner.prepared(DetectionPass, self._shape)
            if (rows := ready.finish(self._runner, flight, self._request)) is not None:
                return rows

    def detections(self) -> list[Detections]:
        rows, request = self._runner.attempt(self._candidates), self._request
        bounds = np.searchsorted(rows[:, 7], np.arange(len(self._fits) + 1)).tolist()
        results = []
        for placed, start, stop in zip(self._fits, bounds, bounds[1:], strict=False):
            own = rows[start:stop]
            boxes, scores, classes = placed.to_picture(own[:, :4]), own[:, 4], own[:, 5].astype(np.int64)
            kept = suppress(boxes, scores, classes, request.nms, self._runner.model.native.heads[-1].distance_power)
            labels = [request.names[class_id] for class_id in classes[kept].tolist()]
            results.append(Detections(boxes[kept], scores[kept], classes[kept], labels, placed.picture))
        return results


def detect(runner: Runner, shape: Shape, batches: Iterable[Sequence[Pixels]], request: Request) -> Iterator[Detections]:
    """While a GPU runs one batch, the host suppresses the one before and sends the one after."""
    # A CPU has no idle cores for that, and a recurrent network's batches must not run twice.
    overlaps = runner.device.target.family == Family.GPU and not runner.model.native.states
    earlier = None
    for batch in map(partial(_Batch, runner, shape, request=request), batches):
        if overlaps:
            runner.attempt(batch.start)
        if earlier:
            yield from earlier.detections()
        earlier = batch
    if earlier:
        yield from earlier.detections()
