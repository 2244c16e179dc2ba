"""`load`, and the network that it returns."""

import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkcl import zoo
from darkcl.device.device import open_device
from darkcl.device.target import Family
from darkcl.errors import FormatError, UsageError
from darkcl.formats.cfg import read_cfg
from darkcl.formats.data import read_names
from darkcl.formats.text import StrPath
from darkcl.formats.trees import read_map, read_nodes
from darkcl.formats.weights import WeightsFile
from darkcl.graph.core import Shape
from darkcl.inference.classification import ClassificationPass, class_scores
from darkcl.inference.detection import DetectionPass, Request, detect
from darkcl.inference.forward import forward
from darkcl.inference.runner import Precision, Runner
from darkcl.layers.builder import LONGEST_SIDE, Dialect, Settings
from darkcl.layers.model import Model
from darkcl.vision.geometry import Mode
from darkcl.vision.images import Picture, Pixels, ahead, to_pixels
from darkcl.vision.results import Classification, Detections, with_pictures

T = TypeVar("T")

Pictures = list[Any] | tuple[Picture, ...]

_GPU_BATCH = 16


def load(
    cfg: StrPath,
    weights: StrPath | None = None,
    names: StrPath | Sequence[str] | None = None,
    *,
    device: int | str | None = None,
    precision: Precision = "fp32",
    dialect: Dialect = "alexeyab",
    size: tuple[int, int] | None = None,
) -> "Network":
    """Open a Darknet model.

    Args:
        cfg: The `.cfg` file, or the name of a published model such as "yolov4-tiny", which is fetched once.
        weights: The `.weights` file. Without one, the weights are the published model's, or else random.
        names: A file of class names, or the names themselves. Without them, a class is named by its number.
        device: An index from `darkcl devices`, or part of a device's or platform's name.
            The default is DARKCL_DEVICE, or else the fastest.
        precision: "fp16" is faster on GPUs, and moves confidences by about 0.01 at most.
        dialect: Whose arithmetic and preprocessing to follow where Darknet's forks differ.
        size: The (width, height) that pictures are resized to, in place of the cfg's.
    """
    for what, path in (("cfg", cfg), ("weights", "" if weights is None else weights)):
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"{what} must be a path, not {type(path).__name__}")
    if isinstance(names, Mapping | Set | bytes) or not isinstance(names, os.PathLike | Iterable | None):
        raise UsageError(f"names must be a path or a list of names, not {type(names).__name__}")
    cfg, weights, names = zoo.resolved(cfg, weights, names)
    model = Model(read_cfg(cfg), None if weights is None else WeightsFile(weights), dialect)
    shape = model.input_shape
    if size is not None:
        sides = list(size) if np.iterable(size) else []
        if len(sides) != 2 or not all(isinstance(n, numbers.Integral) and 0 < n <= LONGEST_SIDE for n in sides):
            raise UsageError(f"size must be (width, height), each from 1 to {LONGEST_SIDE}, not {size!r}")
        shape = shape._replace(w=int(sides[0]), h=int(sides[1]))
        model.lower(shape)
    labels = _class_names(model, names)
    return Network(Runner(model, open_device(device), precision), shape, labels)


def _class_names(model: Model, names: StrPath | Sequence[str] | None) -> Sequence[str]:
    heads = model.native.heads
    count = max(head.coding.classes for head in heads) if heads else model.native.results[0].tensor.shape.size
    if names is None:
        return _Numbers(count)
    is_file = isinstance(names, str | os.PathLike)
    labels = read_names(names) if isinstance(names, str | os.PathLike) else [str(name) for name in names]
    # Darknet's own ImageNet list names 21,842 classes for its nets of 1,000.
    if len(labels) < count or (heads and len(labels) > count):
        raise FormatError(
            f"{names if is_file else 'the list'} has {len(labels)} names, but {model.origin} has {count} classes"
        )
    return labels[:count]


class _Numbers(Sequence[str]):
    """ "0", "1", ... without storing them: a network that is no classifier may have millions of outputs."""

    def __init__(self, count: int) -> None:
        self._range = range(count)

    def __len__(self) -> int:
        return len(self._range)

    def __getitem__(self, index: Any) -> Any:
        return [str(each) for each in self._range[index]] if isinstance(index, slice) else str(self._range[index])


