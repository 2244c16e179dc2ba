"""What recurrent layers remember. It is kept on the host, so it outlives any plan and a failed pass leaves it alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from darkcl.device.device import Device
from darkcl.errors import UsageError
from darkcl.graph.core import Array
from darkcl.model import Lowered
from darkcl.runtime.plan import Plan


class RecurrentStates:
    """Each row of a batch is a sequence, with one array for each of the model's states."""

    def __init__(self) -> None:
        self.rows: dict[int, list[Array]] = {}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """If the work inside fails, the states go back to what they were."""
        before = dict(self.rows)
        try:
            yield
        except BaseException:
            self.rows = before
            raise

    def clear(self) -> None:
        self.rows = {}


class StateBuffers:
    """One plan's buffers for the states. With no recurrent layer there are none, and this does nothing."""

    def __init__(self, states: RecurrentStates, device: Device, plan: Plan, lowered: Lowered) -> None:
        self._states, self._device = states, device
        self._batch = lowered.input.shape.n if lowered.states else 0
        self._before = [plan.buffer(state.before) for state in lowered.states]
        self._after = [plan.buffer(state.after) for state in lowered.states]
        self._zeros = [np.zeros(state.before.shape[1:], np.float32) for state in lowered.states]
        self._write([self._zeros] * self._batch)  # A plan that is only timed never calls `upload`.

    def upload(self, first_row: int = 0) -> None:
        rows = [self._states.rows.get(first_row + row, self._zeros) for row in range(self._batch)]
        if any(kept.shape != zero.shape for row in rows for kept, zero in zip(row, self._zeros, strict=True)):
            raise UsageError("this recurrent network holds a state for inputs of another size; call reset() first")
        self._write(rows)

    def download(self, first_row: int = 0) -> None:
        states = [np.empty((self._batch, *zero.shape), np.float32) for zero in self._zeros]
        for buffer, values in zip(self._after, states, strict=True):
            self._device.read(buffer, values)
        for row in range(self._batch):
            self._states.rows[first_row + row] = [values[row] for values in states]

    def _write(self, rows: list[list[Array]]) -> None:
        for index, buffer in enumerate(self._before):
            self._device.write(buffer, np.stack([row[index] for row in rows]))
