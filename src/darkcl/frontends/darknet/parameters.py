"""Hands out the weights file's numbers to the layers, in order, without reading any until they are needed."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from darkcl.errors import FormatError
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Array

Role = Literal["weights", "bias", "scale", "mean", "variance"]


@dataclass(frozen=True)
class Blob:
    """One array of the file. With no file, it has the value that training would start from."""

    file: WeightsFile | None
    start: int
    count: int
    role: Role
    fan_in: int
    layer: int

    def read(self) -> Array:
        if self.file is None:
            if self.role != "weights":
                return np.full(self.count, self.role in ("scale", "variance"), np.float32)
            uniform = np.random.default_rng([self.layer, self.start]).random(self.count, np.float32)
            return (uniform * 2 - 1) * np.float32((2 / self.fan_in) ** 0.5)
        values = self.file.read(self.start, self.count)
        if not np.isfinite(values).all() or (self.role == "variance" and values.min() < 0):
            raise FormatError(
                f"{self.file.origin} holds NaN, infinite or impossible values for layer {self.layer}: "
                "its training diverged, or it belongs to another cfg"
            )
        return values


@dataclass
class Parameters:
    file: WeightsFile | None
    count: int = 0
    layer: int = 0
    skipping: bool = False  # The file has nothing for this layer.
    blobs: list[Blob] = field(default_factory=list)  # Those in the file, in its order.

    def take(self, role: Role, count: int, fan_in: int = 1, stored: bool = True) -> Blob:
        """The next `count` numbers. If they are not `stored`, the file skips them."""
        stored = stored and not self.skipping
        blob = Blob(self.file if stored else None, self.count, count, role, fan_in, self.layer)
        if stored:
            self.count += count
            self.blobs.append(blob)
        return blob
