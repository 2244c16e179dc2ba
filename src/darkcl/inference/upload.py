"""Send pictures to the device as bytes, and resize them there into a network's input."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from darkcl.device.device import Buffer, Event
from darkcl.graph.core import Array, Graph, Shape, Tensor
from darkcl.graph.ops.resize import Resize
from darkcl.inference.runner import Runner
from darkcl.threads import share_out
from darkcl.vision.geometry import Fit
from darkcl.vision.images import Pixels

_BYTES_PER_THREAD = 2 << 20  # Less is copied before another thread has woken.
_MOST_COPYING_THREADS = 4


class Crops(NamedTuple):
    """A batch of rectangles of one picture. Batches with the same `identity` share one upload of it."""

    pixels: Pixels
    identity: object
    corners: Sequence[tuple[int, int]]  # Left and top. The sizes are in the batch's fits.

    def arrays(self, fits: Sequence[Fit]) -> list[Pixels]:
        sizes = (each.picture for each in fits)
        return [self.pixels[y : y + h, x : x + w] for (x, y), (w, h) in zip(self.corners, sizes, strict=True)]


class Uploader:
    """From `send` until the device has next been waited for, it reads the staging memory and any `direct` pictures."""

    def __init__(self, runner: Runner, shape: Shape, into: Buffer) -> None:
        self._device, self._op, self.into = runner.device, Resize(shape, runner.model.preprocessing.pixels), into
        self._grow(runner, self._op.table_bytes + shape.size)
        self._copying_threads = min(_MOST_COPYING_THREADS, (os.cpu_count() or 1) // 2)
        self._in_flight: list[Event] = []
        self._fits: Sequence[Fit] = []
        self._resident: object = None  # The identity of the Crops whose picture is on the device.
        self._places: list[tuple[Array | None, Array | None, Array]] = []

    def send(
        self,
        runner: Runner,
        pictures: Sequence[Pixels] | Crops,
        fits: Sequence[Fit],
        beside: bool = False,
        direct: bool = False,
    ) -> None:
        """Enqueue the upload and the resize. If the pictures are fewer than the batch, the last is repeated.

        With `beside`, the upload does not wait for the work that the device already has. With `direct`, the driver
        may read the pictures where they are. That is faster than a staging copy for a lone picture, or pinned ones.
        """
        if isinstance(pictures, Crops):
            parts = self._stage_crops(runner, pictures, fits)
        else:
            parts = self._stage(runner, pictures, fits, direct)
        self._in_flight = self._device.write_parts(self._bytes, parts, beside)
        self._plan.run()

    def release_pictures(self) -> None:
        """Call it once the device has been waited for. An upload's event keeps its array alive."""
        self._in_flight = []

    def _stage(
        self, runner: Runner, pictures: Sequence[Pixels], fits: Sequence[Fit], direct: bool = False
    ) -> list[Array]:
        """Fill the staging memory, and return what to upload."""
        self._resident = None
        if fits != self._fits:
            self._lay_out(runner, fits)
        if direct and all(map(_is_sent_whole, pictures, self._places)):
            return [self._staging[: self._op.table_bytes], *_joined(pictures)]
        threads = min(len(pictures), self._size // _BYTES_PER_THREAD, self._copying_threads)
        share_out(lambda pair: _copy(pair[0], *pair[1]), list(zip(pictures, self._places, strict=True)), threads)
        return [self._staging[: self._size]]

    def _stage_crops(self, runner: Runner, crops: Crops, fits: Sequence[Fit]) -> list[Array]:
        """Once the picture is on the device, only the tables that point into it are uploaded."""
        out, start, (_, width, channels) = self._op.output, self._op.table_bytes, crops.pixels.shape
        size = start if crops.identity is self._resident else start + crops.pixels.size
        if size > self._device.target.largest_buffer // 2:  # A small device gets each crop by itself.
            return self._stage(runner, crops.arrays(fits), fits)
        if size > start:
            if size > self._staging.size:
                self._grow(runner, size)
            self._staging[start:size].reshape(crops.pixels.shape)[:] = crops.pixels
        self._fits, self._resident = [], crops.identity
        tables = self._tables()
        for table, (x, y), each in zip(tables, crops.corners, fits, strict=False):
            table[:] = _crop_taps(each, channels, width)
            table[: out.h, :2] += start + (y * width + x) * channels
        tables[len(fits) :] = tables[len(fits) - 1]
        return [self._staging[:size]]

    def _tables(self) -> Array:
        return (
            self._staging[: self._op.table_bytes]
            .view(np.int32)
            .reshape(self._op.output.n, -1, self._op.tap.itemsize // 4)
        )

    def _lay_out(self, runner: Runner, fits: Sequence[Fit]) -> None:
        """Write the tables, and find each picture's place. The frames of a video need this only once."""
        out, self._fits = self._op.output, []
        layouts = [_layout(each, out.c) for each in fits]
        self._size = self._op.table_bytes + sum(math.prod(layout.shape) for layout in layouts)
        if self._size > self._staging.size:
            self._grow(runner, self._size)
        tables = self._tables()
        start, self._places = self._op.table_bytes, []
        for table, layout in zip(tables, layouts, strict=False):
            table[:] = layout.taps
            table[: out.h, :2] += start
            staged = self._staging[start : start + math.prod(layout.shape)].reshape(layout.shape)
            self._places.append((layout.rows, layout.columns, staged))
            start += staged.size
        tables[len(fits) :] = tables[len(fits) - 1]
        self._fits = fits

    def _grow(self, runner: Runner, size: int) -> None:
        capacity = max(size, min(size * 3 // 2, self._device.target.largest_buffer))
        graph, data = Graph(label="resize"), Tensor(Shape(1, 1, 1, capacity), "uint8")
        resized = graph.add(self._op, data, planar=not self._op.coding.channels_last)
        self._plan = runner.plan(graph, [resized], {resized: self.into})
        self._staging, self._bytes = self._device.staging(capacity), self._plan.buffer(data)


def _is_sent_whole(pixels: Pixels, place: tuple[Array | None, Array | None, Array]) -> bool:
    return place[0] is None and place[1] is None and pixels.flags.c_contiguous


def _joined(pictures: Sequence[Pixels]) -> Iterator[Array]:
    """The same bytes in fewer uploads. Views that fill one array from end to end are replaced by that array."""
    for _, group in groupby(pictures, lambda each: id(each.base)):
        views = list(group)
        if len(views) > 1 and isinstance(whole := views[0].base, np.ndarray) and whole.flags.c_contiguous:
            bounds = [each.ctypes.data - whole.ctypes.data for each in views] + [whole.nbytes]
            if bounds == list(accumulate((each.nbytes for each in views), initial=0)):
                views = [whole]
        yield from views


def _copy(pixels: Pixels, rows: Array | None, columns: Array | None, staged: Array) -> None:
    if rows is not None and columns is None:
        pixels.take(rows, axis=0, out=staged, mode="clip")  # The default mode would copy twice.
    else:
        pixels = pixels if rows is None else pixels[rows]
        staged[:] = pixels if columns is None else pixels.take(columns, axis=1)


_BORDER = -(1 << 31)  # Still negative when a picture's start has been added.


class _Layout(NamedTuple):
    taps: Array  # As ints.
    rows: Array | None  # Those that are sent, if most are never read.
    columns: Array | None
    shape: tuple[int, int, int]  # Of what is sent.


def _taps(offsets: Array, weights: Array, border: Array) -> Array:
    taps = np.hstack([offsets, weights.view(np.int32)], dtype=np.int32)
    taps[border, 0] = _BORDER
    return taps


@lru_cache(maxsize=64)
def _crop_taps(fit: Fit, channels: int, picture_width: int) -> Array:
    """The table of a crop at the top left of a wider picture."""
    (rows, row_weights), (columns, column_weights) = fit.taps(1), fit.taps(0)
    row_taps = _taps(rows * picture_width * channels, row_weights, rows[:, 0] < 0)
    return np.concatenate([row_taps, _taps(columns * channels, column_weights, columns[:, 0] < 0)])


@lru_cache(maxsize=1024)  # A folder of photos has hundreds of sizes.
def _layout(fit: Fit, channels: int) -> _Layout:
    tables, kept, lengths = [], [], [channels]
    # Picking columns is slow on the host, so that waits until there are many more.
    for axis, excess in enumerate((6, 2)):
        indices, weights = fit.taps(axis)
        border, used = indices[:, 0] < 0, None
        if fit.picture[axis] > excess * fit.canvas[axis] and fit.sampling != "pillow":
            used = np.unique(indices.clip(0))
            indices = np.searchsorted(used, indices).astype(np.int32)
        tables.append(_taps(indices * math.prod(lengths), weights, border))
        kept.append(used)
        lengths.append(fit.picture[axis] if used is None else len(used))
    return _Layout(np.concatenate(tables[::-1]), kept[1], kept[0], (lengths[2], lengths[1], channels))
