"""Pictures to boxes. The device resizes, runs and thresholds; only the candidates come back to be suppressed."""

from collections.abc import Sequence

import numpy as np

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


class DetectionPass:
    def __init__(self, runner: Runner, shape: Shape) -> None:
        self._device, self._shape, self._half = runner.device, shape, runner.half
        self._host = (
            self._device.staging(32 * (2 + _READ_AT_FIRST * shape.n)).view(np.float32).reshape(-1, len(CANDIDATE))
        )
        self._make_plan(runner, _ROOM_FOR_EACH_PICTURE * shape.n, runner.model.settings.hier)

    def _make_plan(self, runner: Runner, capacity: int, hier: float) -> None:
        lowered, threshold = runner.model.lower(self._shape, hier), Tensor(Shape(1, 1, 1, 1))
        lowered.graph.label = "decode"
        decode = Decode(tuple(head.coding for head in lowered.heads), capacity)
        found = lowered.graph.add(decode, threshold, *(head.source for head in lowered.heads))
        self.plan = runner.plan(lowered.graph, [found, *(state.after for state in lowered.states)])
        self._states = StateBuffers(runner.sequences, runner.device, self.plan, lowered)
        self._hier = hier if lowered.tree else None
        self._capacity, self._found, self._threshold_buffer = (
            capacity,
            self.plan.buffer(found),
            self.plan.buffer(threshold),
        )
        self._threshold: float | None = None
        self._uploader = Uploader(runner, self._shape, self.plan.buffer(lowered.input))

    def candidates(
        self, runner: Runner, pictures: Sequence[Pixels], fits: Sequence[Fit], threshold: float, hier: float = 0.5
    ) -> Array:
        """Rows of CANDIDATE, by picture, box and class."""
        if self._hier not in (None, hier):
            self._make_plan(runner, self._capacity, hier)
        if threshold != self._threshold:
            self._device.write(self._threshold_buffer, np.array([threshold], np.float32))
            self._threshold = threshold
        self._uploader.send(runner, pictures, fits)
        self._states.recall()
        self.plan.run()
        flag, table = self._host[0, :1].view(np.int32), self._host[1:]
        _flag_read = self._half and self._device.read(self.plan.overflow, flag, wait=False)
        self._device.read(self._found, table)
        if self._half and flag[0]:
            raise OverflowError
        count = int(table[0].view(np.int32)[0])
        if count > self._capacity:
            self._make_plan(runner, count * 3 // 2, hier)
            return self.candidates(runner, pictures, fits, threshold, hier)
        self._states.keep()
        if count >= len(table):
            self._device.read(self._found, table := np.empty((1 + count, len(CANDIDATE)), np.float32))
        rows = table[1 : 1 + count]
        ordered: Array = rows[np.lexsort(rows[:, 5:].T)]
        return ordered


def detect(
    runner: Runner,
    shape: Shape,
    pictures: Sequence[Pixels],
    mode: Mode,
    threshold: float,
    nms: float,
    names: Sequence[str],
    hier: float = 0.5,
) -> list[Detections]:
    """At most `shape.n` pictures, in one pass."""
    fits = [fit((pixels.shape[1], pixels.shape[0]), (shape.w, shape.h), mode) for pixels in pictures]
    rows = runner.attempt(
        lambda: runner.prepared(DetectionPass, shape).candidates(runner, pictures, fits, threshold, hier)
    )
    bounds = np.searchsorted(rows[:, 7], np.arange(len(fits) + 1)).tolist()
    results = []
    for placed, start, stop in zip(fits, bounds, bounds[1:], strict=False):
        own = rows[start:stop]
        boxes, scores, classes = placed.to_picture(own[:, :4]), own[:, 4], own[:, 5].astype(np.int64)
        kept = suppress(boxes, scores, classes, nms, runner.model.native.heads[-1].distance_power)
        labels = [names[class_id] for class_id in classes[kept].tolist()]
        results.append(Detections(boxes[kept], scores[kept], classes[kept], labels, placed.picture))
    return results
