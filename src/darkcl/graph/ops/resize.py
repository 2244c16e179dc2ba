"""Resize a picture's bytes into a network's input."""

from dataclasses import dataclass

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape

# What one output row or column of a resize reads: two byte offsets, and their weights.
TAP = np.dtype([("offset", "<i4", 2), ("weight", "<f4", 2)])


@dataclass(frozen=True)
class Resize(Op):
    """Bilinear sampling of uint8 pixels, scaled to 0..1.

    The input is one run of bytes. It starts with each picture's TAPs, rows then columns; a value lies at a row's
    offset plus a column's offset plus its channel. A negative first offset marks the grey border of a letterbox.
    """

    output: Shape

    @property
    def table_bytes(self) -> int:
        return self.output.n * (self.output.h + self.output.w) * TAP.itemsize

    def shape(self, *inputs: Shape) -> Shape:
        return self.output

    def evaluate(self, *inputs: Array) -> Array:
        data, (n, h, _, c) = inputs[0].ravel(), self.output
        pictures = []
        for taps in data[: self.table_bytes].view(TAP).reshape(n, -1):
            rows, columns = taps[:h, None, None], taps[None, h:, None]
            total = sum(
                data[rows["offset"][..., i].clip(0) + columns["offset"][..., j].clip(0) + np.arange(c)]
                * (rows["weight"][..., i] * columns["weight"][..., j] / 255)
                for i, j in np.ndindex(2, 2)
            )
            pictures.append(np.where((rows["offset"][..., 0] < 0) | (columns["offset"][..., 0] < 0), 0.5, total))
        return np.stack(pictures)

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        op = Resize(Shape(2, 5, 7, self.output.c))
        taps = np.zeros((2, 5 + 7), TAP)
        taps["offset"] = sampler.rng.integers(op.table_bytes // 2, op.table_bytes // 2 + 50, (2, 12, 2))
        taps["weight"] = sampler.rng.random((2, 12, 2))
        taps["offset"][0, [0, 11], 0] = -1
        data = np.concatenate([taps.view(np.uint8).ravel(), sampler.rng.integers(0, 256, 100 + op.output.c, np.uint8)])
        return op, [data.reshape(1, 1, 1, -1)]
