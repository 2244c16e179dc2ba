"""An object's mask. It is kept at the network's resolution, and enlarged only when it is used."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.vision.geometry import Fit, Size, to_xyxy

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]


class Mask(NamedTuple):
    """Rectangles are left, top, right and bottom, as fractions of the picture."""

    logits: Floats  # Positive inside the object.
    extent: Floats  # What `logits` covers: a little more than the box.
    box: Floats

    @classmethod
    def cut_from(cls, logits: Floats, box: Floats, fit: Fit) -> "Mask":
        """`logits` covers the network's whole input. `box` is (x, y, w, h), as fractions of the picture."""
        corners, cells = np.nan_to_num(to_xyxy(box[None], (1, 1))).reshape(2, 2).clip(0, 1), logits.shape[::-1]
        in_cells = (corners * fit.resized + fit.origin) / fit.canvas * cells
        first = np.floor(in_cells[0] - 0.5).clip(0, np.subtract(cells, 1)).astype(int)
        end = np.ceil(in_cells[1] + 0.5).clip(first + 1, cells).astype(int)
        extent = fit.points_to_picture(np.array([first, end]) / cells * fit.canvas)
        return cls(logits[first[1] : end[1], first[0] : end[0]].copy(), extent.ravel(), corners.ravel())

    def in_box(self, size: Size) -> tuple[int, int, Flags]:
        """For a picture of this size: the box's left and top, and the part of the mask that is inside it."""
        starts, ends = np.ceil(self.box.reshape(2, 2) * size - 1e-3).astype(int).tolist()
        values = self.logits
        for axis in (0, 1):  # Bilinear, about pixel centres. Each pass resizes the last axis, and transposes.
            low, high, cells = self.extent[axis], self.extent[axis + 2], values.shape[1]
            centres = (np.arange(starts[axis], ends[axis]) + 0.5) / size[axis]
            position = ((centres - low) / (high - low) * cells - 0.5).clip(0, cells - 1)
            before = position.astype(int)
            lines, weight = values.T, (position - before).astype(np.float32)[:, None]
            values = lines[before] * (1 - weight) + lines[np.minimum(before + 1, cells - 1)] * weight
        return starts[0], starts[1], values > 0

    def fill(self, canvas: Flags) -> Flags:
        """Draw it on an empty array of the picture's shape."""
        left, top, inside = self.in_box((canvas.shape[1], canvas.shape[0]))
        canvas[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
        return canvas

    def run_lengths(self, size: Size) -> dict[str, Any]:
        """COCO's uncompressed RLE: the lengths of the runs outside and inside the mask in turn, down each column."""
        (width, height), (left, top, inside) = size, self.in_box(size)
        columns = np.zeros((inside.shape[1], height), bool)
        columns[:, top : top + inside.shape[0]] = inside.T
        changes = left * height + np.flatnonzero(np.diff(columns.ravel(), prepend=False, append=False))
        counts = np.diff(changes[changes < width * height], prepend=0, append=width * height)
        return {"size": [height, width], "counts": counts.tolist()}
