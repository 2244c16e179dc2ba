"""Pictures to class scores."""

from collections.abc import Sequence

from darkcl.graph.core import Array, Shape
from darkcl.inference.forward import ForwardPass
from darkcl.inference.runner import Runner
from darkcl.inference.upload import Uploader
from darkcl.layers.builder import Layer
from darkcl.layers.model import Lowered
from darkcl.vision.geometry import Mode, fit
from darkcl.vision.images import Pixels


class ClassificationPass(ForwardPass):
    def __init__(self, runner: Runner, shape: Shape) -> None:
        super().__init__(runner, shape)
        self.uploader = Uploader(runner, shape, self.input)

    def _results(self, lowered: Lowered) -> list[Layer]:
        return [Layer(layer.scores or layer.tensor) for layer in lowered.results]


def class_scores(runner: Runner, shape: Shape, pictures: Sequence[Pixels], mode: Mode) -> Array:
    """A row for each of at most `shape.n` pictures."""
    fits = [fit((pixels.shape[1], pixels.shape[0]), (shape.w, shape.h), mode) for pixels in pictures]

    def run() -> Array:
        ready = runner.prepared(ClassificationPass, shape)
        ready.uploader.send(runner, pictures, fits)
        return ready.run()[0].reshape(shape.n, -1)[: len(pictures)]

    return runner.attempt(run)
