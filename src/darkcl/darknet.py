"""AlexeyAB's `darknet.py`, with no library to build. See docs/migrating.md."""

from ctypes import POINTER, c_char_p, c_float, c_int, pointer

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
    print_detections,
    remove_negatives,
    remove_negatives_faster,
)
from darkcl.compat.darknet.images import (
    IMAGE,
    copy_image_from_bytes,
    letterbox_image,
    load_image,
    make_image,
    rgbgr_image,
)
from darkcl.compat.darknet.network import (
    METADATA,
    detect_image,
    free_network_ptr,
    get_network_boxes,
    load_meta,
    load_net_custom,
    load_network,
    network_height,
    network_predict,
    network_predict_batch,
    network_width,
    predict_image,
    predict_image_letterbox,
    reset_rnn,
    set_gpu,
)

load_net = load_net_custom
predict = network_predict


def free_image(*_: object) -> None:
    """Does nothing: Python frees pictures and detections once they are out of use."""


free_detections = free_batch_detections = free_image

__all__ = [
    "BOX",
    "DETECTION",
    "DETNUMPAIR",
    "IMAGE",
    "METADATA",
    "POINTER",
    "bbox2points",
    "c_char_p",
    "c_float",
    "c_int",
    "class_colors",
    "copy_image_from_bytes",
    "decode_detection",
    "detect_image",
    "do_nms_obj",
    "do_nms_sort",
    "draw_boxes",
    "free_batch_detections",
    "free_detections",
    "free_image",
    "free_network_ptr",
    "get_network_boxes",
    "letterbox_image",
    "load_image",
    "load_meta",
    "load_net",
    "load_net_custom",
    "load_network",
    "make_image",
    "network_height",
    "network_predict",
    "network_predict_batch",
    "network_width",
    "pointer",
    "predict",
    "predict_image",
    "predict_image_letterbox",
    "print_detections",
    "remove_negatives",
    "remove_negatives_faster",
    "reset_rnn",
    "rgbgr_image",
    "set_gpu",
]
