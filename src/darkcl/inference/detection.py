"""Pictures to boxes. The device resizes, runs and thresholds. A GPU also suppresses; otherwise the host does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from darkcl.device.device import Event
from darkcl.errors import UsageError
from darkcl.graph.core import Array, Shape, Tensor
from darkcl.graph.ops.decode import CANDIDATE, Decode, candidates_of, in_order
from darkcl.graph.ops.suppression import SuppressCandidates
from darkcl.inference.executor import Job
from darkcl.inference.first_run import tune_first_run
from darkcl.inference.masks import MaskProduct
from darkcl.inference.recurrent import StateBuffers
from darkcl.inference.runner import Runner
from darkcl.inference.staged import StagedRun
from darkcl.inference.suppression import DeviceSuppression, can_suppress
from darkcl.inference.upload import Crops, Uploader
from darkcl.model import PROTOTYPES, ROWS, Head, Lowered
from darkcl.runtime.flags import flagged_error
from darkcl.vision.geometry import Fit, to_xyxy
from darkcl.vision.images import Pixels
from darkcl.vision.masks import Mask
from darkcl.vision.nms import suppress
from darkcl.vision.results import Detections
from darkcl.vision.rotated import corners_of, suppress_rotated

_USUAL_HIER = 0.5
_HIGHEST_SCORE = 1.5  # A quantised model may round a confidence of 1 upward.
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
    suppression: DeviceSuppression | None


class Candidates(NamedTuple):
    rows: Array  # Of CANDIDATE, sorted by picture, box and class.
    settled: int = 0  # A picture with at most this many rows has been through NMS, and its rows are best first.


class DetectionPass:
    """The plans that turn one batch of pictures into candidate boxes."""

    def __init__(self, runner: Runner, shape: Shape, lowered: Lowered) -> None:
        self._device, self._shape, self._can_overflow = runner.device, shape, runner.precision.can_overflow
        self._make_plan(runner, _CANDIDATES_PER_PICTURE * shape.n, _USUAL_HIER, lowered)

    def _make_plan(self, runner: Runner, capacity: int, hier: float, lowered: Lowered | None = None) -> None:
        lowered, threshold = lowered or runner.model.lower(self._shape, hier), Tensor(Shape(1, 1, 1, 1))
        lowered.graph.label = "decode"
        decode = Decode(tuple(head.coding for head in lowered.heads), capacity)
        found = lowered.graph.add(decode, threshold, *(head.source for head in lowered.heads))
        prototypes = lowered.prototypes
        kept = [*(state.after for state in lowered.states), *([prototypes.tensor] if prototypes else [])]
        plan = runner.plan(lowered.graph, [found, *kept])
        masks = MaskProduct(runner, plan.buffer(prototypes.tensor), prototypes.shape) if prototypes else None
        states = StateBuffers(runner.states, runner.device, plan, lowered)
        op, suppression = SuppressCandidates(self._shape.n, lowered.heads[-1].distance_power), None
        if runner.model.task != "obb" and can_suppress(runner, op, found.shape):
            suppression = DeviceSuppression(runner, op, found.shape, plan.buffer(found))
        # Nothing after this line allocates, so a lack of memory leaves the earlier plan whole.
        self.plan, self._states, self.head, self.masks = plan, states, lowered.heads[-1], masks
        self._columns, self._suppression = decode.columns, suppression
        self._hier, self._capacity = hier if lowered.uses_hier else None, capacity
        self._input, self._found, self._threshold_buffer = map(plan.buffer, (lowered.input, found, threshold))
        self._threshold: float | None = None
        self._latest: _Enqueued | None = None
        self._idle: list[_Staging] = []

    def reserve(self, runner: Runner) -> None:
        """Have staging memory ready for one more batch."""
        if not self._idle:
            uploader = Uploader(runner, self._shape, self._input)
            self._idle.append(_Staging(uploader, np.empty((0, self._columns), np.float32)))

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
            memory = self._device.staging((2 + rows) * 4 * self._columns)
            staging.readback = memory.view(np.float32).reshape(2 + rows, -1)
        direct = job.pinned or self._shape.n == 1
        staging.uploader.send(job.runner, pictures, fits, beside=self._latest is not None, direct=direct)
        self._states.upload()
        self.plan.run()
        if suppression := self._suppression if job.device_may_suppress(self.head, fits) else None:
            suppression.enqueue(job.nms_limit(self.head), job.agnostic)
        reads = (
            [self._device.read(self.plan.overflow, staging.readback[0, :1], wait=False)] if self._can_overflow else []
        )
        listed = suppression.kept if suppression else self._found
        reads.append(self._device.read(listed, staging.readback[1 : 2 + rows], wait=False))
        self._device.flush()
        self._latest = _Enqueued(staging, rows, reads, suppression)
        return self._latest

    def collect(self, job: "DetectionJob", batch: _Enqueued) -> Candidates | None:
        """None if some were lost, and the batch must run again."""
        self._device.wait(batch.reads[-1])
        batch.staging.uploader.release_pictures()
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
            table = np.empty((1 + count, self._columns), np.float32)
            self._device.read(batch.suppression.kept if batch.suppression else self._found, table)
        self._states.download()
        if batch.suppression:
            return Candidates(batch.suppression.op.by_picture(table[1 : 1 + count]), batch.suppression.op.most)
        return Candidates(in_order(table[1 : 1 + count]))


class StagedDetectionPass:
    """For a model with NMS built in. Its few boxes reach the host in any case, so they are thresholded there."""

    def __init__(self, runner: Runner, shape: Shape, lowered: Lowered) -> None:
        self._run, self.head = StagedRun(runner, shape, lowered), lowered.heads[0]
        self.masks: MaskProduct | None = None

    def candidates(self, job: "DetectionJob", pictures: Sequence[Pixels] | Crops, fits: Sequence[Fit]) -> Array:
        rows, *prototypes = self._run.run(job.runner, pictures, fits, [ROWS, *[PROTOTYPES] * job.masks])
        for values in prototypes:
            if not self.masks:
                self._prototypes = job.runner.device.allocate(4 * values.size)
                self.masks = MaskProduct(job.runner, self._prototypes, values.shape)
            job.runner.device.write(self._prototypes, np.ascontiguousarray(values, np.float32))
        return in_order(candidates_of(self.head.coding, rows[:, None], job.threshold).astype(np.float32))


def _detection_pass(runner: Runner, shape: Shape) -> DetectionPass | StagedDetectionPass:
    lowered = runner.model.lower(shape, _USUAL_HIER)
    if lowered.stage:
        return StagedDetectionPass(runner, shape, lowered)
    ready = DetectionPass(runner, shape, lowered)
    if tune_first_run(runner, shape, ready.plan):
        del ready  # Its memory may be needed.
        return _detection_pass(runner, shape)
    return ready


@dataclass(frozen=True)
class DetectionJob(Job[Detections]):
    threshold: float
    nms: float
    hier: float
    class_ids: tuple[int, ...] | None  # None keeps every class.
    agnostic: bool
    masks: bool

    @cached_property
    def _name_of(self) -> Callable[[int], str]:
        # Numbers that stand in for names are made on demand.
        return self.names.__getitem__ if isinstance(self.names, list | tuple) else cache(self.names.__getitem__)

    @cached_property
    def _is_rotated(self) -> bool:
        return self.runner.model.task == "obb"

    def _pass(self) -> DetectionPass | StagedDetectionPass:
        return self.runner.prepared(_detection_pass, self.shape)

    def nms_limit(self, head: Head) -> float:
        return self.nms if head.needs_nms or self.agnostic else 0

    def device_may_suppress(self, head: Head, fits: Sequence[Fit]) -> bool:
        """The device knows neither which classes are wanted, nor the picture's shape, which DIoU depends on."""
        if self.agnostic and self.class_ids is not None:
            return False
        return head.distance_power is None or all(each.resized == each.canvas for each in fits)

    def prepare(self) -> None:
        self.runner.attempt(
            lambda: ready.reserve(self.runner) if isinstance(ready := self._pass(), DetectionPass) else None
        )

    def start(self, pictures: Sequence[Pixels], overlap: bool) -> Callable[[], list[Detections]]:
        return self.start_fitted(pictures, self.fits(pictures), overlap)

    def start_fitted(
        self, pictures: Sequence[Pixels] | Crops, fits: Sequence[Fit], overlap: bool
    ) -> Callable[[], list[Detections]]:
        def enqueue() -> list[_Enqueued]:
            return [ready.enqueue(self, pictures, fits)] if isinstance(ready := self._pass(), DetectionPass) else []

        started = self.runner.attempt(enqueue) if overlap and not self.masks else []

        def candidates() -> tuple[Candidates, Head, MaskProduct | None]:
            found = None
            while found is None:
                if isinstance(ready := self._pass(), StagedDetectionPass):
                    found = Candidates(ready.candidates(self, pictures, fits))
                else:
                    found = ready.collect(self, started.pop() if started else ready.enqueue(self, pictures, fits))
            return found, ready.head, ready.masks if self.masks else None

        if self.masks:  # No other batch may run until the masks have been made from this one's prototypes.
            return lambda: self.runner.attempt(lambda: self._suppressed(fits, *candidates()))
        return lambda: self._suppressed(fits, *self.runner.attempt(candidates))

    def _suppressed(
        self, fits: Sequence[Fit], candidates: Candidates, head: Head, masks: MaskProduct | None
    ) -> list[Detections]:
        rows = candidates.rows
        if head.coding.boxes != "cell" and (score := rows[:, 4].max(initial=0)) > _HIGHEST_SCORE:
            raise UsageError(
                f"{self.runner.model.origin} gives a confidence of {score:.3g}, so its outputs do not mean what its "
                "layout says. Name another with layout= or -layout, or use `forward`"
            )
        bounds = rows[:, 7].searchsorted(np.arange(len(fits) + 1)).tolist()
        settled = [stop - start <= candidates.settled for start, stop in pairwise(bounds)]
        if self.class_ids is not None:
            rows = rows[np.isin(rows[:, 5], self.class_ids)]
            bounds = rows[:, 7].searchsorted(np.arange(len(fits) + 1)).tolist()
        if all(settled) and not (self._is_rotated or head.clipped or head.keypoints or masks):
            return self._split(rows, fits, bounds)
        results = []
        for picture, (placed, start, stop) in enumerate(zip(fits, bounds, bounds[1:], strict=False)):
            found, extras = self._best_of(rows[start:stop], placed, head, settled[picture])
            if masks:
                logits = zip(masks.logits(picture, extras), found.relative, strict=True)
                found = replace(found, mask_logits=[Mask.cut_from(each, box, placed) for each, box in logits])
            results.append(found)
        return results

    def _split(self, rows: Array, fits: Sequence[Fit], bounds: Sequence[int]) -> list[Detections]:
        """Each picture's share of plain boxes that have been through NMS. They are copies, so each can be freed."""
        boxes, scores, classes = rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64)
        labels = list(map(self._name_of, classes.tolist()))
        return [
            Detections(
                placed.to_picture(boxes[own].copy()),
                scores[own].copy(),
                classes[own].copy(),
                labels[own],
                placed.picture,
            )
            for placed, own in zip(fits, map(slice, bounds, bounds[1:]), strict=True)
        ]

    def _best_of(self, rows: Array, placed: Fit, head: Head, settled: bool) -> tuple[Detections, Array]:
        """What is left of one picture's candidates after NMS, and its extra channels."""
        boxes, scores, classes = placed.to_picture(rows[:, :4]), rows[:, 4], rows[:, 5].astype(np.int64)
        groups, extras = np.zeros_like(classes) if self.agnostic else classes, rows[:, len(CANDIDATE) :]
        limit, corners, keypoints = self.nms_limit(head), None, None
        if self._is_rotated:
            rotated = np.hstack([rows[:, :4] * (placed.canvas * 2), extras], dtype=np.float32)
            kept = suppress_rotated(rotated, scores, groups, limit)
            corners = placed.points_to_picture(corners_of(rotated[kept]))
            boxes = _boxes_around(corners)
        else:
            kept = np.arange(len(rows)) if settled else suppress(boxes, scores, groups, limit, head.distance_power)
            boxes = (
                _boxes_around(to_xyxy(boxes[kept], (1, 1)).reshape(-1, 2, 2).clip(0, 1))
                if head.clipped
                else boxes[kept]
            )
        if head.keypoints:
            points = extras[kept].reshape(len(kept), head.keypoints, head.coding.extras // head.keypoints)
            confidence = points[..., 2:] if points.shape[2] > 2 else np.ones_like(points[..., :1])
            keypoints = np.dstack([placed.points_to_picture(points[..., :2]).clip(0, 1), confidence])
        labels = list(map(self._name_of, classes[kept].tolist()))
        found = Detections(
            boxes,
            scores[kept],
            classes[kept],
            labels,
            placed.picture,
            relative_keypoints=keypoints,
            relative_corners=corners,
        )
        return found, extras[kept]


def _boxes_around(points: Array) -> Array:
    """From (N, points, 2) to (x, y, w, h)."""
    low, high = points.min(axis=1), points.max(axis=1)
    return np.hstack([(low + high) / 2, high - low])
