"""The detection losses' kernels. Their options are data, so one compiled kernel serves every cfg."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from darkcl.device.target import Target
from darkcl.graph.autodiff.iou import KINDS
from darkcl.graph.autodiff.losses import BoxLoss, DenseLoss, YoloLoss
from darkcl.kernels.launch import Argument, Launch, Site, Table, Variant, launch
from darkcl.kernels.training.common import float_table

# In the order of each kernel's Options.
_YOLO_OPTIONS = (
    "to_centre scale_x_y new_coords objectness_smooth focal_loss ignore_thresh truth_thresh iou_thresh "
    "iou_normalizer obj_normalizer cls_normalizer uc_normalizer label_smooth_eps max_delta"
)
_REGION_OPTIONS = (
    "softmax bias_match rescore focal_loss classfix thresh coord_scale object_scale noobject_scale class_scale"
)


@dataclass(frozen=True)
class BoxByBox(Variant[BoxLoss]):
    def launches(self, site: Site[BoxLoss], target: Target) -> list[Launch]:
        op, (x, rows, *early) = site.op, site.inputs
        anchors, boxes = float_table(chain(*op.anchors)), len(op.mask)
        last: dict[str, Argument] = {
            **{"y": site.output, "h": x.shape.h, "w": x.shape.w, "pixels": x.shape.pixels},
            **{"boxes": boxes, "classes": op.classes, "most": rows.shape.w},
        }
        arguments: dict[str, Argument] = {"x": x, "rows": rows}
        defines: dict[str, int | str]
        if isinstance(op, DenseLoss):
            arguments |= {"anchors": anchors, "mask": Table(op.mask), **last, "anchor_count": len(op.anchors)}
            file = "dense_loss"
            defines = {name: f"{getattr(op, name)}f" for name in ("REACH", "LEAST_FIT", "BOX_SLOPE", "BOX_LIMIT")}
        elif isinstance(op, YoloLoss):
            kinds = [KINDS.index(op.iou_loss), KINDS.index(op.iou_thresh_kind), bool(op.class_weights)]
            arguments["o"] = float_table([*kinds, *(getattr(op, name) for name in _YOLO_OPTIONS.split())])
            arguments |= {"anchors": anchors, "class_weights": float_table(op.class_weights or [1] * op.classes)}
            arguments |= {"mask": Table(op.mask), **last, "anchor_count": len(op.anchors)}
            file, defines = "yolo_loss", {"GAUSSIAN": op.gaussian}
        else:
            options = float_table(getattr(op, name) for name in _REGION_OPTIONS.split())
            arguments |= {"early": early[0], "o": options, "anchors": anchors, **last}
            file, defines = "region_loss", {}
        turns = 2 * rows.shape.w + 16 * op.classes
        return [launch(f"training/{file}", target, arguments, x.shape.pixels * boxes, 1, defines, turns=turns)]


def offer(site: Site[BoxLoss], target: Target) -> Iterator[Variant[BoxLoss]]:
    yield BoxByBox()
