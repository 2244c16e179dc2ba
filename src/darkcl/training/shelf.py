"""A training set's decoded pictures, kept on the device for as far as a memory bound allows.

Pictures are picked at random, so no choice of which to keep is better than another. The first that fit get a place
for good. The others are decoded whenever they are picked, and pass through room that the next part writes over.
"""

import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from darkcl.device.device import Device, Event
from darkcl.device.target import MIB
from darkcl.errors import ImageError
from darkcl.graph.core import Array
from darkcl.vision.images import read_image, stored_size

SOURCE = np.dtype([("start", "<i4"), ("size", "<i4", 2), ("mean", "<u4")])

_MOST_BYTES = 4096 * MIB
_SHARE_OF_MEMORY = 8
_MOST_BYTES_AHEAD = 256 * MIB
_PIXEL_BYTES = 4


class Shelf:
    def __init__(
        self,
        device: Device,
        pictures: Sequence[Path],
        channels: int,
        exif: bool,
        enough: int,
        at_once: int,
        ranks: int,
    ) -> None:
        """A picture is shrunk while its shorter side stays `enough` pixels. A part needs up to `at_once` pictures.

        The memory bound is shared by the device's `ranks`.
        """
        self._device, self._pictures, self._channels, self._exif = device, pictures, channels, exif
        most = min(_MOST_BYTES, device.target.largest_buffer) // _PIXEL_BYTES
        sizes = np.array([stored_size(picture) for picture in pictures])
        at_once = min(at_once, len(pictures))
        self._shrinks = np.array([_shrink(width, height, enough, most // at_once) for width, height in sizes.tolist()])
        self._areas = (-(-sizes // self._shrinks[:, None])).prod(axis=1)

        bound = min(most, device.target.memory // _SHARE_OF_MEMORY // ranks // _PIXEL_BYTES)
        ends = self._areas.cumsum()
        passing = 0 if ends[-1] <= bound else int(np.sort(self._areas)[-at_once:].sum())
        self._kept = int(np.searchsorted(ends, bound - passing, side="right"))
        self._passing_start = int(self._areas[: self._kept].sum())
        self.pixels = device.allocate((self._passing_start + passing) * _PIXEL_BYTES)

        self._sources = np.zeros(len(pictures), SOURCE)
        self._sources["start"][: self._kept] = (ends - self._areas)[: self._kept]
        self._present = np.zeros(len(pictures), bool)
        self._decoding: dict[int, Future[tuple[Array, int]]] = {}
        self._threads = ThreadPoolExecutor(min(32, os.cpu_count() or 1), "darkcl-decoding")

    @property
    def is_complete(self) -> bool:
        return bool(self._present.all())

    def expect(self, parts: Iterable[Array]) -> None:
        """Decode what these parts will need, in order, as far as the bound allows. Forget what they will not."""
        wanted: dict[int, None] = {}
        for picks in parts:
            wanted |= dict.fromkeys(picks[~self._present[picks]].tolist())
            if self._areas[list(wanted)].sum() * _PIXEL_BYTES >= _MOST_BYTES_AHEAD:
                break
        for index in self._decoding.keys() - wanted.keys():
            self._decoding.pop(index).cancel()
        self._start(wanted)

    def fetch(self, picks: Array) -> tuple[Array, list[Event]]:
        """Where these pictures lie until the next call, as SOURCEs, and the uploads that are under way for that."""
        missing = np.unique(picks[~self._present[picks]]).tolist()
        self._start(missing)
        uploads, free = [], self._passing_start
        for index in missing:
            pixels, mean = self._decoding.pop(index).result()
            if index < self._kept:
                start = int(self._sources["start"][index])
            else:
                start, free = free, free + pixels.size
            uploads.append(self._device.write(self.pixels, pixels, wait=False, offset=start * _PIXEL_BYTES))
            self._sources[index], self._present[index] = (start, pixels.shape[::-1], mean), index < self._kept
        return self._sources[picks], uploads

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._decoding.clear()

    def _start(self, indices: Iterable[int]) -> None:
        for index in indices:
            if index not in self._decoding:
                self._decoding[index] = self._threads.submit(self._decode, index)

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


def _shrink(width: int, height: int, enough: int, most_pixels: int) -> int:
    factor = max(1, min(width, height) // enough)
    while math.ceil(width / factor) * math.ceil(height / factor) > max(1, most_pixels):
        factor += 1
    return factor
