"""libdarknet's network calls: load a network, predict, and then ask for the boxes."""

from collections.abc import Sequence
from ctypes import POINTER, Structure, c_char_p, c_float, c_int, cast
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from darkcl.compat.darknet.boxes import BOX, DETNUMPAIR, Pointer, as_detections, class_colors, do_nms_sort
from darkcl.compat.darknet.images import IMAGE, CPath, fitted, path_of, planes_of
from darkcl.errors import UsageError
from darkcl.formats.data import read_data, read_names
from darkcl.frontends.darknet.model import as_darknet
from darkcl.frontends.darknet.taps import Output, Rows, Tapped
from darkcl.graph.core import Array
from darkcl.inference.forward import forward
from darkcl.network import load, predictor_of
from darkcl.vision.geometry import Mode, fit

_DEFAULT_HIER = 0.5
_NOT_GIVEN: Any = object()


class METADATA(Structure):
    _fields_ = ("classes", c_int), ("names", POINTER(c_char_p))


class Handle:
    """Takes the place of Darknet's pointer to a network. It holds the last prediction, so it serves one thread."""

    device: ClassVar[int | None] = None  # Set by `set_gpu`.

    def __init__(
        self, cfg: CPath, weights: CPath | None, names: Sequence[str] | None = None, pjreddie: bool = False
    ) -> None:
        predictor = predictor_of(load(path_of(cfg), path_of(weights) if weights else None, names, device=self.device))
        self.runner, self.shape, self.names = predictor.runner, predictor.shape, predictor.names
        self.model = as_darknet(predictor.model)
        self.pjreddie = pjreddie  # Whether calls that both forks have, such as `detect`, follow pjreddie's.
        self.skipped_classes: set[int] = set()
        self._heads = [Rows(index) for index, layer in enumerate(self.model.native.layers) if layer.head]
        self._input: Array | None = None
        self._rows: list[Array] = []
        self._hier = _DEFAULT_HIER

    @cached_property
    def box_count(self) -> int:
        """How many boxes the network gives for a picture, whatever their scores."""
        return sum(output.shape[1] for output in Tapped(self.model, tuple(self._heads))(self.shape).outputs)

    def predict(self, x: Array, hier: float = _DEFAULT_HIER) -> Pointer:
        """The last layer's output."""
        if x.shape[1:] != (self.shape.c, self.shape.h, self.shape.w):
            wanted = f"{self.shape.w} x {self.shape.h} x {self.shape.c}"
            raise UsageError(f"the network takes {wanted}, not {' x '.join(map(str, x.shape[:0:-1]))}")
        native = self.model.native
        last = next(index for index, layer in enumerate(native.layers) if layer is native.results[-1])
        self._input, self._hier = np.array(x, order="C"), hier
        output, *self._rows = forward(self.runner, self._input, Tapped(self.model, (Output(last), *self._heads), hier))
        return (c_float * output.size).from_buffer(output.data)

    def predict_image(self, image: IMAGE, mode: Mode) -> Pointer:
        return self.predict(fitted(planes_of(image)[0], self.shape.w, self.shape.h, mode)[None])

    def rows(
        self, size: tuple[int, int], thresh: float, hier: float, relative: int, letter: int, picture: int = 0
    ) -> Array:
        """Every box of the last prediction as (x, y, w, h, objectness, scores...). Scores up to `thresh` are zero."""
        if not self._heads:
            raise UsageError(f"{self.model.origin} has no detection layer; it may be a classifier")
        if self._input is None:
            raise UsageError("call predict_image before get_network_boxes")
        if self.model.native.tree and hier != self._hier:  # `hier` is applied on the device, so run again.
            self.predict(self._input, hier)
        rows = np.concatenate([head[picture] for head in self._rows])
        scores = rows[:, 5:]
        scores *= (scores > thresh) & (rows[:, 4:5] > thresh)
        scores[:, [each for each in self.skipped_classes if 0 <= each < scores.shape[1]]] = 0
        placed = fit(size, (self.shape.w, self.shape.h), "letterbox" if letter else "stretch")
        rows[:, :4] = placed.to_picture(rows[:, :4]) * (1 if relative else np.array(size * 2, np.float32))
        return rows


class LoadedNetwork(tuple[Any, ...]):
    """The network, its class names and their colours.

    AlexeyAB's `load_network` returns all three and hank-ai's only the first, so this also serves as the network.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(self[0], name)


def set_gpu(index: int) -> None:
    """An index from `darkcl devices`, for the networks that are loaded after this."""
    Handle.device = index


def load_network(config_file: CPath, data_file: CPath | None, weights: CPath, batch_size: int = 1) -> Any:
    """The network, its class names, and a random colour for each. Any batch runs, whatever `batch_size` says."""
    network = Handle(config_file, weights, read_class_names(data_file) if data_file else None)
    return LoadedNetwork((network, list(network.names), class_colors(network.names)))


def load_net(cfg: CPath, weights: CPath | None, clear: int = 0, batch: int = 1) -> Handle:
    """pjreddie's darknet.py has only this loader, so `detect` and `classify` behave as his do on this network."""
    return Handle(cfg, weights, pjreddie=True)


def load_net_custom(cfg: CPath, weights: CPath | None, clear: int = 0, batch: int = 1) -> Handle:
    return Handle(cfg, weights)


def load_meta(data_file: CPath) -> METADATA:
    """The class names of a `.data` file, in UTF-8."""
    names = [name.encode() for name in read_class_names(data_file)]
    return METADATA(len(names), (c_char_p * len(names))(*names))


