"""darknet.py's network: load it, predict, and then ask for the boxes."""

from collections.abc import Sequence
from ctypes import POINTER, Structure, c_char_p, c_float, c_int, cast
from typing import Any

import numpy as np

from darkcl.compat.darknet import boxes
from darkcl.compat.darknet.images import IMAGE, CPath, fitted, path_of, planes_of
from darkcl.errors import UsageError
from darkcl.formats.data import read_data, read_names
from darkcl.frontends.darknet.model import as_darknet
from darkcl.frontends.darknet.taps import Output, Rows, Tapped
from darkcl.graph.core import Array
from darkcl.inference.forward import forward
from darkcl.network import Network, load, predictor_of
from darkcl.vision.geometry import Mode, fit

_USUAL_HIER = 0.5


class METADATA(Structure):
    _fields_ = ("classes", c_int), ("names", POINTER(c_char_p))


class Handle:
    """Stands for Darknet's pointer to a network. Like that, it holds the last prediction, so it serves one thread."""

    device: int | None = None  # For the networks that are loaded next.

    def __init__(self, net: Network) -> None:
        predictor = predictor_of(net)
        self.runner, self.shape, self._model = predictor.runner, predictor.shape, as_darknet(predictor.model)
        self._input: Array | None = None
        self._rows: list[Array] = []
        self._hier = _USUAL_HIER

    def predict(self, x: Array, hier: float = _USUAL_HIER) -> Any:
        """The last layer's output, as a C array."""
        if x.shape[1:] != (self.shape.c, self.shape.h, self.shape.w):
            wanted = f"{self.shape.w} x {self.shape.h} x {self.shape.c}"
            raise UsageError(f"the network takes {wanted}, not {' x '.join(map(str, x.shape[:0:-1]))}")
        model = self._model.native
        heads = [Rows(index) for index, layer in enumerate(model.layers) if layer.head]
        last = next(index for index, layer in enumerate(model.layers) if layer is model.results[-1])
        self._input, self._hier = np.array(x, order="C"), hier
        output, *self._rows = forward(self.runner, self._input, Tapped(self._model, (Output(last), *heads), hier))
        return (c_float * output.size).from_buffer(output.data)

    def detections(
        self, picture: int, size: tuple[int, int], thresh: float, hier: float, relative: int, letter: int
    ) -> Any:
        model = self._model
        if not model.native.heads:
            raise UsageError(f"{model.origin} has no detection layer; it may be a classifier")
        if self._input is None:
            raise UsageError("call predict_image before get_network_boxes")
        if model.native.tree and hier != self._hier:  # The tree is walked on the device.
            self.predict(self._input, hier)
        heads = [rows[picture].reshape(-1, 5 + model.native.heads[-1].coding.classes) for rows in self._rows]
        rows = np.concatenate([rows[rows[:, 4] > thresh] for rows in heads])
        rows[:, 5:] *= rows[:, 5:] > thresh
        rows[:, :4] = fit(size, (self.shape.w, self.shape.h), "letterbox" if letter else "stretch").to_picture(
            rows[:, :4]
        )
        rows[:, :4] *= 1 if relative else np.array(size * 2, np.float32)
        return boxes.as_detections(rows)


def set_gpu(index: int) -> None:
    """An index from `darkcl devices`, for the networks that are loaded after this."""
    Handle.device = index


def load_network(
    config_file: CPath, data_file: CPath, weights: CPath, batch_size: int = 1
) -> tuple[Handle, list[str], dict[str, boxes.Colour]]:
    """The network, its class names, and a random colour for each. Any batch runs, whatever `batch_size` says."""
    names = _names(data_file)
    network = Handle(load(path_of(config_file), path_of(weights), names, device=Handle.device))
    return network, names, boxes.class_colors(names)


def load_net_custom(cfg: CPath, weights: CPath | None, clear: int = 0, batch: int = 1) -> Handle:
    return Handle(load(path_of(cfg), path_of(weights) if weights else None, device=Handle.device))


def load_meta(data_file: CPath) -> METADATA:
    """The class names of a `.data` file, in UTF-8."""
    names = [name.encode() for name in _names(data_file)]
    return METADATA(len(names), (c_char_p * len(names))(*names))


def _names(data_file: CPath) -> list[str]:
    data = read_data(path_of(data_file))
    names = read_names(data.path("labels" if "labels" in data and "names" not in data else "names"))
    return names[: data.integer("classes")] if "classes" in data else names


def network_width(net: Handle) -> int:
    return net.shape.w


def network_height(net: Handle) -> int:
    return net.shape.h


def reset_rnn(net: Handle) -> None:
    net.runner.reset()


def free_network_ptr(net: Handle) -> None:
    net.runner.release()


def network_predict(net: Handle, data: Any) -> Any:
    """`data` points to floats of the network's size."""
    return net.predict(planes_of(IMAGE(net.shape.w, net.shape.h, net.shape.c, data)))


def predict_image(net: Handle, image: IMAGE) -> Any:
    """Run on the picture, stretched. The last layer's output can be indexed like Darknet's pointer."""
    return _predict(net, image, "stretch")


def predict_image_letterbox(net: Handle, image: IMAGE) -> Any:
    return _predict(net, image, "letterbox")


def _predict(net: Handle, image: IMAGE, mode: Mode) -> Any:
    return net.predict(fitted(planes_of(image)[0], net.shape.w, net.shape.h, mode)[None])


def get_network_boxes(
    net: Handle, w: int, h: int, thresh: float, hier: float, map: Any, relative: int, num: Any, letter: int = 0
) -> boxes.Pointer:
    """The last prediction's boxes with objectness over `thresh`, for a `w` x `h` picture. `num` gets their count."""
    _refuse_map(map)
    detections = net.detections(0, (w, h), thresh, hier, relative, letter)
    if num is not None:
        cast(num, POINTER(c_int))[0] = len(detections)
    return detections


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
) -> Any:
    """A DETNUMPAIR for each picture. `images` holds `batch_size` of them, each of the network's size."""
    _refuse_map(map)
    at_net_size = IMAGE(net.shape.w, net.shape.h, net.shape.c, images.data)  # Callers state the size before resizing.
    vars(at_net_size).update(vars(images))
    net.predict(planes_of(at_net_size, batch_size))
    each = [net.detections(picture, (w, h), thresh, hier, relative, letter) for picture in range(batch_size)]
    return (boxes.DETNUMPAIR * batch_size)(*(boxes.DETNUMPAIR(len(found), found) for found in each))


def _refuse_map(map: Any) -> None:
    if map:
        raise UsageError("a map of classes is not supported here; pass None")


def detect_image(
    network: Handle,
    class_names: Sequence[str] | METADATA,
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Any]:
    """(label, confidence, (centre x, centre y, width, height)) for each object, in pixels of `image`.

    The confidence is text, in percent, and the list is sorted by that text. With the result of `load_meta` for
    `class_names`, it is as in darknet.py before 2020: the label is bytes, and the confidence a fraction, best first.
    """
    names = class_names.names[: class_names.classes] if isinstance(class_names, METADATA) else class_names
    predict_image(network, image)
    detections = network.detections(0, (image.w, image.h), thresh, hier_thresh, relative=0, letter=0)
    if nms:
        boxes.do_nms_sort(detections, len(detections), len(names), nms)
    found = boxes.remove_negatives(detections, names, len(detections))
    if isinstance(class_names, METADATA):
        return sorted(found, key=lambda each: -each[1])
    return sorted(boxes.decode_detection(found), key=lambda each: each[1])
