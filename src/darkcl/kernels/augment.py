"""The augmentation kernel, which makes training's pictures."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.graph.ops.augment import PIECES, Augment
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, grid_items, launch, vector_widths


@dataclass(frozen=True)
class PastePieces(Variant[Augment]):
    width: int

    def launches(self, site: Site[Augment], target: Target) -> list[Launch]:
        n, h, w, c = site.output.shape
        arguments: dict[str, Argument] = {
            **{"pixels": Pointer(site.inputs[0]), "pieces": Pointer(site.inputs[1]), "y": site.output},
            **{"rows": n * h, "h": h, "w": w},
        }
        defines: dict[str, int | str] = {
            "CHANNELS": c,
            "PIECES": PIECES,
            "LANES": ", ".join(map(str, range(self.width))),
        }
        return [launch("augment", target, arguments, grid_items(target, n * h, 1, w), self.width, defines)]


def offer(site: Site[Augment], target: Target) -> Iterator[Variant[Augment]]:
    yield from map(PastePieces, vector_widths(target, site.output.shape.w) if target.family == Family.CPU else [1])
