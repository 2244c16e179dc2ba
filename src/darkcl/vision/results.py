"""What `detect` and `classify` return."""

import io
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from darkcl.errors import DarkclError, UsageError
from darkcl.extras import require
from darkcl.vision.images import Picture, Pixels, to_pixels

T = TypeVar("T")

_LARGEST_SHOWN = (1024, 1024)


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

    def to_records(self) -> list[dict[str, Any]]:
        """A dict of plain values for each entry, ready for `json.dumps`, `csv.DictWriter` or `pandas.DataFrame`."""
        keys = "class_id", "name", "confidence", "left", "top", "right", "bottom"
        columns = self.class_id.tolist(), self.names, self.confidence.tolist(), *self.xyxy.T.tolist()
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]

    def to_supervision(self) -> Any:
        """As a `supervision.Detections`, with the names in its `data["class_name"]`."""
        require("supervision", "to_supervision", "supervision")
        return import_module("supervision").Detections(
            xyxy=self.xyxy,
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def draw(self, picture: Picture | None = None) -> Image.Image:
        """A copy of the picture with the boxes on it. Give the picture again if its array or image may be gone."""
        pixels = self._picture() if picture is None else to_pixels(picture)
        if pixels is None:
            raise UsageError("the picture of these detections is gone or has changed size, so pass it to draw")
        return self._drawn(pixels)

    def _repr_png_(self) -> bytes:
        """What a notebook shows. Without the picture, the boxes stand on grey."""
        pixels = self._picture()
        shown = Image.new("RGB", self.image_size, "grey") if pixels is None else Image.fromarray(pixels)
        shown.thumbnail(_LARGEST_SHOWN)
        self._drawn(np.asarray(shown)).save(png := io.BytesIO(), "PNG")
        return png.getvalue()

    def _drawn(self, pixels: Pixels) -> Image.Image:
        from darkcl.vision.drawing import draw

        size = pixels.shape[1], pixels.shape[0]
        return draw(pixels, Detections(self.relative, self.confidence, self.class_id, self.names, size))

    def _picture(self) -> Pixels | None:
        source, exif = _pictures.get(self, (None, True))
        picture = source() if isinstance(source, weakref.ref) else source
        with suppress(DarkclError):
            if picture is not None and (pixels := to_pixels(picture, 3, exif)).shape[1::-1] == self.image_size:
                return pixels
        return None


# Results are often kept for a whole video, so they must not keep their pictures alive. The newest picture alone is
# kept, so that a notebook can show `net.detect(a_temporary)`.
_pictures: weakref.WeakKeyDictionary[Detections, tuple[Path | weakref.ref[Any], bool]] = weakref.WeakKeyDictionary()
_newest: deque[Picture] = deque(maxlen=1)


def with_pictures(found: T, pictures: Any, exif: bool) -> T:
    """Tell one result, or each of a list, which picture it is of."""
    pairs: Iterable[Any] = zip(found, pictures, strict=True) if isinstance(found, list) else [(found, pictures)]
    for each, picture in pairs:
        is_path = isinstance(picture, str | os.PathLike)
        _pictures[each] = Path(picture).absolute() if is_path else weakref.ref(picture), exif
        _newest.append(picture)
    return found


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

    def to_records(self) -> list[dict[str, Any]]:
        """A dict of plain values for each class."""
        return [
            {"class_id": class_id, "name": name, "confidence": confidence}
            for class_id, (name, confidence) in zip(self.class_id.tolist(), self, strict=True)
        ]
