"""What the user asks of a run. `darkcl.train` describes each field."""

from dataclasses import dataclass

from darkcl.errors import UsageError
from darkcl.formats.files import StrPath
from darkcl.graph.precision import Precision
from darkcl.training.run import MAX_SEED

DEFAULT_MINUTES = 10.0

_MOST_MINUTES = 1_000_000
_MOST_ITERATIONS = 1_000_000_000


@dataclass(frozen=True)
class Request:
    data: StrPath
    model: StrPath | None = None
    weights: StrPath | None = None
    minutes: float | None = None
    iterations: int | None = None  # In place of `minutes`.
    out: StrPath | None = None
    size: tuple[int, int] | None = None
    seed: int = 0
    device: int | str | None = None
    precision: Precision = Precision.FP32
    exif: bool = True

    def __post_init__(self) -> None:
        if self.minutes is not None and self.iterations is not None:
            raise UsageError("give either minutes or iterations, not both")
        if self.minutes is not None and not 0 < self.minutes <= _MOST_MINUTES:
            raise UsageError(f"minutes must be above 0 and at most {_MOST_MINUTES:,}, not {self.minutes:g}")
        # The first update has a learning rate of 0.
        if self.iterations is not None and not 2 <= self.iterations <= _MOST_ITERATIONS:
            raise UsageError(f"iterations must be from 2 to {_MOST_ITERATIONS:,}, not {self.iterations}")
        if not 0 <= self.seed <= MAX_SEED:
            raise UsageError(f"seed must be a whole number from 0 to {MAX_SEED}, not {self.seed}")

    @property
    def seconds(self) -> float:
        return 60 * (self.minutes or DEFAULT_MINUTES)
