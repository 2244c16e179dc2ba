"""Detect in overlapping tiles and in the whole picture, to find small objects in a large one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from darkcl.inference.detection import DetectionJob
from darkcl.inference.executor import Job
from darkcl.inference.upload import Crops
from darkcl.vision import tiles
from darkcl.vision.geometry import Size
from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections


@dataclass(frozen=True)
class TiledJob(Job[Detections]):
    """It takes one picture at a time. `per_view` runs the tiles, in batches of its own size."""

    per_view: DetectionJob
    tile: Size

    def prepare(self) -> None:
        self.per_view.prepare()

    def start(self, pictures: Sequence[Pixels], overlap: bool) -> Callable[[], list[Detections]]:
        return lambda: [self._detect(pixels) for pixels in pictures]

    def _detect(self, pixels: Pixels) -> Detections:
        size, job = (pixels.shape[1], pixels.shape[0]), self.per_view
        views, identity = tiles.views_of(size, self.tile), object()
        found: list[Detections] = []
        for first in range(0, len(views), job.shape.n):
            own = views[first : first + job.shape.n].tolist()
            fits = [job.fit((right - x, bottom - y)) for x, y, right, bottom in own]
            found += job.start_fitted(Crops(pixels, identity, [(x, y) for x, y, _, _ in own]), fits, overlap=False)()
        if len(found) == 1:
            return found[0]
        view_of_box = np.arange(len(views)).repeat([len(each) for each in found])
        boxes = np.vstack([each.xyxy for each in found]) + np.tile(views[view_of_box, :2], 2).astype(np.float32)
        scores, classes = np.hstack([each.confidence for each in found]), np.hstack([each.class_id for each in found])
        kept, corners = tiles.merge(boxes, scores, classes * (not job.agnostic), view_of_box, views)
        relative = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        names = [self.names[class_id] for class_id in classes[kept].tolist()]
        return Detections(relative / np.array(size * 2, np.float32), scores[kept], classes[kept], names, size)
