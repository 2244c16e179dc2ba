"""How a picture is fitted to a network's input, in Darknet's own float32 arithmetic."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Mode = Literal["stretch", "letterbox", "crop"]
Size = tuple[int, int]  # Width, then height.


def to_xyxy(boxes: NDArray[np.float32], size: Size) -> NDArray[np.float32]:
    """From (x, y, w, h) as fractions of a picture, to left, top, right and bottom in its pixels."""
    centre, half = boxes[:, :2], boxes[:, 2:] / 2
    return np.hstack([centre - half, centre + half], dtype=np.float32) * np.array([*size, *size], np.float32)


@dataclass(frozen=True)
class Fit:
    """The picture is resized to `resized` and centred on the `canvas`, which may crop it or leave a border."""

    picture: Size
    resized: Size
    canvas: Size

    def to_picture(self, boxes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Boxes of (x, y, w, h) as fractions of the canvas, as fractions of the picture."""
        if self.resized == self.canvas:
            return boxes
        ratio = np.array(self.resized * 2, np.float32) / np.array(self.canvas * 2, np.float32)
        return np.asarray((boxes - (1 - ratio) * np.array([0.5, 0.5, 0, 0], np.float32)) / ratio, np.float32)

    def taps(self, axis: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """For each column (axis 0) or row (axis 1) of the canvas: two of the picture's, or -1, and their weights."""
        source, resized, canvas = self.picture[axis], self.resized[axis], self.canvas[axis]
        # Darknet centres with C's division, which rounds toward zero.
        place = np.arange(canvas) - int((canvas - resized) / 2)
        position = place.astype(np.float32) * (np.float32(source - 1) / np.float32(max(resized - 1, 1)))
        first = position.astype(np.int32)
        fraction = position - first.astype(np.float32)
        weights = np.stack([1 - fraction, fraction], axis=1)
        last = place == resized - 1
        if axis == 0:
            first[last], weights[last] = source - 1, (1, 0)
        else:
            # Rounding can put the last row just short of the picture's, and Darknet then leaves it nearly black.
            # Its boxes depend on that, and models were scored with it.
            weights[last, 1] = 0
        indices = np.stack([first, first + 1], axis=1).clip(0, source - 1)
        indices[(place < 0) | (place >= resized), 0] = -1
        return indices, weights


@lru_cache(maxsize=64)
def fit(picture: Size, canvas: Size, mode: Mode) -> Fit:
    (w, h), (wide, high) = picture, canvas
    resized = canvas
    if mode == "letterbox":
        limited_by_width = np.float32(wide) / np.float32(w) < np.float32(high) / np.float32(h)
        resized = (wide, max(1, h * wide // w)) if limited_by_width else (max(1, w * high // h), high)
    elif mode == "crop":
        resized = (wide, h * wide // w) if w < h else (w * wide // h, wide)
        if resized[1] < high:  # A tall canvas: cover it.
            resized = (max(wide, w * high // h), high)
    return Fit(picture, resized, canvas)
