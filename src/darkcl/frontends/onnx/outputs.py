"""Find the outputs that a layout describes, and gather them on the device into what the decoder reads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from darkcl.errors import FormatError
from darkcl.frontends.onnx.arrays.formulas import FLOAT, cast, formula
from darkcl.frontends.onnx.arrays.values import Value
from darkcl.frontends.onnx.arrays.views import concat, reshape, sliced, split, transpose, unsqueeze
from darkcl.frontends.onnx.layouts import Layout, strides_for
from darkcl.frontends.onnx.operators.reduction import softmax
from darkcl.frontends.onnx.recognition import Evidence
from darkcl.graph.core import Shape
from darkcl.graph.expression import exp
from darkcl.graph.ops.decode import BoxCoding
from darkcl.model import PROTOTYPES, ROWS, SCORES, Task

_MOST_CLASSES = 1 << 20
_UNTOLD_CLASSES = 1000  # For a model that gives class ids, if nothing tells how many there are.


@dataclass(frozen=True)
class Outputs:
    origin: str
    layout: Layout
    task: Task
    names: tuple[str, ...]  # In the order of the channels that they fill. A segmenter's prototypes come last.
    classes: int
    extras: int = 0
    keypoints: int = 0

    @classmethod
    def find(cls, layout: Layout, seen: Evidence, named_classes: int | None) -> "Outputs | None":
        """None if the file has no such outputs."""
        shapes, origin, listed = seen.outputs, seen.file.origin, len(seen.metadata.names or ())
        if not layout.coding:
            name = next((name for name in seen.of_rank(2, 4) if set(shapes[name][2:]) <= {1}), None)
            if not name or not (classes := shapes[name][1] or listed):
                return None
            layout = replace(
                layout, softmax=layout.softmax and seen.tail_operators(name).isdisjoint({"Softmax", "Sigmoid"})
            )
            return cls(origin, layout, "classify", (name,), classes)
        boxes, others = seen.boxes, [name for name in seen.of_rank(3) if name != seen.boxes]
        if layout.form == "queries":
            others.sort(key=lambda name: not name.endswith("logits"))
            if not boxes or not others or (classes := (shapes[others[0]][2] or 0) - layout.softmax) < 1:
                return None
            return cls(origin, layout, "detect", (boxes, others[0]), classes)
        if layout.form == "ranked":
            # Labels are integers, unless the file was edited for a runtime that has none.
            types = {each.name: each.dtype for each in seen.file.outputs}
            ranked = sorted(seen.of_rank(2), key=lambda name: (types[name] in (np.int32, np.int64), "label" in name))
            if not boxes or len(ranked) != 2:
                return None
            classes = seen.divisor(ranked[1]) or listed or named_classes or _UNTOLD_CLASSES
            return cls(origin, layout, "detect", (boxes, *ranked), classes)
        return cls._in_one_array(layout, seen, named_classes) if seen.of_rank(3) else None

    @classmethod
    def _in_one_array(cls, layout: Layout, seen: Evidence, named_classes: int | None) -> "Outputs | None":
        assert layout.coding
        names, task, listed, extras, keypoints = seen.of_rank(3)[:1], layout.task, len(seen.metadata.names or ()), 0, 0
        if task == "detect" and (prototypes := seen.of_rank(4)):
            names, task, extras = [*names, prototypes[0]], "segment", seen.outputs[prototypes[0]][1] or 32
        elif task == "pose":
            keypoints, numbers = seen.metadata.pair("kpt_shape") or (17, 3)
            if numbers not in (2, 3):
                return None
            extras = keypoints * numbers
        elif task == "obb":
            extras = 1
        _, first, channels = seen.outputs[names[0]]
        besides_classes = replace(layout.coding, extras=extras).channels
        if layout.form == "columns":
            stated = besides_classes + listed if listed else 0
            has_rows = first and channels and first != stated and (first > channels or channels == stated)
            layout, channels = (replace(layout, form="rows"), channels) if has_rows else (layout, first)
        assert layout.coding
        if layout.coding.scores != "labelled":
            classes = channels - besides_classes if channels else listed
        elif channels in (None, besides_classes):
            classes = listed or seen.divisor(names[0]) or named_classes or _UNTOLD_CLASSES
        else:
            return None
        if layout.form == "grids" and not strides_for(first, seen.picture.h, seen.picture.w):
            return None
        is_sound = 0 < classes <= _MOST_CLASSES
        return cls(seen.file.origin, layout, task, tuple(names), classes, extras, keypoints) if is_sound else None

    def coding(self, picture: Shape) -> BoxCoding:
        assert self.layout.coding
        unit = (1 / picture.w, 1 / picture.h) if self.layout.in_pixels else (1.0, 1.0)
        return replace(self.layout.coding, anchors=(unit,), classes=self.classes, extras=self.extras)

    def gathered(self, values: Mapping[str, Value], picture: Shape) -> dict[str, Value]:
        """ROWS, with PROTOTYPES for a segmenter; or else SCORES. The shapes that a file states need not be true."""
        arrays = [cast(values[name], FLOAT) for name in self.names]
        try:
            if self.task == "classify":
                scores = reshape(arrays[0], [picture.n, self.classes])
                return {SCORES: softmax(scores, [1]) if self.layout.softmax else scores}
            results = {ROWS: self._rows(arrays, picture)}
            if results[ROWS].shape[::2] != (picture.n, self.coding(picture).channels):
                raise ValueError
            if self.task == "segment":
                results[PROTOTYPES] = reshape(arrays[1], [picture.n, self.extras, *arrays[1].shape[2:4]])
            return results
        except ValueError:
            shapes = ", ".join(str(list(each.shape)) for each in arrays)
            raise FormatError(
                f"{self.origin} gives outputs of the shapes {shapes}, which do not fit its layout"
            ) from None

    def _rows(self, arrays: list[Value], picture: Shape) -> Value:
        match self.layout.form:
            case "columns":
                return transpose(arrays[0], (0, 2, 1))
            case "grids":
                return _placed_on_grids(arrays[0], picture)
            case "queries":
                scores = sliced(softmax(arrays[1], [2]), 2, 0, -1) if self.layout.softmax else arrays[1]
                return concat([arrays[0], scores], 2)
            case "ranked":
                return concat([arrays[0], unsqueeze(arrays[1], 2), unsqueeze(arrays[2], 2)], 2)
        return arrays[0]


def _placed_on_grids(rows: Value, picture: Shape) -> Value:
    if rows.ndim != 3 or not (strides := strides_for(rows.shape[1], picture.h, picture.w)):
        raise ValueError
    grids = [np.indices((-(-picture.h // s), -(-picture.w // s)), np.float32)[::-1].reshape(2, -1).T for s in strides]
    cells, stride = np.vstack(grids), np.repeat(np.array(strides, np.float32), list(map(len, grids)))[:, None]
    offsets, sizes, scores = split(rows, 2, [2, 2, rows.shape[2] - 4])
    centres = formula(lambda offset, cell, unit: (offset + cell) * unit, offsets, cells, stride)
    return concat([centres, formula(lambda size, unit: exp(size) * unit, sizes, stride), scores], 2)
