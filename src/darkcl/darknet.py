"""Every past `darknet.py` of pjreddie's, AlexeyAB's and hank-ai's, with no library to build. See docs/migrating.md.

The functions that read `altNames`, `netMain` or `metaMain` are defined here, because scripts read and set those.
"""

# darknet.py's own imports were public: scripts use `darknet.c_float`, or `math` after `from darknet import *`.
import ctypes as ct
import math
import os
import random
from collections.abc import Sequence
from ctypes import *  # noqa: F403
from inspect import isfunction
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from darkcl import __version__
from darkcl.compat.darknet.boxes import (
    BOX,
    DETECTION,
    DETNUMPAIR,
    bbox2points,
    class_colors,
    decode_detection,
    do_nms_obj,
    do_nms_sort,
    draw_boxes,
    non_max_suppression_fast,
    print_detections,
    remove_negatives,
    remove_negatives_faster,
)
from darkcl.compat.darknet.images import (
    IMAGE,
    CPath,
    array_to_image,
    copy_image_from_bytes,
    letterbox_image,
    load_image,
    make_image,
    path_of,
    rgbgr_image,
)
from darkcl.compat.darknet.network import (
    METADATA,
    Handle,
    add_skipped_class,
    clear_skipped_classes,
    del_skipped_class,
    free_network_ptr,
    get_network_boxes,
    load_meta,
    load_net,
    load_net_custom,
    load_network,
    make_boxes,
    make_network_boxes,
    make_probs,
    network_detect,
    network_dimensions,
    network_height,
    network_predict,
    network_predict_batch,
    network_width,
    num_boxes,
    predict_image,
    predict_image_letterbox,
    read_class_names,
    reset_rnn,
    set_gpu,
)
from darkcl.errors import UsageError
from darkcl.formats.files import file_errors
from darkcl.vision.images import to_pixels

FloatPtr, IntPtr = ct.POINTER(ct.c_float), ct.POINTER(ct.c_int)
DETECTIONPtr, DETNUMPAIRPtr = ct.POINTER(DETECTION), ct.POINTER(DETNUMPAIR)

hasGPU = True  # Scripts test this before they call `set_gpu`.

# `performDetect` sets these three. Once `altNames` is set, it replaces the bytes of a METADATA as labels.
netMain: Handle | None = None
metaMain: METADATA | None = None
altNames: Sequence[str] | None = None

_log_file = ""

predict = network_predict
network_predict_custom = network_predict_batch
load_img = load_image
letterbox_img = letterbox_image


def _do_nothing(*_: object) -> None:
    """Python frees pictures and detections itself, and darkcl has no CPU set-up and no verbose log."""


free_image = free_detections = free_batch_detections = free_ptrs = init_cpu = set_verbose = _do_nothing


def version_short() -> bytes:
    """darkcl's version."""
    return __version__.encode()


def version_string() -> bytes:
    return b"v" + version_short()


def set_output_stream(filename: CPath | None) -> None:
    """Send what `show_version_info` prints to a file. With no name, it goes to standard output again."""
    global _log_file
    _log_file = path_of(filename or "")


def show_version_info() -> None:
    line = f"darkcl {__version__}: Darknet on OpenCL"
    if not _log_file:
        print(line)
        return
    with file_errors("write", _log_file), Path(_log_file).open("a", encoding="utf-8") as log:
        print(line, file=log)


def c_array(ctype: Any, values: Sequence[Any]) -> Any:
    array = (ctype * len(values))()
    array[:] = values
    return array


def sample(probs: Sequence[float]) -> int:
    """A random index, each as likely as its share of `probs`."""
    return random.choices(range(len(probs)), probs)[0]


def _labels(meta: METADATA) -> Sequence[Any]:
    return meta.names[: meta.classes] if altNames is None else altNames[: meta.classes]


def _best_first(results: Any) -> list[Any]:
    return sorted(results, key=lambda each: -each[1])


