"""What `detect` and `classify` return."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Detections:
    """One entry for each box and class over the threshold, best first. As in Darknet, boxes are not clipped."""

    relative: NDArray[np.float32]
    """(N, 4): centre x, centre y, width and height, as fractions of the picture."""
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]
    names: list[str]
    """Each entry's class name."""
    image_size: tuple[int, int]
    """The picture's width and height."""

    @property
    def xyxy(self) -> NDArray[np.float32]:
        """(N, 4): left, top, right and bottom, in pixels of the picture."""
        centre, half = self.relative[:, :2], self.relative[:, 2:] / 2
        return np.hstack([centre - half, centre + half], dtype=np.float32) * np.array(self.image_size * 2, np.float32)

    def __len__(self) -> int:
        return len(self.confidence)


@dataclass(frozen=True, eq=False)
class Classification:
    """The likeliest classes, best first. Iterating gives `(name, confidence)` pairs."""

    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rank: int) -> tuple[str, float]:
        return self.names[rank], float(self.confidence[rank])

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return zip(self.names, self.confidence.tolist(), strict=True)
