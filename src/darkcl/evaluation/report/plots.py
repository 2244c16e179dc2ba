"""The geometry of line charts. Places are percentages of the plot, so the page can stretch it without its text."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from darkcl.evaluation.scores import Floats

MOST_POINTS = 200  # In one line.
_MOST_DOTS = 30


class Tick(NamedTuple):
    place: float
    label: str


class Line(NamedTuple):
    name: str
    points: list[tuple[float, float]]
    has_dots: bool


class Plot(NamedTuple):
    lines: list[Line]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    mark: Tick | None  # An upright line, with its meaning.


def plot(lines: Mapping[str, ArrayLike], *, is_log: bool = False, mark: tuple[float, str] | None = None) -> Plot | None:
    """Each line is (x, y) pairs. x starts at 0, and y runs from 0 to 1 unless `is_log`. None if it is empty."""
    usable = {name: points for name, line in lines.items() if len(points := _drawable(line, is_log))}
    if not usable:
        return None
    right = max(1.0, *(float(points[:, 0].max()) for points in usable.values()))
    series = {name: _averaged(points) for name, points in usable.items()}
    heights = np.concatenate([points[:, 1] for points in series.values()])
    levels = _log_levels(float(heights.min()), float(heights.max())) if is_log else [0, 0.25, 0.5, 0.75, 1]

    def down(values: ArrayLike) -> list[float]:
        scaled = np.log(np.append(values, levels)) if is_log else np.append(values, levels)
        low, high = scaled[-len(levels)], scaled[-1]
        return list((100 * (high - scaled[: -len(levels)]) / (high - low)).round(2).tolist())

    def placed(points: Floats) -> list[tuple[float, float]]:
        return list(zip((100 * points[:, 0] / right).round(2).tolist(), down(points[:, 1]), strict=True))

    return Plot(
        [Line(name, placed(points), len(points) <= _MOST_DOTS) for name, points in series.items()],
        [Tick(round(100 * value / right, 2), f"{value:,.10g}") for value in _round_steps(right)],
        [Tick(place, f"{value:g}") for place, value in zip(down(levels), levels, strict=True)],
        Tick(round(100 * min(1, mark[0] / right), 2), mark[1]) if mark else None,
    )


def _drawable(line: ArrayLike, is_log: bool) -> Floats:
    points = np.asarray(line, np.float64).reshape(-1, 2)
    kept: Floats = points[np.isfinite(points).all(axis=1) & ((points[:, 1] > 0) | (not is_log))]
    return kept


def _averaged(points: Floats) -> Floats:
    """The means of runs of points, which are fewer and smoother."""
    if len(points) <= MOST_POINTS + 1:
        return points
    return np.array([run.mean(axis=0) for run in np.array_split(points, MOST_POINTS)])


def _round_steps(end: float) -> Sequence[float]:
    """From 0, in at most five steps of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(end / 5))
    step = next(power * each for each in (1, 2, 5, 10) if end / (power * each) <= 5.001)
    step = max(step, 1) if end > 1 else step  # Iterations are whole.
    return [step * index for index in range(int(end / step + 1e-9) + 1)]


def _log_levels(low: float, high: float) -> Sequence[float]:
    """Two to seven round numbers, from below `low` to above `high`."""
    low, high = max(low, 1e-30) / 1.001, min(max(high, 1e-30), 1e30) * 1.001
    first, last = math.floor(math.log10(min(low, high / 1.002))), math.ceil(math.log10(high))
    for factors in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3)):
        levels = [factor * 10.0**power for power in range(first, last + 1) for factor in factors]
        levels = levels[max(0, int(np.searchsorted(levels, low)) - 1) : int(np.searchsorted(levels, high)) + 1]
        if 2 <= len(levels) <= 7:
            return levels
    step = math.ceil((last - first) / 6)
    return [10.0**power for power in range(first, last + step, step)]
