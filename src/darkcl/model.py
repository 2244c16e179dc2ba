"""What darkcl needs of a model, whatever its file format. Each package in `frontends` supplies one."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from darkcl.graph.core import Array, Graph, Shape, Tensor
from darkcl.graph.layout import Dims
from darkcl.graph.ops.decode import BoxCoding
from darkcl.graph.ops.resize import PixelCoding
from darkcl.graph.stage import Stage

Task = Literal["detect", "classify", "segment", "pose", "obb"]

LONGEST_SIDE = 16384  # Of a network's input, in pixels.

# The names of a staged model's results.
ROWS = "rows"  # (batch, boxes, channels), for its one head.
PROTOTYPES = "prototypes"
SCORES = "scores"


@dataclass(frozen=True)
class Preprocessing:
    """How a picture becomes a model's input. The defaults are Darknet's."""

    pixels: PixelCoding = field(default_factory=PixelCoding)
    centred: bool = True  # Otherwise a letterboxed picture lies at the top left.
    crop: float | None = 1.0  # How much of a picture's shorter side a classifier sees. None stretches the picture.


@dataclass(frozen=True)
class Output:
    """A tensor of the graph, and the shape of the NumPy array that its buffer is read into."""

    tensor: Tensor
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Head:
    """A tensor that holds boxes, and how to decode and suppress them."""

    source: Tensor
    coding: BoxCoding
    distance_power: float | None = None  # DIoU-NMS subtracts the centres' distance, to this power, from the IoU.
    label: str = ""  # Names the head in errors.
    needs_nms: bool = True
    clipped: bool = False  # Whether boxes and keypoints are clipped to the picture.
    # The model's task says what the extra channels are. Keypoints are x and y in pixels, and perhaps a confidence.
    keypoints: int = 0


@dataclass(frozen=True)
class State:
    """A recurrent layer's memory. `before` is an input of the graph: zero at first, then the last pass's `after`."""

    before: Tensor
    after: Tensor


@dataclass(frozen=True)
class Lowered:
    """A model as a graph, for one input shape. A plan computes only the tensors that it is asked for."""

    graph: Graph
    input: Tensor  # Float32, stored NCHW unless the preprocessing says otherwise.
    outputs: Sequence[Output]  # What a forward pass computes.
    heads: Sequence[Head] = ()  # What `detect` decodes.
    scores: Output | None = None  # What `classify` ranks.
    states: Sequence[State] = ()
    uses_hier: bool = False  # Whether the graph depends on `hier`, which it does if the classes form a tree.
    prototypes: Output | None = None  # (batch, extra channels, height, width). A mask is a weighted sum of them.
    # If shapes depend on computed values, the graph is this first stage. The last gives ROWS, PROTOTYPES or SCORES.
    stage: Stage | None = None


class TensorSignature(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def dtype(self) -> np.dtype[Any] | None: ...

    @property
    def shape(self) -> tuple[int | str | None, ...] | None: ...


class NamedTensors(Hashable, Protocol):
    """A model as a function of named arrays of any rank and type."""

    @property
    def origin(self) -> str: ...

    @property
    def inputs(self) -> Sequence[TensorSignature]: ...

    @property
    def outputs(self) -> Sequence[TensorSignature]: ...

    def lower(self, shapes: Mapping[str, Dims], values: Mapping[str, Array], wanted: Sequence[str]) -> Stage: ...


class Model(Protocol):
    """A model knows no device. It can be pickled, and no longer needs its files once it is open."""

    @property
    def origin(self) -> str:
        """Names the model in messages."""

    @property
    def paths(self) -> Sequence[Path]:
        """The files that it was read from, which no output may replace."""

    @property
    def trained(self) -> bool:
        """False if the weights are random."""

    @property
    def task(self) -> Task | None:
        """None if the outputs are plain tensors."""

    @property
    def input_shape(self) -> Shape:
        """For one picture, at the model's own size."""

    @property
    def letterbox(self) -> bool:
        """Whether pictures keep their proportions unless the caller says otherwise."""

    @property
    def preprocessing(self) -> Preprocessing: ...

    @property
    def classes(self) -> int: ...

    @property
    def names(self) -> Sequence[str] | None:
        """The class names, if the model has its own."""

    @property
    def class_parents(self) -> Sequence[int] | None:
        """If the classes form a tree: each one's parent, or -1 for a root."""

    @property
    def named_tensors(self) -> NamedTensors | None:
        """What `Network.forward` runs. Without it, that runs the graph from `lower`."""

    @property
    def unrecognised(self) -> str | None:
        """If it cannot take pictures until its layout is named: why, and what to do."""

    @property
    def recurrent(self) -> bool:
        """Whether an output depends on earlier inputs."""

    @property
    def parameter_count(self) -> int: ...

    def nearest_batch(self, wanted: int) -> int:
        """`wanted`, unless the model takes only batches of one size."""

    def lower(self, shape: Shape, hier: float | None = None) -> Lowered:
        """A new graph, which the caller may add to. `hier` is the argument of `Network.detect`."""

    def checksum(self) -> str:
        """Equal for equal structure and weights."""
