"""A detection head as rows of (centre x, centre y, width, height, objectness, scores...), as cv2.dnn gives them."""

import numpy as np

from darkcl.export.formulas import clamped_exp
from darkcl.export.writer import Writer
from darkcl.layers.builder import Head


def box_count(head: Head) -> int:
    return head.source.shape.h * head.source.shape.w * len(head.coding.anchors)


def write_rows(out: Writer, head: Head) -> str:
    """(batch, boxes, 5 + classes). Boxes go by row, then column, then anchor."""
    coding, (_, h, w, _) = head.coding, head.source.shape
    by_pixel = out.add("Transpose", out.value(head.source), perm=[0, 2, 3, 1])
    entries = out.reshape(by_pixel, box_count(head), 5 + coding.classes)
    centre, size, objectness, scores = out.split(entries, [2, 2, 1, coding.classes], axis=2)

    row, column, anchor = np.indices((h, w, len(coding.anchors))).reshape(3, -1)
    corner = np.stack([column, row], axis=1) - (coding.centre_scale - 1) / 2
    centre = out.add("Sigmoid", centre) if coding.raw_centres else centre
    centre = out.add("Mul", centre, out.floats(coding.centre_scale / np.array([w, h])))
    centre = out.add("Add", centre, out.floats(corner / (w, h)))

    if coding.sizes != "plain":
        size = clamped_exp(out, size) if coding.sizes == "exp" else out.add("Mul", size, size)
    size = out.add("Mul", size, out.floats(np.array(coding.anchors)[anchor]))

    if coding.raw_scores:
        objectness, scores = out.add("Sigmoid", objectness), out.add("Sigmoid", scores)
    if not coding.gate_only:
        scores = out.add("Mul", scores, objectness)
    return out.concat([centre, size, objectness, scores], axis=2)