def classify(net: Handle, meta: METADATA, im: IMAGE) -> list[tuple[Any, float]]:
    """(label, score) for every class, best first. The picture is letterboxed if the network is from `load_net`."""
    scores = net.predict_image(im, "letterbox" if net.pjreddie else "stretch")
    return _best_first(zip(_labels(meta), scores, strict=False))


def detect(
    net: Handle,
    meta: METADATA,
    image: CPath | IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> list[Any]:
    """(b"label", score, (centre x, centre y, width, height)) for each object in a picture file, best first.

    On a network from `load_net` it letterboxes and suppresses across classes, as pjreddie's does. On any other it
    stretches and suppresses within each class, as AlexeyAB's does.
    """
    if isinstance(image, IMAGE) and net.model.task == "classify":  # As in the first darknet.py.
        return classify(net, meta, image)
    picture = image if isinstance(image, IMAGE) else load_image(image)
    return _best_first(_objects(net, _labels(meta), picture, thresh, hier_thresh, nms, net.pjreddie))


def detect_image(
    network: Any = None,
    class_names: Any = None,
    image: Any = None,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
    *,
    net: Handle | None = None,
    meta: METADATA | None = None,
    im: IMAGE | None = None,
) -> list[Any]:
    """(label, confidence, (centre x, centre y, width, height)) for each object, in pixels of `image`.

    The confidence is text, in percent, and the list is sorted by that text. With the result of `load_meta` for
    `class_names`, the list is like `detect`'s, as it was before 2020. `net`, `meta` and `im` were the arguments' names.
    """
    network, class_names, image = net or network, meta or class_names, im or image
    if network is None or class_names is None:
        raise UsageError("detect_image needs a network, its class names and an IMAGE")
    if isinstance(class_names, METADATA):
        return _best_first(_objects(network, _labels(class_names), image, thresh, hier_thresh, nms))
    found = decode_detection(_objects(network, class_names, image, thresh, hier_thresh, nms))
    return sorted(found, key=lambda each: each[1])


def _objects(
    net: Handle, labels: Sequence[Any], image: IMAGE, thresh: float, hier: float, nms: float, pjreddie: bool = False
) -> list[Any]:
    net.predict_image(image, "letterbox" if pjreddie else "stretch")
    detections = get_network_boxes(net, image.w, image.h, thresh, hier, None, 0, None, letter=pjreddie)
    if nms:
        (do_nms_obj if pjreddie else do_nms_sort)(detections, len(detections), len(labels), nms)
    return remove_negatives(detections, labels, len(detections))


def performDetect(
    imagePath: CPath = "data/dog.jpg",
    thresh: float = 0.25,
    configPath: CPath = "./cfg/yolov4.cfg",
    weightPath: CPath = "yolov4.weights",
    metaPath: CPath = "./cfg/coco.data",
    showImage: bool = True,
    makeImageOnly: bool = False,
    initOnly: bool = False,
) -> Any:
    """`detect`, with labels as text, on the network that the first call loads.

    With `showImage` it returns a dict of the "detections", the drawn "image" and a "caption". No window opens.
    """
    global netMain, metaMain, altNames
    for path in (configPath, weightPath, metaPath) + (imagePath,) * (not initOnly):
        if not Path(path_of(path)).exists():
            raise UsageError(f"{path_of(path)} does not exist")  # Scripts catch this as a ValueError.
    netMain = netMain or load_net_custom(configPath, weightPath)
    metaMain = metaMain or load_meta(metaPath)
    altNames = altNames or read_class_names(metaPath)
    if initOnly:
        return None
    found = detect(netMain, metaMain, imagePath, thresh)
    if not showImage:
        return found
    lines = [f"{label}: {np.rint(100 * score)}%" for label, score, _ in found]
    print(*lines, sep="\n")
    drawn = draw_boxes(decode_detection(found), np.array(to_pixels(path_of(imagePath))), class_colors(altNames))
    return {"detections": found, "image": drawn, "caption": "\n<br/>".join(lines)}


def performBatchDetect(
    thresh: float = 0.25,
    configPath: CPath = "./cfg/yolov4.cfg",
    weightPath: CPath = "yolov4.weights",
    metaPath: CPath = "./cfg/coco.data",
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    batch_size: int = 3,
) -> tuple[list[Any], list[Any], list[Any]]:
    """AlexeyAB's demonstration of a batch, which always runs on copies of data/person.jpg. It saves no picture.

    Returns three lists, with an entry for each copy: its (top, left, bottom, right) boxes, scores and class ids.
    """
    net, class_ids = load_net_custom(configPath, weightPath), range(load_meta(metaPath).classes)
    photo = Image.fromarray(to_pixels("data/person.jpg"))
    resized = photo.resize(network_dimensions(net)[:2], Image.Resampling.NEAREST)
    images, _ = array_to_image(np.tile(np.asarray(resized), batch_size))  # The copies' planes follow one another.
    boxes, scores, classes = [], [], []
    for pair in network_predict_batch(net, images, batch_size, *photo.size, thresh, hier_thresh, None, 0, 0):
        if nms:
            do_nms_obj(pair.dets, pair.num, len(class_ids), nms)
        found = [each for each in remove_negatives_faster(pair.dets, class_ids, pair.num) if each[1] > thresh]
        boxes.append([(int(y - h / 2), int(x - w / 2), int(y + h / 2), int(x + w / 2)) for *_, (x, y, w, h) in found])
        scores.append([score for _, score, _ in found])
        classes.append([class_id for class_id, _, _ in found])
    return boxes, scores, classes


__all__ = [
    "BOX",
    "DETECTION",
    "DETNUMPAIR",
    "IMAGE",
    "METADATA",
    "DETECTIONPtr",
    "DETNUMPAIRPtr",
    "FloatPtr",
    "IntPtr",
    "add_skipped_class",
    "altNames",
    "array_to_image",
    "bbox2points",
    "c_array",
    "class_colors",
    "classify",
    "clear_skipped_classes",
    "copy_image_from_bytes",
    "ct",
    "decode_detection",
    "del_skipped_class",
    "detect",
    "detect_image",
    "do_nms_obj",
    "do_nms_sort",
    "draw_boxes",
    "free_batch_detections",
    "free_detections",
    "free_image",
    "free_network_ptr",
    "free_ptrs",
    "get_network_boxes",
    "hasGPU",
    "init_cpu",
    "letterbox_image",
    "letterbox_img",
    "lib",
    "load_image",
    "load_img",
    "load_meta",
    "load_net",
    "load_net_custom",
    "load_network",
    "make_boxes",
    "make_image",
    "make_network_boxes",
    "make_probs",
    "math",
    "metaMain",
    "netMain",
    "network_detect",
    "network_dimensions",
    "network_height",
    "network_predict",
    "network_predict_batch",
    "network_predict_custom",
    "network_width",
    "non_max_suppression_fast",
    "np",
    "num_boxes",
    "os",
    "performBatchDetect",
    "performDetect",
    "predict",
    "predict_image",
    "predict_image_letterbox",
    "print_detections",
    "random",
    "remove_negatives",
    "remove_negatives_faster",
    "reset_rnn",
    "rgbgr_image",
    "sample",
    "set_gpu",
    "set_output_stream",
    "set_verbose",
    "show_version_info",
    "version_short",
    "version_string",
]  # fmt: skip

# Takes the place of the loaded library, for scripts that call `darknet.lib.network_width(net)` and the like.
# Most of its functions have the same names as here, which hank-ai's newer ones prefix with "darknet_".
_functions = {name: value for name, value in globals().items() if name in __all__ and isfunction(value)}
lib = SimpleNamespace(**_functions, **{f"darknet_{name}": value for name, value in _functions.items()})
lib.load_network = lib.load_network_p = load_net
lib.load_network_custom = load_net_custom
lib.get_metadata = load_meta
lib.cuda_set_device = set_gpu
lib.load_image_color = lib.load_image_v2 = load_image
lib.network_predict_p = lib.network_predict_ptr = network_predict
lib.network_predict_image = predict_image
lib.network_predict_image_letterbox = predict_image_letterbox

__all__ += [name for name in dir(ct) if not name.startswith("_") and name in globals()]
