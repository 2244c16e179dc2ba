"""A model as the named layers that OpenCV 4 would make of its files. `darkcl.dnn` sees every format through this."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from darkcl.formats.text import StrPath
from darkcl.frontends.darknet.opencv_layers import DarknetLayers
from darkcl.graph.core import Array, Shape
from darkcl.model import Lowered, Model


class NamedLayer(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str:
        """OpenCV's, such as "Convolution". A "Region" gives (batch, boxes, 5 + classes)."""

    @property
    def inputs(self) -> Sequence[str]:
        """The names of the layers, or of the model's inputs, that it reads."""

    @property
    def nms(self) -> float:
        """The IoU above which OpenCV suppresses the boxes of this "Region". 0 suppresses none."""

    def weights(self) -> list[Array]:
        """In OpenCV's order and shapes."""


class NamedLayers(Protocol):
    @property
    def model(self) -> Model: ...

    @property
    def inputs(self) -> Mapping[str, Sequence[int | str]]:
        """Each input's shape, of any rank. A word stands for a size that the caller chooses."""

    @property
    def layers(self) -> Sequence[NamedLayer]:
        """In running order."""

    def lowering(self, names: Sequence[str]) -> Callable[[Shape], Lowered]:
        """For `inference.forward`, which then returns those layers' outputs. Equal names give equal lowerings."""


def open_darknet(cfg: StrPath | bytes, weights: StrPath | bytes | None) -> NamedLayers:
    """Each is a path, or the file's contents. Without weights, they are random."""
    return DarknetLayers(cfg, weights)
