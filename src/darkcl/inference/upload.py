"""Send pictures to the device as bytes, and resize them there into a network's input."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from darkcl.device.device import Buffer, Event
from darkcl.graph.core import Array, Graph, Shape, Tensor
from darkcl.graph.pictures import TAP, Resize
from darkcl.inference.runner import Runner
from darkcl.vision.geometry import Fit
from darkcl.vision.images import Pixels


class Uploader:
    """Its staging memory is in use from `send` until the device has next been waited for."""

    def __init__(self, runner: Runner, shape: Shape, into: Buffer) -> None:
        self._device, self._op, self.into = runner.device, Resize(shape), into
        self._grow(runner, self._op.table_bytes + shape.size)
        self._in_flight: Event = None

    def send(self, runner: Runner, pictures: Sequence[Pixels], fits: Sequence[Fit], beside: bool = False) -> None:
        """Enqueue the upload and the resize. If the pictures are fewer than the batch, the last is repeated.

        With `beside`, the upload does not wait for the work that the device already has.
        """
        layouts = [_layout(each, self._op.output.c) for each in fits]
        pictures = [_needed(pixels, *kept) for pixels, (_, kept) in zip(pictures, layouts, strict=True)]
        size = self._op.table_bytes + sum(pixels.size for pixels in pictures)
        if size > self._staging.size:
            self._grow(runner, size)
        tables = self._staging[: self._op.table_bytes].view(np.int32).reshape(self._op.output.n, -1, 4)
        start = self._op.table_bytes
        for table, pixels, (taps, _) in zip(tables, pictures, layouts, strict=False):
            table[:] = taps
            table[: self._op.output.h, :2] += start
            self._staging[start : start + pixels.size].reshape(pixels.shape)[:] = pixels
            start += pixels.size
        tables[len(pictures) :] = tables[len(pictures) - 1]
        write = self._device.write_beside if beside else partial(self._device.write, wait=False)
        self._in_flight = write(self._bytes, self._staging[:size])
        self._plan.run()

    def _grow(self, runner: Runner, size: int) -> None:
        capacity = max(size, min(size * 3 // 2, self._device.target.largest_buffer))
        graph, data = Graph(label="resize"), Tensor(Shape(1, 1, 1, capacity), "uint8")
        resized = graph.add(self._op, data, planar=True)
        self._plan = runner.plan(graph, [resized], {resized: self.into})
        self._staging, self._bytes = self._device.staging(capacity), self._plan.buffer(data)


_BORDER = -(1 << 31)  # Still negative when a picture's start has been added.


@lru_cache(maxsize=64)
def _layout(fit: Fit, channels: int) -> tuple[Array, tuple[Array | None, Array | None]]:
    """A picture's TAPs as ints, and which of its rows and columns are sent, where most are never read."""
    tables, kept, step = [], [], channels
    # Picking columns is slow on the host, so that waits until there are many more.
    for axis, excess in enumerate((6, 2)):
        indices, weights = fit.taps(axis)
        border, used = indices[:, 0] < 0, None
        if fit.picture[axis] > excess * fit.canvas[axis]:
            used = np.unique(indices.clip(0))
            indices = np.searchsorted(used, indices).astype(np.int32)
        taps = np.zeros(len(weights), TAP)
        taps["offset"], taps["weight"] = indices.reshape(-1, 2) * step, weights
        taps["offset"][border, 0] = _BORDER
        tables.append(taps.view(np.int32).reshape(-1, 4))
        kept.append(used)
        step *= fit.picture[axis] if used is None else len(used)
    return np.concatenate(tables[::-1]), (kept[1], kept[0])


def _needed(pixels: Pixels, rows: Array | None, columns: Array | None) -> Pixels:
    pixels = pixels if rows is None else pixels[rows]
    return pixels if columns is None else pixels.take(columns, axis=1)