def read_class_names(data_file: CPath) -> list[str]:
    """From a `.data` file, or from the `.names` file that scripts for hank-ai's fork give in its place."""
    if Path(path := path_of(data_file)).suffix.lower() == ".names":
        return read_names(path)
    data = read_data(path)
    names = read_names(data.path("labels" if "labels" in data and "names" not in data else "names"))
    return names[: data.integer("classes")] if "classes" in data else names


def network_width(net: Handle) -> int:
    return net.shape.w


def network_height(net: Handle) -> int:
    return net.shape.h


def network_dimensions(net: Handle, w: Any = None, h: Any = None, c: Any = None) -> tuple[int, int, int]:
    """Width, height and channels. They are also stored in any C integers that are given."""
    dimensions = net.shape.w, net.shape.h, net.shape.c
    for target, value in zip((w, h, c), dimensions, strict=True):
        _store(target, value)
    return dimensions


def _store(target: Any, value: int) -> None:
    """Set an `int *` argument, which ctypes lets the caller give as a c_int, a pointer or None."""
    if isinstance(target, c_int):
        target.value = value
    elif target:
        cast(target, POINTER(c_int))[0] = value


def reset_rnn(net: Handle) -> None:
    net.runner.reset()


def free_network_ptr(net: Handle) -> None:
    net.runner.release()


def add_skipped_class(net: Handle, class_id: int) -> None:
    """Leave this class out of the network's detections."""
    net.skipped_classes.add(class_id)


def del_skipped_class(net: Handle, class_id: int) -> None:
    net.skipped_classes.discard(class_id)


def clear_skipped_classes(net: Handle) -> None:
    net.skipped_classes.clear()


def network_predict(net: Handle, data: Any) -> Pointer:
    """`data` points to floats of the network's size. The first darknet.py gave an IMAGE, which is letterboxed."""
    if isinstance(data, IMAGE):
        return net.predict_image(data, "letterbox")
    if hasattr(data, "__len__") and len(data) < net.shape.size:
        raise UsageError(f"the network takes {net.shape.size} values, not {len(data)}")
    return net.predict(planes_of(IMAGE(*network_dimensions(net), data)))


def predict_image(net: Handle, image: IMAGE) -> Pointer:
    """Run on the picture, stretched. Returns the last layer's output."""
    return net.predict_image(image, "stretch")


def predict_image_letterbox(net: Handle, image: IMAGE) -> Pointer:
    return net.predict_image(image, "letterbox")


def get_network_boxes(
    net: Handle,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: Any,
    relative: int,
    num: Any = _NOT_GIVEN,
    letter: int = 0,
) -> Pointer:
    """The last prediction's boxes with objectness over `thresh`, for a `w` x `h` picture. `num` gets their count.

    Without `num`, as in early 2018, there are always `num_boxes(net)` of them.
    """
    _refuse_map(map)
    rows = net.rows((w, h), thresh, hier, relative, letter)
    if num is not _NOT_GIVEN:
        rows = rows[rows[:, 4] > thresh]
        _store(num, len(rows))
    return as_detections(rows)


def network_predict_batch(
    net: Handle,
    images: IMAGE,
    batch_size: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: Any,
    relative: int,
    letter: int,
) -> Pointer:
    """A DETNUMPAIR for each picture. `images` holds `batch_size` of them, each of the network's size."""
    _refuse_map(map)
    at_net_size = IMAGE(*network_dimensions(net), images.data)  # Scripts often label it with the original size.
    vars(at_net_size).update(vars(images))
    net.predict(planes_of(at_net_size, batch_size))
    pairs = (DETNUMPAIR * batch_size)()
    for picture in range(batch_size):
        rows = net.rows((w, h), thresh, hier, relative, letter, picture)
        found = as_detections(rows[rows[:, 4] > thresh])
        pairs[picture] = DETNUMPAIR(len(found), found)
    return pairs


def _refuse_map(map: Any) -> None:
    if map:
        raise UsageError("a map of classes is not supported here; pass None")


def num_boxes(net: Handle) -> int:
    return net.box_count


def make_network_boxes(net: Handle, thresh: float = 0.0, num: Any = None) -> Pointer:
    """Blank DETECTIONs, enough for every box of the network. `num` gets their count."""
    _store(num, net.box_count)
    return as_detections(np.zeros((net.box_count, 5 + net.model.classes), np.float32))


def make_boxes(net: Handle) -> Pointer:
    """For `network_detect` to fill."""
    return (BOX * net.box_count)()


def make_probs(net: Handle) -> Pointer:
    """For `network_detect` to fill: for each box, a score for each class and then the best of them."""
    return (c_float * (net.model.classes + 1) * net.box_count)()


def network_detect(
    net: Handle, image: IMAGE, thresh: float, hier: float, nms: float, boxes: Pointer, probs: Pointer
) -> None:
    """pjreddie's call of 2017: predict on the letterboxed picture, and fill `boxes`, in pixels, and `probs`."""
    net.predict_image(image, "letterbox")
    rows = net.rows((image.w, image.h), thresh, hier, relative=0, letter=1)
    detections, classes = as_detections(rows), net.model.classes
    if nms:
        do_nms_sort(detections, len(rows), classes, nms)
    for index, (detection, best) in enumerate(zip(detections, rows[:, 5:].max(axis=1), strict=True)):
        boxes[index], probs[index][:] = detection.bbox, [*detection.prob[:classes], best]
