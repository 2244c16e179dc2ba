"""How a run has gone so far, and its chart."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darkcl.graph.core import Array

_SIZE, _PLOT = (1000, 640), (70, 50, 930, 590)  # The plot's left, top, right and bottom.
_LOSS_COLOUR, _SCORE_COLOUR = "#1f5fbf", "#d0342c"
_MOST_POINTS = 4000


@dataclass
class History:
    losses: list[tuple[float, float]] = field(default_factory=list)  # The iteration, and the running average.
    scores: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    def restored(cls, state: Mapping[str, Array]) -> "History":
        return cls(*([(at, value) for at, value in state[name].tolist()] for name in ("losses", "scores")))

    def state(self) -> dict[str, Array]:
        return {"losses": np.reshape(self.losses, (-1, 2)), "scores": np.reshape(self.scores, (-1, 2))}

    @property
    def best(self) -> float | None:
        return max((score for _, score in self.scores), default=None)

    def add_loss(self, iteration: int, loss: float) -> float:
        average = 0.9 * self.losses[-1][1] + 0.1 * loss if self.losses else loss
        if len(self.losses) > _MOST_POINTS:
            apart = 1 << int(2 * iteration // _MOST_POINTS).bit_length()
            self.losses = [(at, each) for at, each in self.losses if at % apart == 0]
        self.losses.append((iteration, average))
        return average

    def chart(self, iterations: int, score_name: str) -> Image.Image:
        """The loss is on a logarithmic scale, since it falls by orders of magnitude."""
        image, font = Image.new("RGB", _SIZE, "white"), ImageFont.load_default(14)
        pen, (left, top, right, bottom) = ImageDraw.Draw(image), _PLOT
        powers = np.log10(np.maximum([loss for _, loss in self.losses], 1e-6))
        low, high = int(np.floor(powers.min())), int(np.floor(powers.max())) + 1

        def point(iteration: float, height: float) -> tuple[float, float]:
            return left + (right - left) * iteration / iterations, bottom - (bottom - top) * height

        for tenth in range(11):
            x, y = point(iterations * tenth / 10, tenth / 10)
            pen.line([(x, top), (x, bottom)], "#e4e4e4")
            pen.text((x, bottom + 8), str(round(iterations * tenth / 10)), "black", font, anchor="mt")
            if self.scores:
                pen.text((right + 8, y), f"{10 * tenth}%", _SCORE_COLOUR, font, anchor="lm")
        for loss in [*(each * 10.0**power for power in range(low, high) for each in (1, 2, 5)), 10.0**high]:
            _, y = point(0, (np.log10(loss) - low) / (high - low))
            pen.line([(left, y), (right, y)], "#e4e4e4")
            pen.text((left - 8, y), f"{loss:g}", _LOSS_COLOUR, font, anchor="rm")
        heights = (powers - low) / (high - low)
        pen.line([point(at, height) for (at, _), height in zip(self.losses, heights, strict=True)], _LOSS_COLOUR, 2)
        last, loss = self.losses[-1]
        pen.text((left, 20), f"average loss {loss:.4f} at iteration {last:.0f} of {iterations}", _LOSS_COLOUR, font)
        if self.scores:
            pen.line([point(*each) for each in self.scores], _SCORE_COLOUR, 2)
            for x, y in (point(*each) for each in self.scores):
                pen.ellipse((x - 3, y - 3, x + 3, y + 3), _SCORE_COLOUR)
            pen.text(
                (right, 20), f"{score_name} {self.scores[-1][1]:.1%}, best {self.best:.1%}", _SCORE_COLOUR, font, "ra"
            )
        return image