class Network:
    """A model on a device. Make one with `load`. Threads may share it; their calls take turns."""

    def __init__(self, runner: Runner, shape: Shape, names: Sequence[str]) -> None:
        self._runner, self._shape, self._names = runner, shape, names
        self._batch: int | None = None  # How many pictures of a list run at once, whatever its length.

    @property
    def names(self) -> list[str]:
        """The class names, by class id."""
        return list(self._names)

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) that pictures are resized to."""
        return self._shape.w, self._shape.h

    @property
    def device(self) -> str:
        """The name of the device that runs it."""
        return self._runner.device.target.name

    @overload
    def detect(
        self,
        image: Picture,
        thresh: float = ...,
        nms: float = ...,
        *,
        hier: float = ...,
        letterbox: bool | None = ...,
        exif: bool = ...,
    ) -> Detections: ...

    @overload
    def detect(
        self,
        image: Pictures,
        thresh: float = ...,
        nms: float = ...,
        *,
        hier: float = ...,
        letterbox: bool | None = ...,
        exif: bool = ...,
    ) -> list[Detections]: ...

    def detect(
        self,
        image: Picture | Pictures,
        thresh: float = 0.25,
        nms: float = 0.45,
        *,
        hier: float = 0.5,
        letterbox: bool | None = None,
        exif: bool = True,
    ) -> Detections | list[Detections]:
        """Find objects in a path, PIL image or RGB uint8 array. A list gives a list.

        Args:
            thresh: Keep what scores above this.
            nms: Drop a box that a better one of its class overlaps by more than this. 0 drops none.
            hier: Where classes form a tree, as in YOLO9000, a box takes the most exact one that is likelier than this.
            letterbox: Keep the picture's proportions, with a grey border. The default follows the cfg and dialect.
            exif: Turn a photo the way that its camera says.
        """
        if not self._runner.model.native.heads:
            raise UsageError(f"{self._runner.model.origin} has no detection layer; it may be a classifier")
        for name, value in (("thresh", thresh), ("nms", nms), ("hier", hier)):
            if not isinstance(value, numbers.Real) or not 0 <= value <= 1:
                raise UsageError(f"{name} must be a number from 0 to 1, not {value!r}")
        request = Request(self._mode(letterbox, "stretch"), thresh, nms, hier, self._names)
        found = self._each(image, exif, lambda shape, batches: detect(self._runner, shape, batches, request))
        return with_pictures(found, image, exif)

    @overload
    def classify(
        self, image: Picture, top: int = ..., *, letterbox: bool | None = ..., exif: bool = ...
    ) -> Classification: ...

    @overload
    def classify(
        self, image: Pictures, top: int = ..., *, letterbox: bool | None = ..., exif: bool = ...
    ) -> list[Classification]: ...

    def classify(
        self, image: Picture | Pictures, top: int = 5, *, letterbox: bool | None = None, exif: bool = True
    ) -> Classification | list[Classification]:
        """The `top` likeliest classes of a picture's centre or, with `letterbox`, all of it. A list gives a list."""
        if self._runner.model.native.heads:
            raise UsageError(f"{self._runner.model.origin} is a detector, not a classifier")
        if not isinstance(top, numbers.Integral) or top < 1:
            raise UsageError(f"top must be a whole number from 1, not {top!r}")
        mode = self._mode(letterbox, "crop")

        def best(shape: Shape, batches: Iterable[list[Pixels]]) -> Iterator[Classification]:
            for batch in batches:
                for scores in class_scores(self._runner, shape, batch, mode):
                    ids = np.argsort(-scores, kind="stable")[:top]
                    yield Classification(scores[ids], ids, [self._names[i] for i in ids.tolist()])

        return self._each(image, exif, best)

    def forward(self, x: ArrayLike) -> list[NDArray[np.float32]]:
        """Each detection head's output, or else the last layer's, in Darknet's layout.

        `x` is (batch, channels, height, width), of any batch and any size that the layers can join,
        or (batch, inputs). Pictures are RGB in 0..1. For a recurrent network, each row is the next step
        of a sequence of its own.
        """
        _, h, w, c = self._runner.model.input_shape
        try:
            array = np.asarray(x).astype(np.float32, casting="same_kind", copy=False)
        except (TypeError, ValueError):
            raise UsageError("forward takes an array of real numbers") from None
        if array.ndim == 2 and array.shape[1] == c * h * w:
            array = array.reshape(-1, c, h, w)
        if array.ndim != 4 or array.shape[1] != c or not array.size or max(array.shape[2:]) > LONGEST_SIDE:
            wanted = f"(batch, {c})" if h * w == 1 else f"(batch, {c}, height, width)"
            raise UsageError(f"forward takes the shape {wanted}, not {array.shape}")
        return forward(self._runner, array)

    def reset(self) -> None:
        """Forget the state that recurrent layers keep between calls."""
        self._runner.reset()

    def _mapped(self, path: StrPath) -> "Network":
        """This detector with the classes of its tree that a map file lists. Without a tree, a map means nothing."""
        model = self._runner.model
        if not (model.native.heads and model.native.tree):
            return self
        nodes = read_map(path, len(model.native.tree.parents))
        return self._with(Settings(class_map=nodes), [self._names[node] for node in nodes])

    def _proposer(self) -> "Network":
        """This detector with one class, "object", whose score is a box's objectness."""
        return self._with(Settings(proposals=True), ["object"])

    def _ranking_leaves(self, path: StrPath | None = None) -> "Network":
        """This classifier, scoring only the leaves of its tree, if it has one, or the nodes that a file names."""
        if not (tree := self._runner.model.native.tree):
            return self
        return self._with(Settings(ranked=tree.leaves if path is None else read_nodes(path, tree)), self._names)

    def _with(self, settings: Settings, names: Sequence[str]) -> "Network":
        old = self._runner
        model = Model(old.model.sections, old.model.weights, old.model.dialect, settings)
        return Network(Runner(model, old.device, "fp16" if old.half else "fp32"), self._shape, names)

    def _prepare(self) -> None:
        """Compile, plan and upload now, not at the first picture."""
        kind = DetectionPass if self._runner.model.native.heads else ClassificationPass
        self._runner.attempt(lambda: self._runner.prepared(kind, self._shape._replace(n=self._batch or 1)))

    def _batch_size(self, most: int = _GPU_BATCH) -> int:
        """Only a GPU gains from several pictures at once."""
        wanted = most if self._runner.device.target.family == Family.GPU else 1
        return self._runner.largest_batch(self._shape._replace(n=wanted))

    def _in_batches_of(self, count: int) -> "Network":
        """This network with one plan for every list. A batch's size can change the last bits of its results."""
        same = Network(self._runner, self._shape, self._names)
        same._batch = self._batch_size(count)
        return same

    def _mode(self, letterbox: bool | None, otherwise: Mode) -> Mode:
        return "letterbox" if (self._runner.model.letterbox if letterbox is None else letterbox) else otherwise

    def _each(
        self, image: Picture | Pictures, exif: bool, run: Callable[[Shape, Iterable[list[Pixels]]], Iterator[T]]
    ) -> T | list[T]:
        if not isinstance(image, list | tuple):
            (result,) = run(self._shape, [[to_pixels(image, self._shape.c, exif)]])
            return result
        # A power of two, so that lists of many lengths share few plans.
        count = self._batch or self._batch_size(min(_GPU_BATCH, 1 << max(0, len(image) - 1).bit_length()))
        shape = self._shape._replace(n=count)
        decoded = self._decoded(image, exif, 2 * shape.n)
        return list(run(shape, iter(lambda: list(islice(decoded, shape.n)), [])))

    def _decoded(self, images: Pictures, exif: bool, depth: int) -> Iterator[Pixels]:
        def decode(image: Picture) -> Pixels:
            return to_pixels(image, self._shape.c, exif)

        if all(isinstance(image, str | os.PathLike) for image in images):
            return (pixels.result() for _, pixels in ahead(decode, images, depth))
        return map(decode, images)  # A PIL image that is listed twice cannot be loaded by two threads.
