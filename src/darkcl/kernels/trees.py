"""Kernels for a tree of classes, as in YOLO9000."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Target
from darkcl.graph.ops.trees import BOX_ENTRIES, Descend, PathProducts, children, depth
from darkcl.kernels.launch import Argument, Launch, Site, Table, Variant, grid_items, launch


@dataclass(frozen=True)
class TreePaths(Variant[PathProducts]):
    def launches(self, site: Site[PathProducts], target: Target) -> list[Launch]:
        out, levels = site.output.shape, depth(site.op.parents)
        arguments: dict[str, Argument] = {
            **{"x": site.inputs[0], "starts": Table(site.op.starts), "parents": Table(site.op.parents)},
            **{"y": site.output, "pixels": out.pixels, "channels": out.c},
        }
        return [launch("tree_paths", target, arguments, grid_items(target, out.pixels, 1, out.c), turns=levels)]


@dataclass(frozen=True)
class TreeDescent(Variant[Descend]):
    def launches(self, site: Site[Descend], target: Target) -> list[Launch]:
        op, out = site.op, site.output.shape
        classes = len(op.parents)
        boxes = out.c // (BOX_ENTRIES + classes)
        arguments: dict[str, Argument] = {
            **{"x": site.inputs[0], "children": Table(tuple(children(op.parents).ravel().tolist())), "y": site.output},
            **{"threshold": float(op.threshold), "compound": op.compound},
            **{"pixels": out.pixels, "boxes": boxes, "classes": classes},
        }
        turns = BOX_ENTRIES + 2 * classes + depth(op.parents)
        return [launch("tree_descend", target, arguments, grid_items(target, out.pixels, boxes, 1), turns=turns)]


def offer_paths(site: Site[PathProducts], target: Target) -> Iterator[Variant[PathProducts]]:
    yield TreePaths()


def offer_descent(site: Site[Descend], target: Target) -> Iterator[Variant[Descend]]:
    yield TreeDescent()
