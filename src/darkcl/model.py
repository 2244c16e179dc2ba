"""What darkcl needs of a model, whatever its file format. Each package in `frontends` supplies one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from darkcl.graph.core import Graph, Shape, Tensor
from darkcl.graph.ops.decode import BoxCoding

Task = Literal["detect", "classify", "segment", "pose", "obb"]

LONGEST_SIDE = 16384  # Of a network's input, in pixels.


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


@dataclass(frozen=True)
class State:
    """A recurrent layer's memory. `before` is an input of the graph: zero at first, then the last pass's `after`."""

    before: Tensor
    after: Tensor


@dataclass(frozen=True)
class Lowered:
    """A model as a graph, for one input shape. A plan computes only the tensors that it is asked for."""

    graph: Graph
    input: Tensor  # Float32, stored NCHW.
    outputs: Sequence[Output]  # What `forward` returns.
    heads: Sequence[Head] = ()  # What `detect` decodes.
    scores: Output | None = None  # What `classify` ranks.
    states: Sequence[State] = ()
    uses_hier: bool = False  # Whether the graph depends on `hier`, which it does if the classes form a tree.


class Model(Protocol):
    """A model knows no device. It can be pickled, and no longer needs its files once it is open."""

    @property
    def origin(self) -> str:
        """Names the model in messages."""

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
    def classes(self) -> int: ...

    @property
    def recurrent(self) -> bool:
        """Whether an output depends on earlier inputs."""

    @property
    def parameter_count(self) -> int: ...

    def lower(self, shape: Shape, hier: float | None = None) -> Lowered:
        """A new graph, which the caller may add to. `hier` is the argument of `Network.detect`."""

    def checksum(self) -> str:
        """Equal for equal structure and weights."""
