"""The chart of a run's loss and validation score."""

import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darkcl.errors import DarkclWarning, FormatError, UsageError
from darkcl.formats.files import StrPath, refuse_overwriting, replacing
from darkcl.training.history import History

_SECONDS_BETWEEN_CHARTS = 20
_SIZE, _PLOT = (1000, 640), (70, 50, 930, 590)  # The plot's left, top, right and bottom.
_LOSS_COLOUR, _SCORE_COLOUR = "#1f5fbf", "#d0342c"


class Charts:
    """The files that the chart is drawn in."""

    def __init__(
        self,
        chosen: StrPath | None = None,
        defaults: Sequence[str] = (),
        inputs: Callable[[], Iterable[StrPath | None]] = tuple,
    ) -> None:
        """A `chosen` file that is one of the `inputs` is refused. A default one is skipped, with a warning."""
        self._paths: list[StrPath] = []
        self._drawn_at = time.monotonic()
        if chosen is not None:
            if not (str(chosen).lower().endswith(".png") and Path(chosen).parent.is_dir()):
                raise UsageError(f"-chart needs a .png file in a folder that exists, not {chosen}")
            refuse_overwriting([chosen], inputs())
            self._paths.append(chosen)
        for path in defaults:
            try:
                refuse_overwriting([path], inputs())
                self._paths.append(path)
            except UsageError:
                warnings.warn(f"{path} is one of the inputs, so no chart is drawn over it", DarkclWarning, 2)

    @property
    def are_due(self) -> bool:
        return time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_CHARTS

    def draw(self, history: History, iterations: int, score_name: str) -> None:
        self._drawn_at = time.monotonic()
        if not (self._paths and history.losses):
            return
        image = _render(history, iterations, score_name)
        for path in list(self._paths):
            try:
                with replacing(path) as file:
                    image.save(file, "PNG")
            except FormatError as error:  # The run matters more than its chart.
                self._paths.remove(path)
                warnings.warn(str(error), DarkclWarning, 2)


def _render(history: History, iterations: int, score_name: str) -> Image.Image:
    """The loss is on a logarithmic scale, since it falls by orders of magnitude."""
    image, font = Image.new("RGB", _SIZE, "white"), ImageFont.load_default(14)
    pen, (left, top, right, bottom) = ImageDraw.Draw(image), _PLOT
    powers = np.log10(np.maximum([loss for _, loss in history.losses], 1e-6))
    low, high = int(np.floor(powers.min())), int(np.floor(powers.max())) + 1

    def point(iteration: float, height: float) -> tuple[float, float]:
        return left + (right - left) * iteration / iterations, bottom - (bottom - top) * height

    for tenth in range(11):
        x, y = point(iterations * tenth / 10, tenth / 10)
        pen.line([(x, top), (x, bottom)], "#e4e4e4")
        pen.text((x, bottom + 8), str(round(iterations * tenth / 10)), "black", font, anchor="mt")
        if history.scores:
            pen.text((right + 8, y), f"{10 * tenth}%", _SCORE_COLOUR, font, anchor="lm")
    for loss in [*(each * 10.0**power for power in range(low, high) for each in (1, 2, 5)), 10.0**high]:
        _, y = point(0, (np.log10(loss) - low) / (high - low))
        pen.line([(left, y), (right, y)], "#e4e4e4")
        pen.text((left - 8, y), f"{loss:g}", _LOSS_COLOUR, font, anchor="rm")
    heights = (powers - low) / (high - low)
    pen.line([point(at, height) for (at, _), height in zip(history.losses, heights, strict=True)], _LOSS_COLOUR, 2)
    last, loss = history.losses[-1]
    pen.text((left, 20), f"average loss {loss:.4f} at iteration {last:.0f} of {iterations}", _LOSS_COLOUR, font)
    if history.scores:
        pen.line([point(*each) for each in history.scores], _SCORE_COLOUR, 2)
        for x, y in (point(*each) for each in history.scores):
            pen.ellipse((x - 3, y - 3, x + 3, y + 3), _SCORE_COLOUR)
        pen.text(
            (right, 20), f"{score_name} {history.scores[-1][1]:.1%}, best {history.best:.1%}", _SCORE_COLOUR, font, "ra"
        )
    return image
