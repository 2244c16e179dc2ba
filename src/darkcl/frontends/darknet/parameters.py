"""Where each layer's arrays are in the weights file. They are read only when they are needed."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from darkcl.errors import DarkclWarning, FormatError
from darkcl.formats.text import MIB
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Array

Role = Literal["weights", "bias", "scale", "mean", "variance"]

# A dead channel's variance can round to just below zero. Darknet survives that down to minus its epsilon.
_LEAST_VARIANCE = -1e-5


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
        if not np.isfinite(values).all() or (self.role == "variance" and values.min() <= _LEAST_VARIANCE):
            raise FormatError(
                f"{self.file.origin} holds NaN, infinite or impossible values for layer {self.layer}: "
                "its training diverged, or it belongs to another cfg"
            )
        return np.maximum(values, 0) if self.role == "variance" else values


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


def warn_of_zeros(file: WeightsFile, blobs: list[Blob]) -> None:
    """A broken download may have the right size, with zeros where its data never arrived.

    Pruning also makes zeros, so only these count: the last filter or more, a whole MiB, or all of a layer's variances.
    """
    variances = (blob for blob in blobs if blob.role == "variance" and blob.count > 1)
    if blobs and _ends_in_zeros(file, blobs):
        what = "ends in zeros"
    elif gap := next(_gaps(file, sum(blob.count for blob in blobs)), None):
        what = f"holds a MiB or more of zeros near byte {4 * gap.start}"
    elif empty := next((blob for blob in variances if not file.read(blob.start, blob.count).any()), None):
        what = f"holds only zeros for the variances of layer {empty.layer}"
    else:
        return
    warnings.warn(f"{file.origin} {what}, as a broken download or copy does; fetch it again", DarkclWarning, 2)


def _gaps(file: WeightsFile, count: int) -> Iterator[range]:
    """Each whole MiB of zeros. Only its first few numbers are read, unless those are zeros."""
    step = MIB // 4
    for start in range(0, count - step + 1, step):
        if not file.read(start, 16).any() and not file.read(start, step).any():
            yield range(start, start + step)


def _ends_in_zeros(file: WeightsFile, blobs: list[Blob]) -> bool:
    last = blobs[-1]
    end, length = last.start + last.count, max(16, last.fan_in)
    if end < length or file.read(end - length, length).any():
        return False
    # A last layer with biases and no weights at all was made by hand, to give a constant output.
    return last.read().any().item() or not any(blob.read().any() for blob in blobs if blob.layer == last.layer)
