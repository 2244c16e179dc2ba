"""A cache of the training set's decoded pictures, on the device.

Pictures are sampled uniformly, so no eviction policy would help. The first pictures of the list are cached until the
memory limit is reached, and never evicted. The rest are decoded each time, into scratch space that every part reuses.
"""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from darkcl.device.device import Device, Event
from darkcl.device.target import MIB
from darkcl.errors import ImageError
from darkcl.graph.core import Array
from darkcl.threads import submit
from darkcl.vision.images import read_image, stored_size

# Where a picture is in `ImageCache.pixels`, its width and height, and its mean colour.
SOURCE = np.dtype([("start", "<i4"), ("size", "<i4", 2), ("mean", "<u4")])

_MOST_BYTES = 4096 * MIB
_SHARE_OF_MEMORY = 8
_MOST_BYTES_AHEAD = 256 * MIB
_PIXEL_BYTES = 4


class ImageCache:
    def __init__(
        self,
        device: Device,
        pictures: Sequence[Path],
        channels: int,
        exif: bool,
        min_side: int,
        per_fetch: int,
        ranks: int,
    ) -> None:
        """Pictures are shrunk by a whole factor, to a shorter side of no less than `min_side`.

        One `fetch` asks for up to `per_fetch` pictures. The `ranks` that use the device share its memory limit.
        """
        self._device, self._pictures, self._channels, self._exif = device, pictures, channels, exif
        most = min(_MOST_BYTES, device.target.largest_buffer) // _PIXEL_BYTES
        sizes = np.array([stored_size(picture) for picture in pictures])
        per_fetch = min(per_fetch, len(pictures))
        self._shrinks = np.array(
            [_shrink(width, height, min_side, most // per_fetch) for width, height in sizes.tolist()]
        )
        self._areas = (-(-sizes // self._shrinks[:, None])).prod(axis=1)

        limit = min(most, device.target.memory // _SHARE_OF_MEMORY // ranks // _PIXEL_BYTES)
        ends = self._areas.cumsum()
        scratch = 0 if ends[-1] <= limit else int(np.sort(self._areas)[-per_fetch:].sum())
        self._cached = int(np.searchsorted(ends, limit - scratch, side="right"))
        self._scratch_start = int(self._areas[: self._cached].sum())
        self.pixels = device.allocate((self._scratch_start + scratch) * _PIXEL_BYTES)

        self._sources = np.zeros(len(pictures), SOURCE)
        self._sources["start"][: self._cached] = (ends - self._areas)[: self._cached]
        self._present = np.zeros(len(pictures), bool)
        self._decoding: dict[int, Future[tuple[Array, int]]] = {}

    @property
    def is_complete(self) -> bool:
        return bool(self._present.all())

    def prefetch(self, parts: Iterable[Array]) -> None:
        """Start decoding the pictures of these parts, in order, up to a memory limit. Cancel any other decoding."""
        wanted: dict[int, None] = {}
        for picks in parts:
            wanted |= dict.fromkeys(picks[~self._present[picks]].tolist())
            if self._areas[list(wanted)].sum() * _PIXEL_BYTES >= _MOST_BYTES_AHEAD:
                break
        for index in self._decoding.keys() - wanted.keys():
            self._decoding.pop(index).cancel()
        self._start(wanted)

    def fetch(self, picks: Array) -> tuple[Array, list[Event]]:
        """These pictures' SOURCEs, which are valid until the next call, and the events of their uploads."""
        missing = np.unique(picks[~self._present[picks]]).tolist()
        self._start(missing)
        uploads, free = [], self._scratch_start
        for index in missing:
            pixels, mean = self._decoding.pop(index).result()
            if index < self._cached:
                start = int(self._sources["start"][index])
            else:
                start, free = free, free + pixels.size
            uploads.append(self._device.write(self.pixels, pixels, wait=False, offset=start * _PIXEL_BYTES))
            self._sources[index], self._present[index] = (start, pixels.shape[::-1], mean), index < self._cached
        return self._sources[picks], uploads

    def close(self) -> None:
        while self._decoding:
            self._decoding.popitem()[1].cancel()

    def _start(self, indices: Iterable[int]) -> None:
        for index in indices:
            if index not in self._decoding:
                self._decoding[index] = submit(self._decode, index)

    def _decode(self, index: int) -> tuple[Array, int]:
        """Rows of packed pixels, and their mean colour."""
        image = read_image(self._pictures[index], self._channels, self._exif, int(self._shrinks[index]))
        if image.width * image.height != self._areas[index]:
            raise ImageError(f"the picture {self._pictures[index]} has changed size since training began")
        packed = image.tobytes("raw", "RGBX") if image.mode == "RGB" else image.convert("RGBA").tobytes()
        pixels = np.frombuffer(packed, np.uint8).reshape(image.height, image.width, _PIXEL_BYTES)
        step = max(1, min(image.size) // 32)
        mean = pixels[::step, ::step].mean(axis=(0, 1)).round().astype(np.uint8)
        return pixels.view("<u4")[..., 0], int(mean.view("<u4")[0])


def _shrink(width: int, height: int, min_side: int, most_pixels: int) -> int:
    """The factor to shrink a picture by."""
    factor = max(1, min(width, height) // min_side)
    while math.ceil(width / factor) * math.ceil(height / factor) > max(1, most_pixels):
        factor += 1
    return factor
